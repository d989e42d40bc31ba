"""A simulated fabric for a cluster, requests of both generations, and a control to serve them."""

import http.client
import json
import re
import runpy
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml
from test_chart import render

from e2e.api import ApiError, wait_for
from e2e.checkouts import upstream_crd_folders
from e2e.cluster import ROOT
from e2e.pods import ALLOCATED, has_ended, name_of

Fabric = runpy.run_path(ROOT / "sim/fabric.py")["Fabric"]
GROUP = "cro.hpsys.ibm.ie.com"
API = f"/apis/{GROUP}/v1alpha1"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


@contextmanager
def serving(cluster, folder, cards, sunfish=False, address=("127.0.0.1", 0), others=()):
    """A fabric that fails the test if it is made to pull a card from under a pod."""
    nodes = {node: cluster.dir / node / "sim" for node in cluster.nodes} | dict.fromkeys(others)
    fabric = Fabric(nodes, cards, sunfish)

    def check_unused(card):
        try:
            pods = cluster.api.items("/api/v1/pods")
        except (ApiError, OSError, http.client.HTTPException):
            pods = cluster.watch.select()
        for pod in pods:
            booked = pod["metadata"].get("annotations", {}).get(ALLOCATED, "")
            if card.uuid in booked and not has_ended(pod):
                cluster.problems.add(f"{card.uuid} was pulled from under {name_of(pod)}")

    fabric.before_unplug = check_unused
    fabric.secret_dir = folder / "secret"
    with cluster.api.network():
        server = fabric.serve(*address, fabric.secret_dir)
    fabric.flags = [
        f"--fabric-provider={'sunfish' if sunfish else 'redfish'}",
        f"--fabric-endpoint={address[0]}:{server.server_port}",
        f"--fabric-secret-dir={fabric.secret_dir}",
    ]
    with server:
        yield fabric
        server.shutdown()
    assert [card for card in fabric.cards if card.node or card.reserved] == []
    assert fabric.faults == []


def installed_generation(cluster):
    scope = cluster.api.get(f"{CRDS}/composabilityrequests.{GROUP}")["spec"]["scope"]
    return 1 if scope == "Namespaced" else 2


def crds_of(generation):
    """The chart's, or the operator's own if clusters get those. It has only the second today."""
    own = [folder for folder in upstream_crd_folders() if any(folder.glob(f"{GROUP}_*"))]
    if own and generation == 2:
        return [yaml.safe_load(file.read_text()) for file in own[0].glob(f"{GROUP}_*")]
    objects = render(f"fabric.generation={generation}").items()
    return [crd for name, crd in objects if re.fullmatch(rf"CustomResourceDef.*{GROUP}", name)]


def install_crds(cluster, generation):
    """Puts the CRDs of a generation in place of those that are there."""
    for crd in cluster.api.items(CRDS):
        if crd["spec"]["group"] == GROUP:
            for left in cluster.api.items(f"{API}/{crd['spec']['names']['plural']}"):
                if "namespace" not in left["metadata"]:  # by a test that failed
                    path = f"{API}/{crd['spec']['names']['plural']}/{name_of(left)}"
                    cluster.api.patch(path, {"metadata": {"finalizers": None}})
            cluster.api.delete(f"{CRDS}/{name_of(crd)}")
    wait_for(lambda: all(c["spec"]["group"] != GROUP for c in cluster.api.items(CRDS)), "no CRDs")
    for crd in crds_of(generation):
        cluster.api.create(f"{CRDS}?fieldManager=kerf", crd)
    for kind in ["composabilityrequests", "composableresources"][:generation]:
        wait_for(lambda kind=kind: cluster.api.accepts("GET", f"{API}/{kind}"), kind)


