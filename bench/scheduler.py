#!/usr/bin/python3
"""The live scheduler on a real API server, with the trace's nodes as Node objects.

TRACE names the folder of the openb trace. `scheduler.py pace` or `replay` runs one part, and
ROUNDS says how often `pace` repeats its runs.
"""

import csv
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any

from targets import verdict

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from e2e.api import Api  # noqa: E402
from e2e.api import wait_for as wait_for  # noqa: E402
from e2e.standalone import cpu_seconds as cpu_seconds  # noqa: E402
from e2e.standalone import mebibytes as mebibytes  # noqa: E402
from e2e.standalone import metric, running  # noqa: E402

KERF = Path(os.environ.get("KERF", ROOT / "build/kerf"))
TOOLS = Path(os.environ.get("KERF_TOOLS", ROOT / ".tools"))
os.environ["PATH"] = f"{TOOLS / 'bin'}:{os.environ['PATH']}"
PODS = "/api/v1/namespaces/default/pods"
ALL_PODS = "/api/v1/pods"
METRICS = "127.0.0.1:9395"
MIB_PER_MILLI = 100
PENDING = 2000
ROUNDS = int(os.environ.get("ROUNDS", 3))
# No kubelet will ever lift this taint.
TOLERATIONS = [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]
# kube-scheduler's default of 50 requests a second would be the limit of the stock run.
CLIENT = "clientConnection: {{kubeconfig: {}, qps: 5000, burst: 5000}}\n"
STOCK = """apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {leaderElect: false}
percentageOfNodesToScore: 100
profiles: [{schedulerName: stock}]
"""

# What is timed, and the part of its rate that kerf should reach.
KINDS = {
    "kerf": ("kerf", 0),
    "all": ("an extender that does nothing, and passes all nodes back", 0.95),
    "first": ("an extender that names the first node", 0),
    "stock": ("stock kube-scheduler, for pods without shares", 0.75),
}

Row = dict[str, str]


def read_rows(path: Path) -> list[Row]:
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def host(row: Row) -> Row:
    return {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}


def node_object(row: Row) -> dict[str, Any]:
    card = {"count": 100, "devmem": 1000 * MIB_PER_MILLI, "devcore": 100, "health": True}
    cards = [
        card | {"id": f"GPU-{row['sn']}-{i}", "index": i, "type": f"[{row['model']}]"}
        for i in range(int(row["gpu"]))
    ]
    annotations = {"hami.io/node-nvidia-register": json.dumps(cards), "kerf.io/agent": "bench"}
    room = host(row) | {"pods": "1000", "nvidia.com/gpu": str(100 * len(cards))}
    return {
        "metadata": {"name": row["sn"], "annotations": annotations},
        "status": {"capacity": room, "allocatable": room},
    }


def pod_object(row: Row, scheduler: str) -> dict[str, Any]:
    limits = {}
    if scheduler != "stock" and int(row["num_gpu"]):
        mib = int(row["gpu_milli"]) * MIB_PER_MILLI
        limits = {"nvidia.com/gpu": row["num_gpu"], "nvidia.com/gpumem": str(mib)}
    resources = {"requests": host(row), "limits": limits}
    return {
        "metadata": {"name": row["name"]},
        "spec": {
            "schedulerName": scheduler,
            "containers": [{"name": "main", "image": "none", "resources": resources}],
            "tolerations": TOLERATIONS,
        },
    }


def rendered_chart() -> str:
    return subprocess.check_output(
        ["helm", "template", ROOT / "deploy/chart", "--kube-version=1.34.3"], text=True
    )


def charts_scheduler() -> list[str]:
    """kube-scheduler, with the variables and the flags by which the chart tunes it."""
    text = rendered_chart()
    variables = re.findall(r'name: (GO\w+), value: "(.*?)"', text)
    flags = re.findall(r"- (--pod-max-\S+)", text)
    program = os.environ.get("KERF_KUBE_SCHEDULER") or "kube-scheduler"
    return ["env", *map("=".join, variables), program, *flags]


