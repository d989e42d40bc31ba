#!/usr/bin/python3
"""The release agent in its pod, on 8 simulated cards: its memory, and a burst of 40 pods."""

import os
import re
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from e2e.by_hand import Claims, Result, claimant, claiming  # noqa: E402
from e2e.cluster import Cluster  # noqa: E402
from e2e.namespace import Namespace  # noqa: E402
from e2e.pods import varied  # noqa: E402

TARGET_MIB = 16
IDLE_SECONDS = 20  # Several rounds of health checks and Lease renewals.
VALUES = {"control": {"replicas": 1}, "dra": {"enabled": True}}
CLAIMS = 24


def mebibytes(pid: int, field: str) -> float:
    [kibibytes] = re.findall(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) / 1024


def report_memory(what: str, pid: int) -> None:
    time.sleep(IDLE_SECONDS)
    resident = mebibytes(pid, "VmRSS")
    verdict = "met" if resident < TARGET_MIB else "MISSED"
    print(
        f"{what}: {resident:.1f} MiB resident, {mebibytes(pid, 'RssAnon'):.1f} MiB"
        f" of it anonymous (target: under {TARGET_MIB} MiB, {verdict})"
    )


def measure_with_claims(cluster: Cluster, agent: int) -> None:
    """Each claim's pod keeps a process on its card, so the agent has that to follow too."""
    namespace = Namespace(cluster, "claims")
    claims, cards, pods = Claims(namespace), cluster.cards("node1"), []
    for n in range(CLAIMS):
        claims.add(f"c{n}", Result(cards[n % len(cards)]["id"], 4000, 10))
        holder = claimant("main", f"c{n}", then="exec gpu-probe --alloc 1000 --hold")
        pods.append(claims.start(claiming(f"p{n}", holder)))
    for pod in pods:
        namespace.wait_log(pod, "main", "alloc 1000 MiB: ok")
    report_memory(f"with {CLAIMS} claims prepared and in use", agent)
    namespace.empty()


def main() -> None:
    if os.geteuid() != 0:
        sys.exit("agent.py: root is needed to run a cluster; run this again with sudo")
    with Cluster(["a100-80gb:8"], ROOT / "build/kerf", VALUES) as cluster:
        agent = cluster.pid(cluster.agent("node1"), "agent")
        report_memory("idle agent, 8 cards, DRA on", agent)
        measure_with_claims(cluster, agent)

        namespace = Namespace(cluster, "bench")
        start = time.monotonic()
        pods = namespace.create_all(varied("p", 40))
        namespace.wait_bound(pods)
        bound = time.monotonic() - start
        namespace.wait_admitted(pods)
        running = time.monotonic() - start
        namespace.wait_granted(pods)
        print(
            f"40 pods at once, {os.cpu_count()} cores: all bound in {bound:.1f} s,"
            f" all running in {running:.1f} s"
        )
        control = cluster.pid(cluster.leader(), "control")
        print(
            f"peak resident: agent {mebibytes(agent, 'VmHWM'):.1f} MiB,"
            f" control {mebibytes(control, 'VmHWM'):.1f} MiB"
        )


if __name__ == "__main__":
    main()
