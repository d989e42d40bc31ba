#!/usr/bin/python3
"""Gangs and budgets on a real control plane with 1,213 nodes. `teams.py PART...` runs only these.

gang       how soon a gang of 256 is bound
take_back  how soon a team has its guarantee back on a full cluster, for one pod and for a gang
pace       binds a second with 200 teams and with none. ROUNDS says how often each runs
"""

import json
import os
import random
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import scheduler
from loop_timer import Hold, timing_the_loop
from scheduler import Bench, wait_for
from targets import verdict

Object = dict[str, Any]

GANG = 256
ROUNDS = int(os.environ.get("ROUNDS", 2))
TEAMS = [f"team-{n}" for n in range(200)]
QUOTAS, GROUPS = "nos.nebuly.com/v1alpha1", "scheduling.x-k8s.io/v1alpha1"
WHOLE = 1000  # thousandths of a card

# As many as Alibaba's trace has, and like most of its nodes they have 2 or 8 cards.
NODES = [
    {"sn": f"node-{n}", "cpu_milli": "96000", "memory_mib": "393216", "gpu": "28"[n % 2]}
    | {"model": "A100"}
    for n in range(1213)
]
CARDS = [(node["sn"], card) for node in NODES for card in range(int(node["gpu"]))]


def pod(team: str, name: str, milli: int = WHOLE) -> Object:
    row = {"name": name, "cpu_milli": "1000", "memory_mib": "4096"}
    made = scheduler.pod_object(row | {"num_gpu": "1", "gpu_milli": str(milli)}, "kerf-scheduler")
    made["metadata"]["namespace"] = team
    return made | {"apiVersion": "v1", "kind": "Pod"}


def running_pod(number: int) -> Object:
    """It has the card of that number to itself. The teams take turns."""
    node, card = CARDS[number]
    made = pod(TEAMS[number % len(TEAMS)], f"running-{number}")
    booking = f"GPU-{node}-{card},NVIDIA,{WHOLE * scheduler.MIB_PER_MILLI},0:;"
    made["metadata"]["annotations"] = {"hami.io/vgpu-devices-allocated": booking}
    made["spec"]["nodeName"] = node
    return made


def quota(team: str, cards: int) -> Object:
    spec = {"min": {"nvidia.com/gpu": cards}, "max": {"nvidia.com/gpu": len(CARDS)}}
    metadata = {"name": team, "namespace": team}
    return {"apiVersion": QUOTAS, "kind": "ElasticQuota", "metadata": metadata, "spec": spec}


def in_parallel(action: Callable[[Any], object], items: Iterable[Any]) -> float:
    """Returns the time at which the last was done."""
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(action, items))
    return time.monotonic()


def create(bench: Bench, thing: Object) -> None:
    root = "/api/v1" if thing["apiVersion"] == "v1" else f"/apis/{thing['apiVersion']}"
    namespace = thing["metadata"]["namespace"]
    bench.api.create(f"{root}/namespaces/{namespace}/{thing['kind'].lower()}s", thing)


def create_all(bench: Bench, things: Iterable[Object]) -> float:
    return in_parallel(partial(create, bench), things)


def new_gang(bench: Bench, team: str, name: str) -> list[Object]:
    """Creates the PodGroup, and returns the pods that are to be its members."""
    group = {"metadata": {"name": name, "namespace": team}, "spec": {"minMember": GANG}}
    create(bench, group | {"apiVersion": GROUPS, "kind": "PodGroup"})
    members = [pod(team, f"{name}-{n}") for n in range(GANG)]
    for member in members:
        member["metadata"]["labels"] = {"scheduling.x-k8s.io/pod-group": name}
    return members


@contextmanager
def cluster(namespaces: list[str]) -> Iterator[Bench]:
    """With the chart's CRDs for quotas and PodGroups."""
    with scheduler.cluster(NODES) as bench:
        for text in re.findall(r"(?:quotas|podgroups)\S*: \|\n(.*)", scheduler.rendered_chart()):
            path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            bench.api.create(path, json.loads(text))
        bench.create_all("/api/v1/namespaces", [{"metadata": {"name": n}} for n in namespaces])
        for path in (
            f"/apis/{QUOTAS}/elasticquotas",
            f"/apis/{GROUPS}/podgroups",
            *(f"/api/v1/namespaces/{name}/serviceaccounts/default" for name in namespaces),
        ):
            wait_for(partial(bench.api.accepts, "GET", path), path)
        yield bench


@contextmanager
def timed_kerf(bench: Bench, title: str) -> Iterator[None]:
    """Runs kerf from when its kube-scheduler has bound a pod, and then reports on its loop."""
    bench.note_binds()
    with bench.kerf() as (control, _):
        first = scheduler.pod_object(
            {"name": "first", "cpu_milli": "1", "memory_mib": "1", "num_gpu": "0"}, "kerf-scheduler"
        )
        bench.api.create(scheduler.PODS, first)
        last_bind(bench, 1)
        print(title)
        with timing_the_loop(bench.api.network(), scheduler.METRICS, control) as hold:
            yield
    print_hold(hold)


def print_hold(hold: Hold) -> None:
    print(
        f"  the loop is held for at most {1000 * hold.longest:.0f} ms"
        f" (target: under 100, {verdict(hold.longest < 0.1)}),"
        f" and by control's own work for at most {1000 * hold.busiest:.0f} ms"
    )