class Bench:
    """A control plane of its own, with the nodes and without kubelets."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.api = Api(folder)
        self.binds: list[float] = []
        self.leaving: set[str] = set()  # the paths of bound pods that have been told to go

    def create_all(self, path: str, objects: list[dict[str, Any]]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(partial(self.api.create, path), objects))

    def note_event(self, line: str) -> str | None:
        """Returns the resource version, if the line is an event."""
        if not line.startswith(('{"type":"ADDED"', '{"type":"MODIFIED"')):
            return None
        name, namespace, version = (
            str(re.findall(f'"{key}":"(.*?)"', line)[0])
            for key in ("name", "namespace", "resourceVersion")
        )
        if line.startswith('{"type":"ADDED"'):
            self.binds.append(time.monotonic())
        elif '"deletionTimestamp"' in line:
            self.leaving.add(f"/api/v1/namespaces/{namespace}/pods/{name}")
        return version

    def note_binds(self) -> None:
        """Fills `binds` and `leaving`. Events are not parsed, to leave the cores to others."""
        version = self.api.get(f"{ALL_PODS}?limit=1")["metadata"]["resourceVersion"]
        path = f"{ALL_PODS}?watch=1&fieldSelector=spec.nodeName!%3D&resourceVersion="

        def follow() -> None:
            """The API server ends a watch that falls behind, so it is resumed."""
            since = version
            with suppress(OSError, HTTPException):  # until the cluster is taken down
                while True:
                    with self.api.open("GET", path + since, timeout=None) as stream:
                        while line := stream.readline():
                            since = self.note_event(line.decode(errors="replace")) or since

        threading.Thread(target=follow, daemon=True).start()

    @contextmanager
    def scheduler(self, config: str) -> Iterator[int]:
        """Every kube-scheduler gets the same variables, flags and limit on its requests."""
        file = self.folder / "bench-scheduler.yaml"
        file.write_text(config + CLIENT.format(self.folder / "kubeconfig"))
        command = [*charts_scheduler(), f"--config={file}", "--secure-port=0"]
        with running(self.api.network(), self.folder / "bench.log", *command) as process:
            yield process.pid

    @contextmanager
    def kerf(self, *flags: str) -> Iterator[tuple[int, int]]:
        """Gives the process ids of kerf and of its kube-scheduler."""
        config = subprocess.check_output([KERF, "scheduler-config", *flags], text=True)
        command = [KERF, "control", f"--kubeconfig={self.folder}/kubeconfig", *flags]
        with running(self.api.network(), self.folder / "bench.log", *command) as control:
            log = self.folder / "bench.log"
            wait_for(lambda: "the ledger is whole" in log.read_text(), "kerf to read the cluster")
            with self.scheduler(config) as scheduler:
                yield control.pid, scheduler

    @contextmanager
    def idle_extender(self, answer: str) -> Iterator[int]:
        """Runs kerf's kube-scheduler with an extender that does nothing, and gives its id."""
        config = subprocess.check_output([KERF, "scheduler-config"], text=True)
        config = re.sub(r"  (prioritize|preempt|bind)Verb: .*\n", "", config)
        command = [sys.executable, Path(__file__).with_name("idle_extender.py"), "9396", answer]
        with running(self.api.network(), self.folder / "bench.log", *command):
            with self.scheduler(config) as scheduler:
                yield scheduler

    def metric(self, name: str) -> float:
        return float(metric(self.api.network(), METRICS, name) or 0)

    def rate(self) -> float:
        """Binds a second, by the API server's own stamps, since a watch can lag and catch up."""
        deadline = time.monotonic() + 600
        while self.api.get(f"{ALL_PODS}?limit=1&fieldSelector=spec.nodeName%3D")["items"]:
            if time.monotonic() > deadline:
                sys.exit("scheduler.py: some pods were not bound")
            time.sleep(2)
        by_second = Counter(
            datetime.fromisoformat(pod["status"]["conditions"][0]["lastTransitionTime"])
            for pod in self.api.items(ALL_PODS)
        )
        first, last = min(by_second), max(by_second)  # of which only parts count, so none does
        return (PENDING - by_second[first] - by_second[last]) / ((last - first).seconds - 1)


@contextmanager
def cluster(nodes: list[Row]) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as parent:
        folder = Path(parent, "cluster")
        subprocess.run([ROOT / "scripts/cluster", "up", folder], check=True)
        try:
            bench = Bench(folder)
            bench.create_all("/api/v1/nodes", [node_object(row) for row in nodes])
            yield bench
        finally:
            subprocess.run([ROOT / "scripts/cluster", "down", folder], check=True)


def pace_of(kind: str, nodes: list[Row], pods: list[Row]) -> dict[str, float]:
    """One run on a new cluster, for one of KINDS."""
    name = "stock" if kind == "stock" else "kerf-scheduler"
    with cluster(nodes) as bench:
        bench.create_all(PODS, [pod_object(row, name) for row in pods])
        if kind != "kerf":
            with bench.scheduler(STOCK) if kind == "stock" else bench.idle_extender(kind):
                return {"rate": bench.rate()}
        with bench.kerf() as (control, scheduler):
            return {
                "rate": bench.rate(),
                "cpu": cpu_seconds(control),
                "its cpu": cpu_seconds(scheduler),
                "peak": mebibytes(control, "VmHWM"),
                "its peak": mebibytes(scheduler, "VmHWM"),
                "failed": bench.metric("kerf_bind_failures_total"),
            }


