"""What steers placement from outside: quotas, cordons and a pod's own preferences."""

import json
import signal
import time
from collections import Counter

import pytest

from e2e.api import ApiError, wait_for
from e2e.pods import booking, container, node_of, pod

HOSTNAME = "kubernetes.io/hostname"


def set_quota(ns, mib):
    body = {"metadata": {"name": "gpu"}, "spec": {"hard": {"limits.nvidia.com/gpumem": mib}}}
    if not ns.api.accepts("POST", f"{ns.path}/resourcequotas", body):
        ns.api.patch(f"{ns.path}/resourcequotas/gpu", body)
    wait_for(lambda: not ns.admits(pod("x", container(gpu=1, gpumem=mib + 1))), "the quota")
    wait_for(lambda: ns.admits(pod("x", container(gpu=1, gpumem=1))), "the quota's status")


def test_a_quota_counts_cards_times_amount_over_all_containers(ns):
    set_quota(ns, 2000)
    two_containers = [container(name, gpu=1, gpumem=1024) for name in "ab"]
    for containers in [container(gpu=2, gpumem=1024)], two_containers:
        with pytest.raises(ApiError, match="exceeding resource quota: the pod needs 2048 .* 2000"):
            ns.create(pod("p", *containers))
    ns.run(pod("p", container(gpu=2, gpumem=1000)))
    assert not ns.admits(pod("q", container(gpu=1, gpumem=1)))


def test_a_percentage_waits_until_the_quota_has_room_for_it(ns):
    set_quota(ns, 2000)
    waiting = ns.create(pod("p", container(gpu=1, gpumem_percentage=50), on="node1"))
    assert "ResourceQuotaNotFit" in ns.wait_refused(waiting)
    set_quota(ns, 99000)
    start = time.monotonic()
    ns.wait_bound([waiting])
    assert time.monotonic() - start < 5


def test_a_cordoned_card_takes_nothing_until_it_is_uncordoned(cluster, ns):
    card = cluster.card("node1", "T4")["id"]

    def cordon(cards):
        annotations = {"hami.io/device-cordon": cards}
        cluster.api.patch("/api/v1/nodes/node1", {"metadata": {"annotations": annotations}})

    cordon(f"GPU-other, {card}")
    try:
        waiting = ns.create(pod("p", container(gpu=1, gpumem=1000), card=card))
        assert "1/4 CardCordoned" in ns.wait_refused(waiting)
    finally:
        cordon(None)
    ns.wait_granted([waiting])


def test_the_event_says_what_is_wanted_and_what_there_is(ns):
    waiting = ns.create(pod("p", container(gpu=5, gpumem=1000), on="node1"))
    message = ns.wait_event(waiting, "FilteringFailed")
    assert "wants 5 cards" in message and "no node has more than 4" in message


@pytest.fixture
def zones(make_node):
    """Three nodes of one card each, and the spec that keeps a pod on them."""
    names = [f"zone-{letter}" for letter in "abc"]
    for name in names:
        card = {"id": f"GPU-{name}", "count": 10, "devmem": 9000, "devcore": 100, "type": "Zoned"}
        make_node(name, json.dumps([card | {"health": True}]))
    return names, {"annotations": {"nvidia.com/use-gputype": "zoned"}}


def test_preferred_affinity_counts_until_that_node_is_full(ns, zones):
    names, options = zones
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [names[1]]}]}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]
    }
    share = container(gpu=1, gpumem=3000)
    ns.wait_bound([ns.create(pod("first", share, on=names[0], **options))])
    options |= {"affinity": {"nodeAffinity": preferred}}
    pods = ns.wait_bound(ns.create_all([pod(f"p{i}", share, **options) for i in range(4)]))
    assert Counter(map(node_of, pods))[names[1]] == 3
    assert all(booking(p)["main"][0].uuid == f"GPU-{node_of(p)}" for p in pods)
    assert not any(ns.cluster.events(p, "FailedScheduling") for p in pods)


def test_a_soft_topology_spread_counts(ns, zones):
    names, options = zones
    spread = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}
    spread |= {"labelSelector": {"matchLabels": {"app": "x"}}}
    options |= {"labels": {"app": "x"}, "topologySpreadConstraints": [spread]}
    manifests = [pod(f"p{i}", container(gpu=1, gpumem=1000), **options) for i in range(6)]
    pods = ns.wait_bound(ns.create_all(manifests))
    assert Counter(map(node_of, pods)) == dict.fromkeys(names, 2)


def test_a_pod_without_cards_can_name_kerfs_scheduler(ns):
    [plain] = ns.run(pod("p", container(), on="node2", schedulerName="kerf-scheduler"))
    assert node_of(plain) == "node2" and not booking(plain)


def test_a_waiting_pod_is_woken_though_other_nodes_were_refused_for_other_reasons(cluster, ns):
    """Room that only kerf sees: the end of an init container changes no node and removes no pod."""
    card = cluster.card("node1", "T4")["id"]
    large = container("init", gpu=1, gpumem=12000)
    first = ns.create(pod("first", container(gpu=1, gpumem=1000), init=[large], card=card))
    ns.check_grant(first, "init")
    waiting = ns.create(pod("waiting", container(gpu=1, gpumem=12000), card=card, on="node1"))
    ns.wait_refused(waiting)
    cluster.kill(first, "init", signal.SIGTERM)
    ns.wait_granted([first])
    start = time.monotonic()
    ns.wait_bound([waiting])
    assert time.monotonic() - start < 5
