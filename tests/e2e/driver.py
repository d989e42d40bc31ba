"""A node's driver root and CDI folder, to be changed as NVIDIA's own pods change them."""

import json
import os
import re
from base64 import b64decode

from e2e.api import wait_for
from e2e.cluster import ROOT as REPOSITORY
from e2e.pods import container, pod

FIRST, NEWER, OLDER = "595.45.04", "595.58.03", "550.163.01"
ROOT = "/run/nvidia/driver"
LIBRARIES = f"{ROOT}/usr/lib/{os.uname().machine}-linux-gnu"
TROUBLE = "kerf.io/troubles"
# The nodes share one /proc, so another node's daemon can be named beside the monitor.
HELD_BY_MONITOR = r"held open by [^:]*gpu-probe \(process \d+\)"


def hold_open(ns, node, card, action="--watch"):
    """Runs a pod that has the card open but runs nothing on it, as a monitoring agent does.

    With the action --loop it does run kernels.
    """
    minor = re.search(rf"{card} .* minor=(\d+)", ns.cluster.on_node(node, "kerf-sim", "list"))[1]
    nodes = {"nvidiactl": "120 255", "nvidia-uvm": "121 0", f"nvidia{minor}": f"120 {minor}"}
    make = "".join(f"mknod /dev/{name} c {numbers}; " for name, numbers in nodes.items())
    spec = container() | {
        "command": ["sh", "-c", f"{make} exec gpu-probe {action}"],
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": "driver", "mountPath": "/usr/local/nvidia/lib64"}],
    }
    volumes = [{"name": "driver", "hostPath": {"path": LIBRARIES}}]
    holder = ns.create(pod("monitor", spec, on=node, volumes=volumes))
    ns.wait_log(holder, "main", "watching 1" if action == "--watch" else "loop 1: ok")
    return holder


class Driver:
    def __init__(self, cluster, node):
        self.cluster, self.node, self.version = cluster, node, FIRST
        self.cdi = cluster.dir / node / "cdi"
        self.operators_spec = self.cdi / "management.nvidia.com-gpu.yaml"

    def run(self, *args, **variables):
        variables = [f"{name}={value}" for name, value in variables.items()]
        self.cluster.on_node(self.node, "env", *variables, REPOSITORY / "sim/driver-root", *args)

    def sim(self, *args):
        return self.cluster.on_node(self.node, "kerf-sim", *args).strip()

    def unmount(self):
        self.run("unmount")
        self.version = None

    def mount(self, version):
        """Like the driver's pod, it needs the old driver to be free."""
        wait_for(lambda: self.sim("unload") == "unloaded", "all to let go of the driver")
        self.run("mount", version)
        self.version = version

    def restore(self):
        if self.version not in (None, FIRST):
            self.unmount()
        if self.version is None:
            self.mount(FIRST)
        self.run("spec")

    def label(self, key, value):
        self.cluster.api.patch(f"/api/v1/nodes/{self.node}", {"metadata": {"labels": {key: value}}})

    def trouble(self):
        node = self.cluster.api.get(f"/api/v1/nodes/{self.node}")
        return node["metadata"]["annotations"].get(TROUBLE, "")

    def holds_lease(self):
        leases = "/apis/coordination.k8s.io/v1/namespaces/kerf/leases"
        return self.cluster.api.get(f"{leases}/kerf-agent-{self.node}")["spec"].get(
            "holderIdentity"
        )

    def events(self, reason):
        return self.cluster.events({"metadata": {"name": self.node}}, reason)

    def spec(self):
        return json.loads((self.cdi / "kerf-cards.json").read_text())

    def answer(self, pod):
        """The agent's answer for the pod's one container, as kubelet has stored it."""
        uid = pod["metadata"]["uid"]
        [entry] = [e for e in self.cluster.checkpoint(self.node) if e["PodUID"] == uid]
        return b64decode(entry["AllocResp"]).decode("latin-1")

    def cdi_names(self, pod):
        """In protobuf, each comes after a tag and its length."""
        return re.findall(r"\n.([a-z0-9.-]+/gpu=GPU-[-0-9a-f]{36})", self.answer(pod))