class Request:
    """A ComposabilityRequest: of the first generation if it has a namespace."""

    def __init__(self, cluster, namespace, name, model, size, node="node1", **more):
        self.locate(cluster, namespace, name)
        spec = self.sized(size, model=model, **more)
        if namespace:
            spec["targetNode"] = node
        else:
            spec["resource"] = {"type": "gpu", "target_node": node} | spec["resource"]
        body = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "ComposabilityRequest", "spec": spec}
        self.object = self.api.create(
            self.path.rpartition("/")[0], body | {"metadata": {"name": name}}
        )

    def locate(self, cluster, namespace, name):
        self.cluster, self.api, self.namespace = cluster, cluster.api, namespace
        scope = f"/namespaces/{namespace}" if namespace else ""
        self.path = f"{API}{scope}/composabilityrequests/{name}"

    @classmethod
    def existing(cls, cluster, namespace, name):
        request = cls.__new__(cls)
        request.locate(cluster, namespace, name)
        return request

    def sized(self, size, **more):
        gpu = {"size": size, **more}
        return (
            {"resources": {"scalar_resources": {"gpu": gpu}}}
            if self.namespace
            else {"resource": gpu}
        )

    def resize(self, size, **more):
        self.api.patch(self.path, {"spec": self.sized(size, **more)})

    def status(self):
        return self.api.get(self.path).get("status", {})

    def cards_in(self, status):
        return status["cards"] if self.namespace else status["resources"].values()

    def wait(self, test, what):
        try:
            return wait_for(lambda: test(status := self.status()) and status, what, period=0.05)
        except AssertionError as error:
            error.add_note(str(self.status()))
            raise

    def wait_said(self, pattern):
        def said(status):
            return re.search(pattern, status.get("message", status.get("error", "")))

        return self.wait(said, f"the status to say {pattern!r}")

    def wait_online(self, size):
        """Returns the UUIDs of its cards."""

        def online(status):
            counts = status.get("wanted"), status.get("attached")
            if "scalarResource" in status and "wanted" not in status:  # the operator's CRD
                counts = status["scalarResource"]["size"], len(status.get("resources", {}))
            return status.get("state") in ("Online", "Running") and counts == (size, size)

        return [card.get("device_id") for card in self.cards_in(self.wait(online, f"{size} cards"))]

    def wait_gone(self):
        def gone():
            with suppress(ApiError):
                last[:] = [self.status()]
                return False
            return True

        last = []
        try:
            wait_for(gone, "the request to go", period=0.05)
        except AssertionError as error:
            error.add_note(str(last))
            raise

    def delete(self):
        self.api.delete(self.path)
        self.wait_gone()


def offer(cluster, node, count):
    """Plays the kubelet of a node that has none, and whose plugin has so many IDs."""
    room = {"nvidia.com/gpu": str(count)}
    ready = [{"type": "Ready", "status": "True"}]
    status = {"capacity": room, "allocatable": room, "conditions": ready}
    cluster.api.patch(f"/api/v1/nodes/{node}/status", {"status": status})


class Control:
    """A `kerf control` outside the cluster's pods, which starts again whenever it is killed."""

    def __init__(self, cluster, folder, *flags, dies_after_each_write=False):
        self.cluster, self.log, self.stack = cluster, folder / "control.log", ExitStack()
        self.kills, self.stopping, self.lock = [], False, threading.Lock()
        kubeconfig = cluster.dir / "kubeconfig"
        if dies_after_each_write:
            kubeconfig = self.interpose(folder / "kubeconfig")
        self.command = [cluster.binary, "control", f"--kubeconfig={kubeconfig}", *flags]
        self.command += ["--namespace=default", "--listen=", "--webhook-listen="]
        self.command += ["--extender-listen=127.0.0.1:19396", "--webhook-name=none"]
        self.command += [f"--without={part}" for part in ("slices", "lending", "intel")]

    def __enter__(self):
        self.start()
        return self

    def start(self):
        with open(self.log, "ab") as log, self.cluster.api.network():
            self.born_at = log.tell()
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)

    def kill_once_for(self, *event):
        with self.lock:
            if event in self.kills or self.stopping:
                return False
            self.kills.append(event)
            assert self.process.poll() is None
            self.process.kill()
            self.process.wait()
            self.start()
            return True

    def __exit__(self, *_):
        with self.lock:
            self.stopping = True
        wait_for(lambda: b"whole" in self.log.read_bytes()[self.born_at :], "control to be up")
        self.process.terminate()
        code = self.process.wait(30)
        self.stack.close()
        print(self.log.read_text()[-6000:])
        assert code == 0
        assert not re.search("Sanitizer|runtime error", self.log.read_text())

    def interpose(self, kubeconfig):
        """Relays its calls to the API server, and kills it before it hears of each new write."""
        control, api = self, self.cluster.api

        class Relay(BaseHTTPRequestHandler):
            def relay(self):
                text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                server = http.client.HTTPSConnection("127.0.0.1", context=api.tls)
                with suppress(OSError, http.client.HTTPException), closing(server):
                    server.request(self.command, self.path, text, dict(self.headers))
                    response = server.getresponse()
                    change = re.sub(r'"resourceVersion":"\d+"', "", text)
                    wrote = self.command != "GET" and response.status < 300
                    if wrote and not self.path.endswith("/events") and change != '{"metadata":{}}':
                        control.kill_once_for(self.path, change)
                    self.send_response(response.status)
                    self.end_headers()
                    while chunk := response.read1():
                        self.wfile.write(chunk)

            do_GET = do_POST = do_PATCH = do_DELETE = relay

            def log_message(self, *_):
                pass

        def serve(server):
            with api.network():  # the threads that it starts stay in there
                server.serve_forever(0.05)

        with api.network():
            server = self.stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Relay))
        threading.Thread(target=serve, args=[server], daemon=True).start()
        self.stack.callback(server.shutdown)
        relay = {"server": f"http://127.0.0.1:{server.server_port}"}
        config = {
            "current-context": "relay",
            "contexts": [{"name": "relay", "context": {"cluster": "relay", "user": "any"}}],
            "clusters": [{"name": "relay", "cluster": relay}],
            "users": [{"name": "any", "user": {}}],
        }
        kubeconfig.write_text(json.dumps(config))
        return kubeconfig
