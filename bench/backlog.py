#!/usr/bin/python3
"""Control under a backlog of waiting pods. `backlog.py PART...` runs only these parts.

loop     how long the event loop is held, and the CPU time, with 1,000 and 10,000 waiting pods
preempt  one filter call that must find victims
sizes    one filter call when no two pods ask for the same
churn    on a real control plane, how soon a pod that fits is bound. NODES sets their number
"""

import os
import random
import statistics
import sys
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import scheduler
from loop_timer import cpu_seconds, timing_the_loop
from stand_in import CARD_MIB, CARDS, METRICS, Control, Object, StandIn, card_id, node, node_name
from targets import verdict

URGENT = 1_000_000  # a priority above that of all running pods


def pod(name: str, priority: int, mib: int, cards: int = 1) -> Object:
    limits = {"nvidia.com/gpu": str(cards), "nvidia.com/gpumem": str(mib)}
    resources = {"limits": limits, "requests": {"cpu": "100m"}}
    return {
        "metadata": {"name": name, "namespace": "default", "uid": name, "resourceVersion": "1"},
        "spec": {
            "priority": priority,
            "schedulerName": "kerf-scheduler",
            "containers": [{"name": "main", "image": "none", "resources": resources}],
        },
    }


def bound(name: str, priority: int, mib: int, node: str, card: str) -> Object:
    running = pod(name, priority, mib)
    running["spec"]["nodeName"] = node
    running["metadata"]["annotations"] = {
        "hami.io/vgpu-devices-allocated": f"{card},NVIDIA,{mib},0:;"
    }
    return running


