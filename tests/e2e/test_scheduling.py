"""Placement: bursts, freed room, failed binds and policies."""

import json
import random
import time
from collections import Counter

import pytest

from e2e.api import ApiError, wait_for
from e2e.pods import booking, container, has_ended, name_of, node_of, pod, varied

POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"


def cards_text(node, *cards):
    """A node's card annotation, from (type, MiB, NUMA node) triples."""
    common = {"count": 10, "devcore": 100, "mode": "hami-core", "health": True}
    return json.dumps(
        [
            {"id": f"GPU-{node}-{i}", "index": i, "type": kind, "devmem": mib, "numa": numa}
            | common
            for i, (kind, mib, numa) in enumerate(cards)
        ]
    )


def writes_to_pods(cluster, ns):
    """Counts what kerf's accounts wrote, by (pod, verb, subresource, status code)."""
    return Counter(
        (target["name"], call["verb"], target.get("subresource"), call["responseStatus"]["code"])
        for call in cluster.audit(cluster.audit_start)
        if (target := call.get("objectRef", {})).get("resource") == "pods"
        and target.get("namespace") == ns.name
        and call["verb"] not in ("get", "list", "watch")
    )


def test_forty_pods_at_once_all_run_for_one_write_each(cluster, ns):
    sizes = random.Random(1).sample(range(1001, 9000), 40)
    pods = ns.run(
        *(
            pod(f"p{i}", container(gpu=1 + (i % 8 == 0), gpumem=mib, gpucores=5 * (i % 4)))
            for i, mib in enumerate(sizes)
        )
    )
    assert writes_to_pods(cluster, ns) == {(name_of(p), "create", "binding", 201): 1 for p in pods}
    for one in pods:
        cards = {card["id"] for card in cluster.cards(node_of(one))}
        assert {share.uuid for share in booking(one)["main"]} <= cards


def test_a_pod_deleted_before_it_starts_does_not_slow_a_burst(cluster, ns, make_node):
    """With no kubelet, the pod is sure not to have started."""
    make_node("eight", cards_text("eight", *[("NVIDIA T4", 15360, 0)] * 8))
    manifests = varied("p", 50, on="eight")
    start = time.monotonic()
    pods = [ns.create(manifest) for manifest in manifests[:3]]
    [third] = ns.wait_bound([pods.pop()])
    ns.delete(third)
    pods += ns.create_all(manifests[3:])
    ns.wait_bound(pods)
    assert time.monotonic() - start < 10
    assert {code for *_, code in writes_to_pods(cluster, ns)} == {201}


def test_a_card_is_reused_as_soon_as_its_pod_has_stopped_and_no_sooner(cluster, ns):
    card = cluster.card("node1", "T4")["id"]
    slow = container(then="trap 'sleep 30; exit' TERM; echo slow; sleep 3600 & wait $!", gpu=1)
    [x] = ns.run(pod("x", slow, card=card, terminationGracePeriodSeconds=60))
    ns.wait_log(x, "main", "slow\n")
    y = ns.create(pod("y", container(gpu=1), card=card))
    earliest = time.monotonic() + 30
    ns.delete(x)

    def stopped():
        was_bound, now = node_of(ns.latest(y)), cluster.watch.by_uid.get(x["metadata"]["uid"])
        over = not now or has_ended(now)
        assert over or not was_bound
        return over

    wait_for(stopped, "the first pod to stop")
    freed = time.monotonic()
    ns.wait_bound([y])
    assert earliest < freed < time.monotonic() < freed + 5
    ns.wait_granted([y])


@pytest.fixture
def binds_refused(cluster, ns, create_object):
    """The API server refuses to bind the pod `unlucky` to node1."""
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "resources": ["pods/binding"],
        "operations": ["CREATE"],
    }
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [
            {"expression": "request.name != 'unlucky' || object.target.name != 'node1'"}
        ],
    }
    metadata = {"name": ns.name}
    create_object(f"{POLICIES}ies", {"metadata": metadata, "spec": policy})
    use = {"policyName": ns.name, "validationActions": ["Deny"]}
    create_object(f"{POLICIES}ybindings", {"metadata": metadata, "spec": use})

    def in_force():
        binding = {"metadata": {"name": "unlucky"}, "target": {"name": "node1"}}
        with pytest.raises(ApiError) as refusal:
            cluster.api.create(f"{ns.path}/pods/unlucky/binding", binding)
        return "denied" in str(refusal.value)

    wait_for(in_force, "the policy to take effect")


