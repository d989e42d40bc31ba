#!/usr/bin/python3
"""A loan of a simulated card, and the cost of guarding 100 pods. The release build, in its pods."""

import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from e2e import lending  # noqa: E402
from e2e.api import wait_for  # noqa: E402
from e2e.cluster import Cluster  # noqa: E402
from e2e.namespace import Namespace  # noqa: E402
from e2e.pods import STAY, container, phase, pod  # noqa: E402
from e2e.standalone import cpu_seconds, mebibytes  # noqa: E402

SECONDS, WAKES, PODS, STEADY_SECONDS = 15, 3, 100, 70
BORROWS = {lending.QOS: "BE"}


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def wake(cluster: Any, send: Callable[[int], None], borrower: str) -> tuple[float, float]:
    """Seconds until the borrower's last kernel, and the owner's share from the moment it wakes."""
    start, before = lending.gpu_time(cluster, "node1", 0)
    send(signal.SIGCONT)
    now, after, last_ran = start, before, start
    while now - start < SECONDS:
        time.sleep(0.02 if now - start < 2 else 1)
        earlier = after[borrower]
        now, after = lending.gpu_time(cluster, "node1", 0)
        last_ran = now if after[borrower] > earlier else last_ran
    send(signal.SIGSTOP)
    owners = sum(used - before[pid] for pid, used in after.items() if pid != borrower)
    return last_ran - start, owners / (now - start)


def measure_loan(cluster: Any) -> None:
    def shares(seconds: float) -> dict[str, float]:
        return dict(lending.shares(cluster, "node1", 0, seconds))

    ns, card = Namespace(cluster, "loan"), cluster.cards("node1")[0]["id"]
    [owner] = ns.run(lending.worker("owner", card, gpumem=20000, gpucores=100))
    lending.set_to_work(cluster, owner)
    wait_for(lambda: any(share > 0.5 for share in shares(0.5).values()), "the owner to work")
    alone = sum(shares(SECONDS).values())
    send = cluster.signaller(owner, "main")
    send(signal.SIGSTOP)
    [loan] = ns.wait_admitted([ns.create(lending.worker("loan", card, BORROWS, gpumem=20000))])
    lending.set_to_work(cluster, loan)

    def running() -> list[str]:
        return [pid for pid, share in shares(0.5).items() if share > 0.5]

    for driver in "with", "without":
        [borrower] = wait_for(running, "the loan to run")
        taken, wakes = shares(SECONDS)[borrower], []
        for _ in range(WAKES):
            wakes.append(wake(cluster, send, borrower))
            wait_for(running, "the loan to run again")
        slowest, kept = max(w[0] for w in wakes), min(w[1] for w in wakes) / alone
        print(
            f"a loan, {driver} load by process: takes {taken:.1%} of the idle card"
            f" (target: over 90%, {verdict(taken > 0.9)}); in the worst of {WAKES} wakes it"
            f" yields in {slowest:.2f} s (target: 1 s, {verdict(slowest < 1)}), and the owner"
            f" keeps {kept:.1%} of its throughput over the first {SECONDS} s"
            f" (target: 95%, {verdict(kept >= 0.95)})",
            flush=True,
        )
        cluster.on_node("node1", "kerf-sim", "no-samples")
    send(signal.SIGCONT)
    ns.empty()


def measure_guard(cluster: Any) -> None:
    # Starting the pods takes all that a small machine has, so they are not squeezed below half.
    lending.configure(
        cluster.api, "node1", {"cpuSuppressMinPercent": 50}, cpuReclaimThresholdPercent=400
    )
    ns = Namespace(cluster, "guard")
    batch = BORROWS | {"koordinator.sh/priority-class": "koord-batch"}
    kinds = [
        ({"requests": {"cpu": "5m", "memory": "4Mi"}}, {}),
        ({"limits": {lending.BATCH_CPU: 50, lending.BATCH_MEMORY: "32Mi"}}, batch),
    ]
    idle = container() | {"command": ["sh", "-c", STAY]}
    pods = [
        pod(f"p{i}", idle | {"resources": kinds[i % 2][0]}, labels=kinds[i % 2][1])
        for i in range(PODS)
    ]
    ns.wait(ns.create_all(pods), lambda p: phase(p) == "Running", "the pods to run", timeout=600)

    def all_reported() -> bool:
        status = cluster.api.get(f"{lending.METRICS}/node1").get("status", {})
        return len(status.get("podsMetric", [])) >= PODS

    wait_for(all_reported, "every pod to be in the NodeMetric", timeout=200, period=1)
    agent = cluster.pid(cluster.agent("node1"), "agent")
    audit_start, before = (cluster.dir / "audit.log").stat().st_size, cpu_seconds(agent)
    time.sleep(STEADY_SECONDS)
    core, resident = (cpu_seconds(agent) - before) / STEADY_SECONDS, mebibytes(agent)
    calls = cluster.audit(audit_start)
    writes = sum(c["verb"] == "patch" and "/api/v1/nodes/" in c["requestURI"] for c in calls)
    print(
        f"the agent with 8 cards and {PODS} pods, half of them batch: {core:.2%} of a core"
        f" (target: under 1%, {verdict(core < 0.01)}), {resident:.1f} MiB resident"
        f" (target: under 16 MiB, {verdict(resident < 16)});"
        f" {writes} writes to the Node in {STEADY_SECONDS} s"
        f" (target: at most one refresh, {verdict(writes <= 1)})"
    )


def main() -> None:
    if os.geteuid() != 0:
        sys.exit("lending.py: root is needed to run a cluster; run this again with sudo")
    values = {"control": {"replicas": 1}, "lending": {"idleSeconds": 2}}
    with Cluster(["a100-80gb:8"], ROOT / "build/kerf", values) as cluster:
        measure_loan(cluster)
        measure_guard(cluster)


if __name__ == "__main__":
    main()
