"""Lending's config and pods, and the simulator's books, for its tests and its benchmark."""

import json
import re
import subprocess
import time
from pathlib import Path

from e2e.cluster import ROOT
from e2e.pods import container, pod

QOS = "koordinator.sh/qosClass"
BATCH_CPU, BATCH_MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
METRICS = "/apis/slo.koordinator.sh/v1alpha1/nodemetrics"
CONFIG_MAPS = "/api/v1/namespaces/koordinator-system/configmaps"
CONFIG = f"{CONFIG_MAPS}/slo-controller-config"


def configure(api, node, thresholds=(), **colocation):
    """Switch lending on for one node alone."""
    own = {"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": node}}}
    others = {"nodeSelector": {}, "enable": False}
    data = {
        "colocation-config": json.dumps(
            {"enable": True, **colocation, "nodeConfigs": [own, others]}
        ),
        "resource-threshold-config": json.dumps({"clusterStrategy": dict(thresholds)}),
    }
    api.accepts("POST", "/api/v1/namespaces", {"metadata": {"name": "koordinator-system"}})
    api.accepts("POST", CONFIG_MAPS, {"metadata": {"name": "slo-controller-config"}, "data": data})
    return api.patch(CONFIG, {"data": data})


class Group:
    """A cgroup of the test cluster."""

    ROOT = Path("/sys/fs/cgroup")
    V2 = (ROOT / "cgroup.controllers").exists()

    def __init__(self, path):
        self.path = path

    @classmethod
    def of_container(cls, cluster, thing):
        lines = Path(f"/proc/{cluster.pid(thing, 'main')}/cgroup").read_text().split()
        return cls(Path(next(line for line in lines if "kubepods" in line).partition(":/")[2]))

    def read(self, v1, v2, word=0):
        hierarchy = "" if self.V2 else v1.partition(".")[0]
        text = (
            (self.ROOT / hierarchy / self.path / (v2 if self.V2 else v1)).read_text().split()[word]
        )
        return None if text in ("max", "-1") or int(text) > 1 << 62 else int(text)

    def limits(self):
        """Thousandths of a core, and bytes; None for no limit."""
        quota = self.read("cpu.cfs_quota_us", "cpu.max")
        return quota and quota // 100, self.read("memory.limit_in_bytes", "memory.max")

    def use(self, seconds=2):
        """Thousandths of a core."""

        def now():
            used = self.read("cpuacct.usage", "cpu.stat", int(self.V2))
            return used / (1e3 if self.V2 else 1e6), time.monotonic()

        before, start = now()
        time.sleep(seconds)
        after, end = now()
        return (after - before) / (end - start)


def worker(name, card, labels=(), **limits):
    """A pod that holds a context. It keeps the card busy once its file /tmp/go exists."""
    script = "gpu-probe --alloc 1 --hold & until [ -e /tmp/go ]; do sleep 0.05; done; kill $!"
    main = container(then=f"{script}; exec gpu-probe --busy 900", gpu=1, **limits)
    main["volumeMounts"] = [{"name": "tmp", "mountPath": "/tmp"}]
    return pod(name, main, card=card, labels=labels, volumes=[{"name": "tmp", "emptyDir": {}}])


def set_to_work(cluster, thing):
    volumes = cluster.dir / thing["spec"]["nodeName"] / "kubelet/pods" / thing["metadata"]["uid"]
    (volumes / "volumes/kubernetes.io~empty-dir/tmp/go").touch()


def gpu_time(cluster, node, card_index):
    """The card's clock, and the GPU time of each of its processes by PID, in seconds."""
    state = {"KERF_SIM_STATE": cluster.dir / node / "sim"}
    books = subprocess.check_output(
        [ROOT / "build/sim/kerf-sim", "processes"], env=state, text=True
    )
    rows = re.findall(rf"card={card_index} pid=(\d+) used=\d+ busy_ns=(\d+) at_ns=(\d+)", books)
    return max(int(at) for *_, at in rows) / 1e9, {pid: int(ns) / 1e9 for pid, ns, _ in rows}


def shares(cluster, node, card_index, seconds):
    """The part of the card's time that each process gets from now on, by PID."""
    start, before = gpu_time(cluster, node, card_index)
    time.sleep(seconds)
    end, after = gpu_time(cluster, node, card_index)
    return {pid: (used - before.get(pid, 0)) / (end - start) for pid, used in after.items()}


def last_told(cluster, thing):
    """What the agent last told the pod's limiter of its neighbours, or None."""
    folder = cluster.dir / thing["spec"]["nodeName"] / "kerf/containers"
    file = folder / f"{thing['metadata']['uid']}_main/grant/contention"
    return file.read_text().split()[-1] if file.exists() else None