def pace(nodes: list[Row], pods: list[Row]) -> None:
    sharing = [row for row in pods if row["num_gpu"] == "1" and row["gpu_milli"] != "1000"]
    runs: dict[str, list[dict[str, float]]] = {kind: [] for kind in KINDS}
    for _ in range(ROUNDS):  # in turns, so that other load on the machine falls on all alike
        for kind, results in runs.items():
            results.append(pace_of(kind, nodes, sharing[:PENDING]))

    def median(kind: str, key: str) -> float:
        return statistics.median(run[key] for run in runs[kind])

    print(f"{PENDING} pending pods on {len(nodes)} nodes, {os.cpu_count()} cores, binds a second:")
    for kind, (title, target) in KINDS.items():
        each = ", ".join(f"{run['rate']:.0f}" for run in runs[kind])
        line = f"  {title}: {median(kind, 'rate'):.0f}, the median of {each}"
        ratio = median("kerf", "rate") / median(kind, "rate")
        if kind == "kerf":
            line += f"; {sum(run['failed'] for run in runs[kind]):.0f} failed"
        else:
            line += f"; kerf has {ratio:.2f} of that"
        if target:
            line += f" (target: at least {target}, {verdict(ratio >= target)})"
        print(line)
    own, other = median("kerf", "cpu"), median("kerf", "its cpu")
    print(
        f"  CPU time: kerf {own:.2f} s, its kube-scheduler {other:.2f} s;"
        f" ratio {own / other:.3f} (target: at most 0.15, {verdict(own <= 0.15 * other)})"
    )
    own, other = median("kerf", "peak"), median("kerf", "its peak")
    print(
        f"  peak resident: the pod {own + other:.0f} MiB, of which kube-scheduler {other:.0f}"
        f" and kerf {own:.1f} (target: under 32, {verdict(own < 32)})"
    )


def percent_allocated(nodes: list[Row], pods: list[Row], placed: set[str]) -> float:
    milli = sum(int(p["num_gpu"]) * int(p["gpu_milli"]) for p in pods if p["name"] in placed)
    return milli / 10 / sum(int(node["gpu"]) for node in nodes)


def replay(node_file: Path, pod_file: Path) -> None:
    nodes, pods = read_rows(node_file), read_rows(pod_file)
    with cluster(nodes) as bench, bench.kerf():
        bench.note_binds()
        # Each pod is offered once, in order, as in the simulation: one that is refused is removed.
        for row in pods:
            before = len(bench.binds)
            bench.api.create(PODS, pod_object(row, "kerf-scheduler"))
            path, asked = f"{PODS}/{row['name']}", time.monotonic()
            while len(bench.binds) == before:
                time.sleep(0.002)
                if time.monotonic() - asked > 0.05:
                    asked = time.monotonic()
                    conditions = bench.api.get(path)["status"].get("conditions", [])
                    if any(condition["status"] == "False" for condition in conditions):
                        bench.api.delete(path)
                        break
        bound = {p["metadata"]["name"] for p in bench.api.items(PODS) if p["spec"].get("nodeName")}
        placements = bench.folder / "placements.csv"
        options = ["--nodes", node_file, "--pods", pod_file, "--placements", placements]
        subprocess.run([KERF, "simulate", *map(str, options)], check=True, capture_output=True)
        simulated = {row["pod"] for row in read_rows(placements) if row["node"]}
    live, model = (percent_allocated(nodes, pods, placed) for placed in (bound, simulated))
    print(
        f"{len(pods)} pods in file order: {live:.2f}% allocated live, {model:.2f}% simulated"
        f" (target: within 0.5 points, {verdict(abs(live - model) <= 0.5)})"
    )


def main() -> None:
    if not os.environ.get("TRACE"):
        print("skipped: it needs the openb trace; run make bench TRACE=FOLDER")
        return
    nodes = Path(os.environ["TRACE"], "openb_node_list_gpu_node.csv")
    pods = Path(os.environ["TRACE"], "openb_pod_list_default.csv")
    parts = sys.argv[1:] or ["pace", "replay"]
    if "pace" in parts:
        pace(read_rows(nodes), read_rows(pods))
    if "replay" in parts:
        replay(nodes, pods)


if __name__ == "__main__":
    main()