def test_a_failed_bind_gives_its_room_back(cluster, ns, binds_refused):
    card = cluster.card("node1", "T4")["id"]
    ns.wait_event(ns.create(pod("unlucky", container(gpu=1), card=card)), "BindingFailed")
    rival = ns.create(pod("rival", container(gpu=1), card=card))
    ns.wait([rival], node_of, "the room to be given back", timeout=5)
    ns.wait_granted([rival])


def test_a_pod_retried_on_another_node_gets_a_card_of_that_node(cluster, ns, binds_refused):
    def cordon(node, state):
        cluster.api.patch(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": state}})

    try:
        cordon("node2", True)
        ns.wait_refused(ns.create(pod("probe", container(gpu=5, gpumem=1000))))
        unlucky = ns.create(pod("unlucky", container(gpu=1, gpumem=1000)))
        ns.wait_event(unlucky, "BindingFailed")
        cordon("node1", True)
        cordon("node2", False)
        [unlucky] = ns.wait_granted([unlucky])
    finally:
        cordon("node1", False)
        cordon("node2", False)
    assert node_of(unlucky) == "node2"
    assert booking(unlucky)["main"][0].uuid in {card["id"] for card in cluster.cards("node2")}


def test_a_refused_pod_is_told_what_is_wrong_with_each_card(ns, make_node):
    make_node("mixed", cards_text("mixed", ("NVIDIA A100", 40960, 0), ("NVIDIA T4", 15360, 0)))
    options = {"on": "mixed", "annotations": {"nvidia.com/use-gputype": "a100"}}
    ns.wait_bound([ns.create(pod("filler", container(gpu=1, gpumem=40960 - 7999), **options))])
    refused = ns.create(pod("refused", container(gpu=1, gpumem=8000), **options))
    assert "1/2 CardInsufficientMemory, 1/2 CardTypeMismatch" in ns.wait_refused(refused)
    assert ns.wait_event(refused, "FilteringFailed")


@pytest.mark.parametrize("policy, chosen", [("binpack", "n1"), ("spread", "n2")])
def test_the_node_policy_picks_the_fuller_or_the_emptier_node(ns, make_node, policy, chosen):
    for node in "n1", "n2":
        make_node(node, cards_text(node, *[("NVIDIA V100", 16384, 0)] * 2))
    used = [("n1", 20, 4096), ("n1", 20, 2048), ("n1", 10, 2048), ("n2", 10, 4096)]
    ns.wait_bound(
        ns.create_all(
            pod(f"used-{i}", container(gpu=1, gpucores=cores, gpumem=mib), on=node)
            for i, (node, cores, mib) in enumerate(used)
        )
    )
    annotations = {"nvidia.com/use-gputype": "V100", "hami.io/node-scheduler-policy": policy}
    new = ns.create(pod("new", container(gpu=1, gpumem=1000), annotations=annotations))
    assert node_of(*ns.wait_bound([new])) == chosen


def test_numa_bind_keeps_a_containers_cards_together(ns, make_node):
    make_node("numa", cards_text("numa", *[("NVIDIA T4", 15360, numa) for numa in (1, 0, 1)]))
    options = {"on": "numa", "annotations": {"nvidia.com/numa-bind": "true"}}
    [pair] = ns.wait_bound([ns.create(pod("pair", container(gpu=2, gpumem=1000), **options))])
    assert {share.uuid for share in booking(pair)["main"]} == {"GPU-numa-0", "GPU-numa-2"}
    three = ns.create(pod("three", container(gpu=3, gpumem=1000), **options))
    assert "NumaNotFit" in ns.wait_refused(three)