def running_pod(per_card: int, describe: Callable[[int], tuple[int, int]], p: int) -> Object:
    """Pod number p, with the cards filled one after another. `describe` gives priority and MiB."""
    n, card = divmod(p // per_card, CARDS)
    return bound(f"running-{p}", *describe(p), node_name(n), card_id(n, card))


def full_cluster(
    n_nodes: int, per_card: int, describe: Callable[[int], tuple[int, int]]
) -> StandIn:
    return StandIn(
        (n_nodes, partial(node, slots=max(per_card, 10))),
        (n_nodes * CARDS * per_card, partial(running_pod, per_card, describe)),
    )


def wait_until_idle(control: Control) -> None:
    while True:
        before = cpu_seconds(control.pid)
        time.sleep(1.5)
        if cpu_seconds(control.pid) - before < 0.1:
            return


def run_backlog(n_waiting: int, distinct: bool) -> tuple[float, float, bool]:
    """The longest hold and the CPU time in seconds, and whether each eviction had its event."""

    # Every card has a small pod that nearly all may evict, which never makes enough room.
    def describe(p: int) -> tuple[int, int]:
        return (p % 7, 8192) if p % 2 else (URGENT - 1, CARD_MIB - 8192)

    server = full_cluster(1000, 2, describe)
    with server.control() as control, timing_the_loop(nullcontext(), METRICS, control.pid) as hold:
        start = cpu_seconds(control.pid)
        for p in range(n_waiting):
            if distinct:
                waiting = pod(f"waiting-{p}", p, 10000 + 7 * p, 1 << p % 4)
            else:
                waiting = pod(f"waiting-{p}", p % 10 * 100, 10240 << p % 3, 1 << p % 4)
            server.show("ADDED", waiting)
            if control.filter(waiting)["NodeNames"]:
                sys.exit("backlog.py: a pod was placed on a full cluster")
        for p in range(10):
            server.show("ADDED", urgent := pod(f"urgent-{p}", URGENT, CARD_MIB))
            control.filter(urgent)
        for turn in range(5):  # 20 small pods end, each on a node of its own
            for n in range(500 + 20 * turn, 520 + 20 * turn):
                server.show("DELETED", running_pod(2, describe, 2 * CARDS * n + 1))
            time.sleep(1)
        wait_until_idle(control)
        if control.metric("kerf_ledger_pods") != 16000 + n_waiting + 10 - 100:
            sys.exit("backlog.py: control has missed some changes")
        is_told = server.events["Preempted"] == control.metric("kerf_evictions_total") > 0
        used = cpu_seconds(control.pid) - start
    return hold.longest, used, is_told


def loop() -> None:
    for distinct, kind in (False, "60 sorts of pod"), (True, "no two pods alike"):
        _, small, _ = run_backlog(1000, distinct)
        held, large, is_told = run_backlog(10000, distinct)
        print(
            f"10,000 waiting on 1,000 full nodes, {kind}:\n"
            f"  the loop is held for at most {1000 * held:.0f} ms"
            f" (target: under 100, {verdict(held < 0.1)})\n"
            f"  CPU time: {large:.2f} s, against {small:.2f} s for 1,000; ratio {large / small:.1f}"
            f" (target: at most 10, {verdict(large <= 10 * small)})\n"
            f"  every eviction has its event ({verdict(is_told)})"
        )


def preempt() -> None:
    def mixed(per_card: int, p: int) -> tuple[int, int]:
        dice = random.Random(p)
        return dice.randrange(10), CARD_MIB // per_card - dice.randrange(1000 // per_card)

    for n_nodes, per_card in (5000, 1), (5000, 4), (100, 40):
        with full_cluster(n_nodes, per_card, partial(mixed, per_card)).control() as control:
            calls = []
            for p in range(9):
                control.filter(pod(f"urgent-{p}", URGENT + p, CARD_MIB // (1 + p % 3), CARDS))
                calls.append(1000 * control.last_call_seconds)
                time.sleep(0.3)
            if not control.metric("kerf_evictions_total"):
                sys.exit("backlog.py: nobody was evicted")
        print(
            f"a preemptor of 8 cards on {n_nodes} nodes with {per_card} pods a card:"
            f" {statistics.median(calls):.0f} ms, at most {max(calls):.0f}"
            f" (target: under 50, {verdict(max(calls) < 50)})"
        )


def sizes() -> None:
    with full_cluster(1000, 1, lambda p: (0, 1000 + 7 * p)).control() as control:
        start = cpu_seconds(control.pid)
        for p in range(500):
            if not control.filter(pod(f"new-{p}", 0, 1003 + 61 * p))["NodeNames"]:
                sys.exit("backlog.py: a pod was not placed")
        each = (cpu_seconds(control.pid) - start) / 500
    print(f"1,000 nodes and 8,000 share sizes: {1000 * each:.1f} ms of CPU time a filter call")


class Churn:
    """Nodes of one card, each full but for a sliver, on a real control plane."""

    SIZE = 990 * scheduler.MIB_PER_MILLI

    def __init__(self, bench: scheduler.Bench) -> None:
        self.bench, self.api = bench, bench.api
        self.stop = threading.Event()

    @staticmethod
    def admissible(made: Object, priority_class: str) -> Object:
        for key in "uid", "resourceVersion":
            del made["metadata"][key]
        del made["spec"]["priority"]
        made["spec"] |= {"priorityClassName": priority_class, "tolerations": scheduler.TOLERATIONS}
        return made

    def fill(self, names: list[str]) -> None:
        for value, name in enumerate(["low", "middle", "high", "running"]):
            priority_class = {"metadata": {"name": name}, "value": value}
            self.api.create("/apis/scheduling.k8s.io/v1/priorityclasses", priority_class)
        pods = [bound(f"on-{name}", 0, self.SIZE, name, f"GPU-{name}-0") for name in names]
        self.bench.create_all(scheduler.PODS, [self.admissible(one, "running") for one in pods])

    def add_backlog(self, count: int) -> None:
        """No two pods are alike. It returns once all have been tried, and nothing else happens."""
        pods = [
            self.admissible(pod(f"waiting-{p}", 0, self.SIZE - p), ["middle", "high"][p % 2])
            for p in range(count)
        ]
        self.bench.create_all(scheduler.PODS, pods)
        while self.bench.metric("kerf_waiting_pods") < count:
            time.sleep(0.5)

    def end_pods(self, names: list[str]) -> None:
        for name in names:
            self.api.delete(f"{scheduler.PODS}/on-{name}?gracePeriodSeconds=0")
            if self.stop.wait(2):
                return

    def seconds_to_bind(self, name: str) -> float:
        """For a new pod of the lowest priority, which fits on every node. At most a minute."""
        start = time.monotonic()
        self.api.create(scheduler.PODS, self.admissible(pod(name, 0, 10), "low"))
        while not self.api.get(f"{scheduler.PODS}/{name}")["spec"].get("nodeName"):
            if time.monotonic() - start > 60:
                break
            time.sleep(0.05)
        return time.monotonic() - start


def churn() -> None:
    n_waiting, names = 3000, [f"node-{n}" for n in range(int(os.environ.get("NODES", 50)))]
    row = {"cpu_milli": "64000", "memory_mib": "262144", "gpu": "1", "model": "A100"}
    with scheduler.cluster([row | {"sn": name} for name in names]) as bench:
        run = Churn(bench)
        run.fill(names)
        with bench.kerf():
            run.add_backlog(n_waiting)
            ender = threading.Thread(target=run.end_pods, args=(names,))
            start, tries = time.monotonic(), bench.metric("kerf_placement_failures_total")
            ender.start()
            waits: list[tuple[float, float]] = []
            while (at := time.monotonic() - start) < 60:
                time.sleep(1.3)
                waits.append((at, run.seconds_to_bind(f"small-{len(waits)}")))
            tries = bench.metric("kerf_placement_failures_total") - tries
            pace = tries / (time.monotonic() - start)
            run.stop.set()
            ender.join()
    print(f"{n_waiting} waiting on {len(names)} nodes, where a pod ends every 2 s:")
    for title, some in (
        ("in the first 20 s of that", [wait for at, wait in waits if at < 20]),
        ("later", [wait for at, wait in waits if at >= 20] or [waits[-1][1]]),
    ):
        print(
            f"  {title}, a new pod that fits is bound in {statistics.median(some):.2f} s,"
            f" at most {max(some):.2f} (target: within 2, {verdict(max(some) <= 2)})"
        )
    print("  each, by when it was made:", ", ".join(f"{at:.0f}: {wait:.1f}" for at, wait in waits))
    print(f"  kube-scheduler tries {pace:.0f} waiting pods a second")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (loop, preempt, sizes, churn)}
    for name in sys.argv[1:] or parts:
        parts[name]()
        sys.stdout.flush()