def last_bind(bench: Bench, count: int) -> float:
    """Waits for that many binds since the last call, and returns the time of the last."""
    wait_for(lambda: len(bench.binds) >= count, f"{count} binds", progress=lambda: len(bench.binds))
    last = bench.binds[count - 1]
    del bench.binds[:count]
    return last


def expect_no_bind(bench: Bench, seconds: float, why: str) -> None:
    time.sleep(seconds)
    if bench.binds:
        sys.exit(f"teams.py: {len(bench.binds)} pods were bound {why}")


def gang() -> None:
    def report(case: str, created: float) -> None:
        seconds = last_bind(bench, GANG) - created
        print(
            f"  {case}: bound {seconds:.2f} s after its last pod was made"
            f" (target: within 5, {verdict(seconds <= 5)})"
        )

    title = f"A gang of {GANG} on {len(NODES)} nodes:"
    with cluster(TEAMS[:1]) as bench, timed_kerf(bench, title):
        report("made in a burst", create_all(bench, new_gang(bench, TEAMS[0], "burst")))
        *others, last = new_gang(bench, TEAMS[0], "late")
        create_all(bench, others)
        expect_no_bind(bench, 15, "before their gang was complete")
        report("with one pod 15 s late", create_all(bench, [last]))


def seconds_to_take_back(bench: Bench, pods: list[Object], grace: float) -> float:
    """From the end of the last victim, which like the others takes `grace` seconds to stop."""
    before = set(bench.leaving)
    create_all(bench, pods)
    wait_for(
        lambda: len(bench.leaving) >= len(before) + len(pods),
        "a victim for each pod",
        progress=lambda: len(bench.leaving),
    )
    expect_no_bind(bench, grace, "before their victims had gone")
    victims = bench.leaving.copy() - before
    ended = in_parallel(lambda path: bench.api.delete(f"{path}?gracePeriodSeconds=0"), victims)
    seconds = last_bind(bench, len(pods)) - ended
    if (evicted := len(bench.leaving) - len(before)) != len(pods):
        sys.exit(f"teams.py: {evicted} pods were evicted for {len(pods)} of the same size")
    return max(seconds, 0)


def take_back() -> None:
    graces = [0, 0.5, 1, 3, 12]  # the longer a pod has waited, the longer kube-scheduler's backoff
    with cluster([*TEAMS, "owner"]) as bench:
        create_all(bench, [quota("owner", GANG + len(graces)), *(quota(t, 20) for t in TEAMS)])
        create_all(bench, map(running_pod, range(len(CARDS))))
        title = f"{len(TEAMS)} teams have a pod on each of {len(CARDS)} cards, and all borrow:"
        with timed_kerf(bench, title):
            waits = [
                seconds_to_take_back(bench, [pod("owner", f"lone-{n}")], grace)
                for n, grace in enumerate(graces)
            ]
            print(
                f"  a pod within its guarantee is bound {statistics.median(waits):.2f} s after its"
                f" victim's end, at most {max(waits):.2f}"
                f" (target: within 2, {verdict(max(waits) <= 2)})"
            )
            seconds = seconds_to_take_back(bench, new_gang(bench, "owner", "train"), 3)
            print(f"  a gang of {GANG} is bound {seconds:.2f} s after its last victim's end")


def pace_of(has_quotas: bool) -> tuple[float, Hold]:
    """Binds a second, and the loop's longest hold. Only the quotas differ between two runs."""
    dice = random.Random(1)
    pods = [
        pod(TEAMS[n % len(TEAMS)], f"pod-{n}", 50 * dice.randint(1, 16))
        for n in range(scheduler.PENDING)
    ]
    with cluster(TEAMS) as bench:
        if has_quotas:  # which each team passes about halfway, to borrow from then on
            create_all(bench, (quota(team, 2) for team in TEAMS))
        create_all(bench, pods)
        with (
            bench.kerf() as (control, _),
            timing_the_loop(bench.api.network(), scheduler.METRICS, control) as hold,
        ):
            rate = bench.rate()
            path = f"/apis/{QUOTAS}/elasticquotas"
            wait_for(lambda: all("status" in one for one in bench.api.items(path)), "their status")
    return rate, hold


def pace() -> None:
    # In turns, so that other load on the machine falls on both alike.
    runs = [pace_of(has_quotas) for _ in range(ROUNDS) for has_quotas in (False, True)]
    without, within = ([rate for rate, _ in runs[side::2]] for side in (0, 1))
    print(f"{scheduler.PENDING} pending pods in {len(TEAMS)} namespaces, binds a second:")
    for title, rates in ("with no quota", without), ("with a quota in each", within):
        each = ", ".join(f"{rate:.0f}" for rate in rates)
        print(f"  {title}: {statistics.median(rates):.0f}, the median of {each}")
    ratio = statistics.median(within) / statistics.median(without)
    print(f"  ratio {ratio:.2f} (target: at least 0.9, {verdict(ratio >= 0.9)})")
    holds = [hold for _, hold in runs[1::2]]
    print_hold(Hold(max(hold.longest for hold in holds), max(hold.busiest for hold in holds)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (gang, take_back, pace)}
    for name in sys.argv[1:] or parts:
        parts[name]()
        sys.stdout.flush()
