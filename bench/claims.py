#!/usr/bin/python3
"""How fast pods with ResourceClaims are bound on 1,213 nodes, by kerf and by the stock allocator.

Each run has a new control plane with the same Nodes, ResourceSlices, class, claims and pods. A
claim asks for a whole card, which is all that the stock allocator can give without a feature gate.
ROUNDS says how often each runs.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from typing import Any

import scheduler
from scheduler import PENDING, PODS, STOCK, Bench, Row, cpu_seconds, mebibytes
from targets import verdict
from teams import NODES

Object = dict[str, Any]
Run = dict[str, float]

ROUNDS = int(os.environ.get("ROUNDS", 2))
TARGET = 4
DRIVER = "gpu.nvidia.com"
RESOURCES = "/apis/resource.k8s.io/v1"
CLAIMS = f"{RESOURCES}/namespaces/default/resourceclaims"
CARD_MIB = 1000 * scheduler.MIB_PER_MILLI
STRINGS = {"productName": "NVIDIA A100", "brand": "Nvidia", "architecture": "Ampere"}
VERSIONS = {
    "cudaComputeCapability": "8.0.0",
    "driverVersion": "550.54.15",
    "cudaDriverVersion": "12.4.0",
}
CLASS_SELECTOR = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
CLAIM_SELECTOR = f"device.capacity['{DRIVER}'].memory.isGreaterThan(quantity('10Gi'))"
SERVERS = {"kube-apiserver": "API server", "etcd": "etcd", "kube-controller": "controller manager"}

# The title of each kind of run, and the configuration of a stock kube-scheduler.
KINDS = {
    "kerf": ("kerf", ""),
    "stock": ("the stock allocator, offered all nodes as kerf is", STOCK),
    "sampling": (
        "the stock allocator, with its default sample of the nodes",
        STOCK.replace("percentageOfNodesToScore: 100\n", ""),
    ),
}


def uuids(node: Row) -> list[str]:
    return [f"GPU-{node['sn']}-{minor}" for minor in range(int(node["gpu"]))]


def node_object(node: Row) -> Object:
    cards = [{"uuid": uuid, "model": 0, "minor": n} for n, uuid in enumerate(uuids(node))]
    facts = {"models": [STRINGS | VERSIONS], "cards": cards}
    made = scheduler.node_object(node)
    made["metadata"]["annotations"]["kerf.io/device-facts"] = json.dumps(facts)
    return made


def resource_slice(node: Row) -> Object:
    shared = {name: {"string": text} for name, text in (STRINGS | {"type": "gpu"}).items()}
    shared |= {name: {"version": text} for name, text in VERSIONS.items()}
    devices = [
        {
            "name": f"gpu-{minor}",
            "attributes": shared | {"uuid": {"string": uuid}},
            "capacity": {"memory": {"value": f"{CARD_MIB}Mi"}},
        }
        for minor, uuid in enumerate(uuids(node))
    ]
    pool = {"name": node["sn"], "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node["sn"], "pool": pool, "devices": devices}
    return {"metadata": {"name": node["sn"]}, "spec": spec}


def selectors(expression: str) -> Object:
    return {"selectors": [{"cel": {"expression": expression}}]}


def claim(name: str) -> Object:
    request = {"name": "gpu", "exactly": {"deviceClassName": DRIVER} | selectors(CLAIM_SELECTOR)}
    return {"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}}


def pod(name: str, scheduler_name: str) -> Object:
    row = {"name": name, "cpu_milli": "1000", "memory_mib": "4096", "num_gpu": "0"}
    made = scheduler.pod_object(row, scheduler_name)
    made["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
    made["spec"]["containers"][0]["resources"]["claims"] = [{"name": "gpu"}]
    return made


def fill(bench: Bench, scheduler_name: str) -> None:
    names = [f"job-{n}" for n in range(PENDING)]
    device_class = {"metadata": {"name": DRIVER}, "spec": selectors(CLASS_SELECTOR)}
    bench.api.create(f"{RESOURCES}/deviceclasses", device_class)
    bench.create_all("/api/v1/nodes", [node_object(node) for node in NODES])
    bench.create_all(f"{RESOURCES}/resourceslices", [resource_slice(node) for node in NODES])
    bench.create_all(CLAIMS, [claim(name) for name in names])
    bench.create_all(PODS, [pod(name, scheduler_name) for name in names])


def check_allocations(bench: Bench) -> None:
    """A rate counts only if each pod has a card of its own, on its node."""
    nodes = {one["metadata"]["name"]: one["spec"]["nodeName"] for one in bench.api.items(PODS)}
    holders: Counter[tuple[str, str]] = Counter()
    for one in bench.api.items(CLAIMS):
        name, status = one["metadata"]["name"], one.get("status", {})
        results = status.get("allocation", {}).get("devices", {}).get("results", [])
        if [result["pool"] for result in results] != [nodes[name]] or "reservedFor" not in status:
            sys.exit(f"claims.py: {name} is on {nodes[name]}, and its claim has {status}")
        holders[nodes[name], results[0]["device"]] += 1
    if len(holders) != PENDING:
        sys.exit(f"claims.py: a card was allocated more than once: {holders.most_common(1)}")


def servers_cpu(bench: Bench) -> Run:
    """The processor time so far of each program of the control plane."""
    member = (bench.folder / "pid").read_text().strip()
    command = ["pgrep", "--ns", member, "--nslist", "net", "--list-name"]
    listed = dict(map(str.split, subprocess.check_output(command, text=True).splitlines()))
    return {SERVERS[name]: cpu_seconds(int(pid)) for pid, name in listed.items() if name in SERVERS}


def measure(bench: Bench, programs: dict[str, int]) -> Run:
    """The rate, and each program's processor time. A scheduler's includes its start."""
    before = servers_cpu(bench)
    deadline = time.monotonic() + 1800
    while bench.api.get(f"{PODS}?limit=1&fieldSelector=spec.nodeName%3D")["items"]:
        if time.monotonic() > deadline:
            sys.exit("claims.py: some pods were not bound")
        time.sleep(2)
    run = {name: cpu_seconds(pid) for name, pid in programs.items()}
    run |= {name: seconds - before[name] for name, seconds in servers_cpu(bench).items()}
    check_allocations(bench)
    return run | {"rate": bench.rate()}


def run_once(kind: str) -> Run:
    with scheduler.cluster([]) as bench:
        if kind != "kerf":
            fill(bench, "stock")
            with bench.scheduler(KINDS[kind][1]) as stock:
                return measure(bench, {"kube-scheduler": stock})
        fill(bench, "kerf-scheduler")
        settings = bench.folder / "settings.yaml"
        settings.write_text("nvidia: {dra: true}\n")
        with bench.kerf(f"--config={settings}") as (control, beside):
            run = measure(bench, {"kerf": control, "kube-scheduler": beside})
            failed = bench.metric("kerf_bind_failures_total")
            return run | {"peak": mebibytes(control, "VmHWM"), "failed": failed}


def main() -> None:
    runs: dict[str, list[Run]] = {kind: [] for kind in KINDS}
    for _ in range(ROUNDS):  # in turns, so that other load on the machine falls on all alike
        for kind, results in runs.items():
            results.append(run_once(kind))

    def median(kind: str, key: str) -> float:
        return statistics.median(run[key] for run in runs[kind])

    print(f"{PENDING} pods with a claim each on {len(NODES)} nodes, {os.cpu_count()} cores:")
    for kind, (title, _config) in KINDS.items():
        each = ", ".join(f"{run['rate']:.1f}" for run in runs[kind])
        print(f"  {title}: {median(kind, 'rate'):.1f} binds a second, the median of {each}")
        programs = [p for p in ("kerf", "kube-scheduler", *SERVERS.values()) if p in runs[kind][0]]
        costs = ", ".join(f"{p} {1000 * median(kind, p) / PENDING:.1f}" for p in programs)
        print(f"    ms of CPU for a pod: {costs}")
        ratio = median("kerf", "rate") / median(kind, "rate")
        if kind == "kerf":
            failed = sum(run["failed"] for run in runs[kind])
            print(f"    {failed:.0f} binds failed; peak resident {median(kind, 'peak'):.1f} MiB")
        elif kind == "stock":
            met = verdict(ratio >= TARGET)
            print(f"    kerf has {ratio:.1f} times that (target: at least {TARGET}, {met})")
        else:
            print(f"    kerf has {ratio:.1f} times that")


if __name__ == "__main__":
    main()
