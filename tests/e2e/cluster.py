"""A throwaway cluster with kerf installed, and the means to disturb it and look inside it."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

from e2e.api import Api, wait_for
from e2e.checkouts import upstream_crd_folders
from e2e.pods import has_condition, held, name_of, node_of, phase, statuses_of, was_cut_short
from e2e.watch import PodWatch

ROOT = Path(__file__).resolve().parents[2]
REGISTER = "hami.io/node-nvidia-register"
SCHEDULER_LEASE = "/apis/coordination.k8s.io/v1/namespaces/kerf/leases/kerf-scheduler"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/kerf"
# Kubernetes's programs then take a sixth less processor time, for some more memory.
THRIFTY_GO = {"GOGC": "400", "GOMAXPROCS": "1"}


def merge(base, changes):
    """Merge nested dictionaries, as helm merges values."""
    if not isinstance(base, dict) or not isinstance(changes, dict):
        return changes
    return base | {key: merge(base.get(key), value) for key, value in changes.items()}


def read_log(path):
    """What a container printed, from the file that containerd keeps."""
    return re.sub(r"(?m)^\S+ std(out|err) [FP] ", "", path.read_text(errors="replace"))


class Cluster:
    """A context manager. Each of `cards` makes a node, named node1, node2 and so on."""

    takes_upstream_crds = True  # if KERF_UPSTREAM_CRDS offers them

    def __init__(self, cards, binary, values):
        self.node_cards, self.binary, self.base_values = cards, binary, values
        self.nodes = [f"node{n + 1}" for n in range(len(cards))]
        self.problems = set()  # What went wrong in the background; the fixtures report it.
        self.reported = set()
        self.killed = set()  # Ids of the containers that a test has sent a signal.
        self.kubelet_kills = defaultdict(list)  # Times, by node.

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self.dir = Path(tempfile.mkdtemp(prefix="kerf-")) / "cluster"
        self.kept_logs = self.dir / "kerf-logs"
        self.values, self.capacity, self.watch = None, {}, None
        try:
            with self.explained():
                self.script("up", *self.node_cards)
                # Or a burst of runc processes starves the API server, and leases are lost.
                if self.nodes:
                    self.script("exec", "sh", "-c", "renice 15 $(ps -L -o tid= -C containerd)")
                self.kept_logs.mkdir()
                self.api = Api(self.dir)
                self.watch = PodWatch(self.api, self.observe)
                self.watch.thread.start()
                for folder in upstream_crd_folders() if self.takes_upstream_crds else []:
                    self.script("exec", "kubectl", "apply", "--server-side", "--filename", folder)
                self.configure()
        except BaseException:
            self.stop()
            raise

    def stop(self):
        if self.watch:
            self.watch.stopped = True
        if self.dir.exists():
            self.script("down")
        with suppress(FileNotFoundError):
            self.dir.parent.rmdir()

    @contextmanager
    def explained(self):
        """If the block fails, prints the state of all pods and the end of each log."""
        try:
            yield
        except BaseException:
            for pod in list(self.watch.by_uid.values()) if self.watch else []:
                print(name_of(pod), phase(pod), [status["state"] for status in statuses_of(pod)])
            kerfs = sorted(self.kept_logs.glob("*"), key=os.path.getmtime)[-8:]
            for log in *self.dir.glob("init.log"), *self.dir.glob("node*/kubelet.log"), *kerfs:
                print(f"--- {log.relative_to(self.dir)}\n{read_log(log)[-1500:]}")
            raise

    def script(self, verb, *args):
        command = [ROOT / "scripts/cluster", verb, self.dir, *map(str, args)]
        environment = os.environ | THRIFTY_GO | {"KERF_BINARY": str(self.binary)}
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert result.returncode == 0, f"cluster {verb} {args}: {result.stdout}{result.stderr}"
        return result.stdout

    def on_node(self, node, *command):
        return self.script("node", node.removeprefix("node"), *command)

    # kerf's installation

    def configure(self, settle=True, **changes):
        """Have the chart installed with these changes to the cluster's base values."""
        values = merge(self.base_values, changes)
        if values != self.values:
            file = self.dir / "values.json"
            file.write_text(json.dumps(values))
            if self.values is None:
                self.script("install", "--values", file)
            else:
                defaults = ROOT / "scripts/cluster-values.yaml"
                chart = ROOT / "deploy/chart"
                # The check of the settings takes seconds, and has a test of its own.
                self.helm("upgrade", "kerf", chart, "--no-hooks", "-f", defaults, "-f", file)
            self.values = values
        if settle:
            self.settle()

    def helm(self, *args):
        return self.script("exec", "helm", "--namespace=kerf", *args)

    def uninstall(self):
        """Each process then exits by itself, which is when a sanitizer reports leaks."""
        self.helm("uninstall", "--ignore-not-found", "kerf")
        self.wait_removed()

    def wait_removed(self):
        self.values = None
        wait_for(lambda: not self.watch.select("kerf"), "kerf's pods to stop")
        self.api.accepts("DELETE", SCHEDULER_LEASE)  # or the next scheduler waits it out

    def settle(self):
        """Wait until kerf is whole. Restarted pods are replaced, to reset kubelet's back-off."""
        for pod in self.watch.select("kerf"):
            if any(status["restartCount"] for status in statuses_of(pod)):
                self.api.accepts("DELETE", f"/api/v1/namespaces/kerf/pods/{name_of(pod)}")
                self.wait_gone(pod)
        wait_for(self.rolled_out, "kerf's pods to be ready", timeout=120)
        wait_for(lambda: self.values["control"]["replicas"] == 0 or self.leader(), "a leader")
        for node in self.nodes:
            wait_for(lambda node=node: self.serves_all_cards(node), f"the cards of {node}")
            for card in self.cards(node):
                self.capacity |= {(card["id"], f): card[f] for f in ("devmem", "devcore", "count")}

    def wait_gone(self, pod):
        uid = pod["metadata"]["uid"]
        wait_for(lambda: uid not in self.watch.by_uid, f"{name_of(pod)} to go")

    def replace_agent(self, node):
        old = self.agent(node)
        self.api.delete(f"/api/v1/namespaces/kerf/pods/{name_of(old)}")
        self.wait_gone(old)
        wait_for(self.rolled_out, "a new agent")

    def rolled_out(self):
        pods = self.watch.select("kerf")
        if len(pods) != len(self.nodes) + self.values["control"]["replicas"]:
            return False
        if any("deletionTimestamp" in p["metadata"] or not has_condition(p, "Ready") for p in pods):
            return False
        apps = "/apis/apps/v1/namespaces/kerf"
        control = self.api.get(f"{apps}/deployments/kerf-control")
        agents = self.api.get(f"{apps}/daemonsets/kerf-agent")
        updated = control["status"].get("updatedReplicas", 0)
        updated += agents["status"].get("updatedNumberScheduled", 0)
        return updated == len(pods) and all(
            owner["status"].get("observedGeneration") == owner["metadata"]["generation"]
            for owner in (control, agents)
        )

    def serves_all_cards(self, node):
        cards = self.cards(node)
        healthy = cards and all(card.get("health") for card in cards)
        return healthy and self.allocatable(node) == sum(card["count"] for card in cards)

    def kerf_pods(self, component):
        label = "app.kubernetes.io/component"
        return [
            p for p in self.watch.select("kerf") if p["metadata"]["labels"].get(label) == component
        ]

    def agent(self, node):
        return next(pod for pod in self.kerf_pods("agent") if node_of(pod) == node)

    def leader(self):
        """The control pod whose kube-scheduler holds the Lease, if any."""
        leases = self.api.items(SCHEDULER_LEASE.replace("/kerf-scheduler", ""))
        holders = [item["spec"].get("holderIdentity", "").partition("_")[0] for item in leases]
        return next((pod for pod in self.kerf_pods("control") if name_of(pod) in holders), None)

    # Looking inside

    def cards(self, node):
        annotations = self.api.get(f"/api/v1/nodes/{node}")["metadata"].get("annotations", {})
        return sorted(json.loads(annotations.get(REGISTER, "[]")), key=lambda c: c.get("index", 0))

    def card(self, node, model):
        return next(card for card in self.cards(node) if model in re.split("[ -]", card["type"]))

    def allocatable(self, node):
        status = self.api.get(f"/api/v1/nodes/{node}")["status"]
        return int(status["allocatable"].get("nvidia.com/gpu", 0))

    def events(self, thing, reason):
        """The messages of the events with this reason on a pod or a node."""
        selector = f"reason={reason},involvedObject.name={name_of(thing)}"
        if namespace := thing["metadata"].get("namespace"):
            selector += f",involvedObject.namespace={namespace}"
        return [e["message"] for e in self.api.items(f"/api/v1/events?fieldSelector={selector}")]

    def log_dir(self, pod):
        name = "{namespace}_{name}_{uid}".format(**pod["metadata"])
        return self.dir / str(node_of(pod)) / "log/pods" / name

    def log(self, pod, container):
        """What the container's latest run has printed."""
        runs = sorted(self.log_dir(pod).glob(f"{container}/*.log"), key=lambda f: int(f.stem))
        return read_log(runs[-1]) if runs else ""

    def checkpoint(self, node):
        """Kubelet's record of the devices that it has handed out."""
        file = self.dir / node / "kubelet/device-plugins/kubelet_internal_checkpoint"
        return json.loads(file.read_text())["Data"]["PodDeviceEntries"] or []

    def audit(self, start=0):
        """Every request by a service account, from this byte of the audit log on."""
        with open(self.dir / "audit.log") as log:
            log.seek(start)
            return [json.loads(line) for line in log if line[0] == "{" and line[-1] == "\n"]

    def metrics(self, pod, query=""):
        ports = pod["spec"]["containers"][0]["ports"]
        port = next(port["containerPort"] for port in ports if port["name"] == "metrics")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{pod['status']['podIP']}:{port}/metrics{query}"
        with self.api.network(), direct.open(url, timeout=10) as response:
            return response.read().decode()

    def container_id(self, pod, container):
        def reported():
            statuses = statuses_of(self.watch.by_uid[pod["metadata"]["uid"]])
            return next((s.get("containerID") for s in statuses if s["name"] == container), None)

        return wait_for(reported, f"the id of {container}").removeprefix("containerd://")

    def pid(self, pod, container):
        """The container's first process, as numbered outside the cluster."""
        identity, parents = self.container_id(pod, container), {}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if identity in (process / "cgroup").read_text():
                    status = (process / "status").read_text()
                    parents[int(process.name)] = int(re.search(r"PPid:\s*(\d+)", status)[1])
        return next(pid for pid, parent in parents.items() if parent not in parents)

    def pid_of_node(self, node):
        """A process, as numbered outside the cluster, that sees the node's files."""
        config = str(self.dir / node / "containerd.toml")
        return int(subprocess.check_output(["pgrep", "--full", f"^containerd --config {config}"]))

    # Disturbing

    def signaller(self, pod, container, ends=True):
        """A function that sends the container a signal with no delay."""
        if ends:
            self.killed.add(self.container_id(pod, container))
        pid = self.pid(pod, container)
        return lambda number: os.kill(pid, number)

    def wait_noticed(self, pod):
        """Wait until kubelet has reported that one of the pod's containers was killed."""

        def noticed():
            statuses = statuses_of(self.watch.by_uid[pod["metadata"]["uid"]])
            return any(status["restartCount"] or not status["ready"] for status in statuses)

        wait_for(noticed, f"kubelet to report the kill in {name_of(pod)}", period=0.01)

    def kill(self, pod, container, number=signal.SIGKILL):
        self.signaller(pod, container)(number)

    @contextmanager
    def paused(self, pod, container):
        send = self.signaller(pod, container)
        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    def kill_daemon(self, name, how="KILL"):
        """Signal `apiserver` or `nodeN/kubelet`. The cluster restarts one that dies."""
        if name.endswith("/kubelet") and how == "KILL":
            self.kubelet_kills[name.removesuffix("/kubelet")].append(time.time())
        self.script("exec", "kill", f"-{how}", int((self.dir / f"{name}.pid").read_text()))

    def restart_kubelet(self, node):
        """Kill kubelet, and keep pods from its successor until that has the agent's devices.

        Kubelet does not wait for plugins, so on a starved machine it may admit pods first and
        fail them. Returns the seconds from its new socket to its record of the devices.
        """
        folder = self.dir / node / "kubelet/device-plugins"
        route = "unreachable", f"127.0.1.{node.removeprefix('node')}", "table", "local"

        def written(name):
            return (folder / name).stat().st_mtime

        def registered():
            with suppress(FileNotFoundError):
                return old < written("kubelet.sock") <= written("kubelet_internal_checkpoint")

        old = written("kubelet.sock")
        self.kill_daemon(f"{node}/kubelet", "STOP")
        self.script("exec", "ip", "route", "add", *route)
        try:
            self.kill_daemon(f"{node}/kubelet")
            wait_for(registered, "the agent to register with the new kubelet", period=0.01)
            return written("kubelet_internal_checkpoint") - written("kubelet.sock")
        finally:
            self.script("exec", "ip", "route", "del", *route)

    @contextmanager
    def kubelet_down(self, node):
        """Kubelet sees nothing of the block, and then starts afresh."""
        self.kill_daemon(f"{node}/kubelet", "STOP")
        try:
            yield
        finally:
            self.restart_kubelet(node)

    # Checks

    def symbolize(self, report):
        """kerf's image has no symbolizer, so a sanitizer's frames are only offsets."""

        def locate(frame):
            command = ["addr2line", "--functions", "--pretty-print", "--exe", self.binary, frame[1]]
            return subprocess.check_output(command, text=True).strip()

        return re.sub(r"\(/usr/bin/kerf\+(0x\w+)\).*", locate, report)

    @contextmanager
    def expecting_exits(self):
        """Within the block, kerf's processes may refuse to start."""
        try:
            yield
        finally:
            self.problems -= {text for text in self.problems if text.endswith("exited with 1")}

    def check_kerf_was_sound(self):
        for file in sorted(self.kept_logs.iterdir()):
            if report := re.search(r"(?ms)^[^\n]*(Sanitizer|runtime error:).*", read_log(file)):
                self.problems.add(f"{file.name}: {self.symbolize(report[0])}")
        problems, self.problems = self.problems - self.reported, set()
        self.reported |= problems
        assert not problems, "\n".join(problems)

    # Checks on every change to a pod

    def observe(self, pod):
        if pod["metadata"]["namespace"] == "kerf":
            self.observe_kerf(pod)
        elif node_of(pod):
            self.observe_bookings()

    def observe_kerf(self, pod):
        # Kubelet deletes a pod's logs with it, and a leak is reported only at exit.
        with suppress(OSError):
            for log in self.log_dir(pod).glob("*/*.log"):
                kept = self.kept_logs / f"{name_of(pod)}.{log.parent.name}.{log.name}"
                if not kept.exists():
                    kept.hardlink_to(log)
        for status in statuses_of(pod):
            for state in status["state"], status["lastState"]:
                end = state.get("terminated", {})
                identity = end.get("containerID", "").removeprefix("containerd://")
                # kube-scheduler exits by design when it loses its Lease.
                ours = (
                    identity and identity not in self.killed and status["name"] != "kube-scheduler"
                )
                kills = self.kubelet_kills[node_of(pod)]
                if ours and end["exitCode"] != 0 and not was_cut_short(end, kills):
                    self.problems.add(f"{name_of(pod)} exited with {end['exitCode']}")

    def observe_bookings(self):
        total = Counter()
        pods = [p for p in self.watch.select() if p["spec"]["schedulerName"] == "kerf-scheduler"]
        for pod in pods:
            total.update(held(pod))
        for key, amount in total.items():
            if amount > self.capacity.get(key, amount):
                holders = [(name_of(p), held(p)[key], statuses_of(p)) for p in pods if held(p)[key]]
                self.problems.add(
                    f"{key} is overbooked: {amount} of {self.capacity[key]}, by {holders}"
                )
