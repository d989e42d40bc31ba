"""Whole-card pods that kerf did not place."""

import json
import os
import time

import pytest

from e2e.api import ApiError, wait_for
from e2e.pods import ALLOCATED, booking, container, name_of, node_of, phase, pod, statuses_of

thorough = pytest.mark.skipif(not os.environ.get("KERF_THOROUGH"), reason="needs KERF_THOROUGH")


def cards_of(ns, one):
    """The cards that the pod sees, which must be those of its booking."""
    seen = ns.report(one)[1]
    assert sorted(seen) == sorted((s.uuid, s.mib) for s in booking(ns.latest(one))["main"])
    return {uuid for uuid, _ in seen}


def test_whole_card_pods_get_the_free_cards_and_are_counted(cluster, ns, kerf):
    cards = {card["id"] for card in cluster.cards("node1")}
    t4 = cluster.card("node1", "T4")["id"]
    [share] = ns.wait_bound([ns.create(pod("share", container(gpu=1, gpumem=1000), card=t4))])
    pair = ns.bind(pod("pair", container(gpu=2)), "node1")
    direct = ns.create(pod("direct", container(gpu=1), nodeName="node1"))
    assert cards_of(ns, pair) | cards_of(ns, direct) == cards - {t4}

    [extra] = ns.wait_failed([ns.bind(pod("extra", container(gpu=1)), "node1")])
    assert "node1 has no free card for it" in extra["status"]["message"]
    with pytest.raises(ApiError, match="needs 1 of the cards of node1, and 0 are free"):
        ns.create(pod("another", container(gpu=1), nodeName="node1"))
    ns.wait_granted([share])
    [node] = json.loads(kerf("status", "node1", "-o", "json"))["nodes"]
    assert sorted(card["bookedCores"] for card in node["cards"]) == [0, 100, 100, 100]
    with pytest.raises(ApiError, match="written by kerf"):
        cluster.api.patch(ns.pod_path(direct), {"metadata": {"annotations": {ALLOCATED: None}}})
    with pytest.raises(ApiError, match="written by kerf"):
        cluster.api.patch(ns.pod_path(extra), {"metadata": {"annotations": {ALLOCATED: ";"}}})

    waiting = ns.create(pod("waiting", container(gpu=1), on="node1"))
    ns.wait_refused(waiting)
    ns.delete(direct)
    ns.wait_bound([waiting])


@thorough
def test_in_a_burst_from_two_schedulers_no_card_is_given_twice(cluster, ns):
    ours, theirs = [], []
    for i in range(6):
        ours.append(ns.create(pod(f"ours-{i}", container(gpu=1), on="node2")))
        theirs.append(ns.bind(pod(f"theirs-{i}", container(gpu=1)), "node2"))
    ns.wait_admitted(theirs)

    def running():
        pods = [one for one in ns.pods() if phase(one) == "Running"]
        return len(pods) >= 8 and pods

    given = [uuid for one in wait_for(running, "all cards to run") for uuid in cards_of(ns, one)]
    assert sorted(given) == sorted(card["id"] for card in cluster.cards("node2"))
    assert not [name_of(one) for one in ours if phase(ns.latest(one)) == "Failed"]


@thorough
@pytest.mark.chart(control={"replicas": 0})
def test_with_no_control_the_pod_fails_and_says_so(ns):
    skips_webhook = {"hami.io/webhook": "ignore"}
    late = ns.create(pod("late", container(gpu=1), nodeName="node1", labels=skips_webhook))
    [late] = ns.wait_failed([late])
    assert "control has not booked cards for it in time" in late["status"]["message"]


@thorough
def test_the_booking_outlasts_the_agent_kubelet_and_control(cluster, ns):
    with cluster.kubelet_down("node1"):
        first = ns.bind(pod("first", container(gpu=3)), "node1")
    held = cards_of(ns, first)
    cluster.replace_agent("node1")
    cluster.restart_kubelet("node1")
    cluster.settle()
    # The agent keeps kubelet's call open until control is back.
    second = ns.create(pod("second", container(gpu=1), schedulerName="by-hand"))
    with cluster.paused(cluster.leader(), "control"):
        binding = {"metadata": {"name": "second"}, "target": {"name": "node1"}}
        cluster.api.create(f"{ns.pod_path(second)}/binding", binding)
        time.sleep(3)
        assert node_of(ns.latest(second)) and "startTime" not in ns.latest(second)["status"]
    assert len(held | cards_of(ns, second)) == 4
    leader = cluster.leader()
    cluster.api.delete(f"/api/v1/namespaces/kerf/pods/{name_of(leader)}")
    cluster.wait_gone(leader)
    cluster.settle()
    ns.wait_refused(ns.create(pod("share", container(gpu=1, gpumem=1000), on="node1")))
    assert [status["restartCount"] for status in statuses_of(ns.latest(first))] == [0]
