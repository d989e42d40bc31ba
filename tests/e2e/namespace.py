"""One test's namespace: making pods in it, waiting for them, and checking what they were given."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from e2e.api import wait_for
from e2e.pods import (
    ALLOCATED,
    booking,
    containers_of,
    has_condition,
    has_ended,
    name_of,
    node_of,
    phase,
)

# What each pod adds to a deadline, with other lanes busy too.
SECONDS_PER_POD = 3


class Namespace:
    """Methods take any earlier copy of a pod, and return its latest state."""

    def __init__(self, cluster, name, labels=(), exist_ok=False):
        self.cluster, self.api, self.name = cluster, cluster.api, name
        self.path = f"/api/v1/namespaces/{name}"
        if not (exist_ok and self.api.accepts("GET", self.path)):
            metadata = {"name": name, "labels": dict(labels)}
            self.api.create("/api/v1/namespaces", {"metadata": metadata})
        account = f"{self.path}/serviceaccounts/default"
        wait_for(lambda: self.api.accepts("GET", account), "a service account", period=0.02)

    def pods(self):
        return self.cluster.watch.select(self.name)

    def pod_path(self, pod):
        return f"{self.path}/pods/{name_of(pod)}"

    def latest(self, pod):
        return self.cluster.watch.by_uid.get(pod["metadata"]["uid"], pod)

    def create(self, pod):
        return self.api.create(f"{self.path}/pods", pod)

    def create_all(self, pods):
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(self.create, pods))

    def dry_run(self, pod):
        """The pod as admission would store it."""
        return self.api.create(f"{self.path}/pods?dryRun=All", pod)

    def admits(self, pod):
        return self.api.accepts("POST", f"{self.path}/pods?dryRun=All", pod)

    def bind(self, pod, node, allocated=None, admitted=False):
        """Create and bind a pod as another scheduler would, with any text as its booking. One that
        is `admitted` seems to have got its devices from kubelet already."""
        pod = self.create(pod | {"spec": pod["spec"] | {"schedulerName": "by-hand"}})
        if admitted:
            status = {"startTime": pod["metadata"]["creationTimestamp"]}
            self.api.patch(f"{self.pod_path(pod)}/status", {"status": status})
        annotations = {ALLOCATED: allocated, "hami.io/vgpu-node": node} if allocated else {}
        metadata = {"name": name_of(pod), "annotations": annotations}
        binding = {"metadata": metadata, "target": {"name": node}}
        self.api.create(f"{self.pod_path(pod)}/binding", binding)
        return pod

    def delete(self, pod, force=False):
        self.api.delete(self.pod_path(pod) + ("?gracePeriodSeconds=0" if force else ""))

    def wait(self, pods, test, what, timeout=60):
        def all_pass():
            latest = [self.latest(pod) for pod in pods]
            return all(map(test, latest)) and latest

        def versions():
            return [self.latest(pod)["metadata"]["resourceVersion"] for pod in pods]

        timeout += SECONDS_PER_POD * len(pods)
        return wait_for(all_pass, what, timeout, period=0.05, progress=versions) if pods else []

    def wait_nominated(self, pod):
        """The node that kerf next names in the pod's status. kube-scheduler may clear it at once,
        so every version since this copy is looked at."""
        query = f"watch=1&timeoutSeconds=60&fieldSelector=metadata.name={name_of(pod)}"
        path = f"{self.path}/pods?{query}&resourceVersion={pod['metadata']['resourceVersion']}"
        with self.api.open("GET", path, timeout=None) as stream:
            for line in stream:
                if node := json.loads(line)["object"]["status"].get("nominatedNodeName"):
                    return node
        raise AssertionError(f"{name_of(pod)} was not nominated in 60 s")

    def wait_bound(self, pods):
        return self.wait(pods, node_of, "pods to be bound")

    def wait_admitted(self, pods):
        """Wait until each pod runs or has ended."""
        return self.wait(pods, lambda pod: phase(pod) != "Pending", "pods to start or fail")

    def wait_failed(self, pods):
        pods = self.wait_admitted(pods)
        assert [phase(pod) for pod in pods] == ["Failed"] * len(pods)
        return pods

    def wait_event(self, pod, reason):
        return wait_for(lambda: self.cluster.events(pod, reason), f"a {reason} event")[-1]

    def wait_refused(self, pod):
        """Wait until the scheduler has found no room for the pod, and return its reason."""
        message = self.wait_event(pod, "FailedScheduling")
        assert not node_of(self.api.get(self.pod_path(pod)))
        return message

    def wait_granted(self, pods):
        """Wait until the pods run, and check that each container holds what is booked for it."""
        pods = self.wait_admitted(pods)
        for pod in pods:
            assert phase(pod) != "Failed", f"{name_of(pod)}: {pod['status'].get('message')}"
            assert has_condition(pod, "Initialized")
            for spec in containers_of(pod):
                self.check_grant(pod, spec["name"])
        return pods

    def run(self, *pods):
        return self.wait_granted(self.create_all(pods))

    def wait_log(self, pod, container, text):
        def log():
            printed = self.cluster.log(self.latest(pod), container)
            return text in printed and printed

        return wait_for(log, f"{name_of(pod)}/{container} to print {text!r}")

    def report(self, pod, container="main"):
        """The container's environment, and the (UUID, total MiB) of each card that it sees."""
        log = self.wait_log(pod, container, "reported\n").partition("reported\n")[0]
        cards = re.findall(r"(?m)^card \d+ (\S+) total (\d+) MiB", log)
        return dict(re.findall(r"(?m)^(\w+)=(.*)$", log)), [(uuid, int(mib)) for uuid, mib in cards]

    def device_nodes(self, pod, container="main"):
        """The names of the container's device nodes of NVIDIA's."""
        line = re.search(r"(?m)^nodes: (.*)", self.wait_log(pod, container, "reported\n"))[1]
        names = [path.rpartition("/")[2] for path in line.split() if "*" not in path]
        return [name for name in names if name != "nvidia-caps"]

    def check_grant(self, pod, container):
        """The request, the booking, the environment and CUDA's view must all agree."""
        env, seen = self.report(pod, container)
        pod = self.latest(pod)
        where = f"{name_of(pod)}/{container}"
        spec = next(spec for spec in containers_of(pod) if spec["name"] == container)
        asked = {
            key.removeprefix("nvidia.com/"): int(value.replace("k", "000"))
            for key, value in spec["resources"].get("limits", {}).items()
            if key.startswith("nvidia.com/")
        }
        shares, by_cdi = booking(pod)[container], "runtimeClassName" not in pod["spec"]
        assert len({share.uuid for share in shares}) == len(shares) == asked.get("gpu", 0), where
        # CUDA numbers cards in its own order, not the booking's.
        assert sorted(seen) == sorted((share.uuid, share.mib) for share in shares), where

        given = {k: v for k, v in env.items() if re.match(r"CUDA_DEVICE_\w+_LIMIT|KERF_GRANT", k)}
        expected = {f"CUDA_DEVICE_MEMORY_LIMIT_{i}": f"{s.mib}m" for i, s in enumerate(shares)}
        if shares:
            # Under CDI a container has the cards' device nodes, and the variable gives it none.
            listed = ",".join(share.uuid for share in shares)
            assert env["NVIDIA_VISIBLE_DEVICES"] == ("void" if by_cdi else listed), where
            expected["CUDA_DEVICE_SM_LIMIT"] = str(asked.get("gpucores", 0))
            expected["KERF_GRANT"] = f"{pod['metadata']['uid']}/{container}"
            assert pod["metadata"]["annotations"]["hami.io/vgpu-node"] == node_of(pod), where
        assert given == expected, where
        for share in shares:
            assert share.mib == asked.get("gpumem", share.mib), where
            is_loan = "kerf.io/loan" in pod["metadata"]["annotations"]
            assert share.cores == (0 if is_loan else asked.get("gpucores", 0)), where

    def describe(self):
        """Pods and warnings, for the report of a failed test."""
        lines = [
            f"{name_of(pod)} on {node_of(pod)}: {phase(pod)} {pod['status'].get('message', '')}"
            for pod in self.pods()
        ]
        warnings = self.api.items(f"{self.path}/events?fieldSelector=type=Warning")
        return "\n".join(lines + [f"{name_of(e)} {e['reason']}: {e['message']}" for e in warnings])

    def empty(self):
        self.api.delete(f"/apis/apps/v1/namespaces/{self.name}/deployments")

        def stopped(pod):
            pod = self.cluster.watch.by_uid.get(pod["metadata"]["uid"])
            return not pod or has_ended(pod) or node_of(pod) not in self.cluster.nodes

        def emptied():
            # One request for all of a hundred pods can outlast the API server's patience.
            pods = self.api.items(f"{self.path}/pods")
            for pod in pods:
                self.api.accepts("DELETE", self.pod_path(pod))
            # Once its containers have stopped, a pod need not wait for kubelet's tidying.
            timeout = 60 + SECONDS_PER_POD * len(pods)
            for pod in pods:
                wait_for(partial(stopped, pod), f"{name_of(pod)} to stop", timeout, period=0.02)
                self.api.accepts("DELETE", f"{self.pod_path(pod)}?gracePeriodSeconds=0")
            return not pods

        wait_for(emptied, "the namespace to empty", 60 + SECONDS_PER_POD * len(self.pods()))
