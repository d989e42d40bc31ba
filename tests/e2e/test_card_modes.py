"""Cards of one node in different modes, on a cluster of its own: four A100s, and three H100s."""

import json
import os
import re

import pytest

from e2e.api import wait_for
from e2e.claims import MIG, booked, user, wants
from e2e.cluster import Cluster
from e2e.conftest import BINARY
from e2e.driver import hold_open
from e2e.pods import booking, container, name_of, phase, pod, statuses_of
from e2e.slices import ASKED, LOOP, RULES, STATUS, CutNode, assert_undisturbed, slice_pod
from e2e.troubles import wait_no_trouble, wait_trouble

pytestmark = pytest.mark.skipif(not os.environ.get("KERF_THOROUGH"), reason="set KERF_THOROUGH=1")


@pytest.fixture(scope="module")
def shared_cluster(can_run_clusters):
    values = {"control": {"replicas": 1}, "dra": {"enabled": True}}
    with Cluster(["a100-40gb:4", "h100-80gb:3"], BINARY, values) as cluster:
        cluster.broken = False
        yield cluster


def node_fixture(name):
    @pytest.fixture
    def fixture(cluster, ns):
        node = CutNode(cluster, name)
        node.cards = [card["id"] for card in cluster.cards(name)]
        yield node
        ns.empty()
        node.restore()
        wait_for(lambda: node.shared() == set(node.cards), "all cards to be shared again")

    return fixture


a100s, h100s = node_fixture("node1"), node_fixture("node2")


def modes_of(node):
    """Each card's mode by the simulator's word, which the Node must not contradict."""
    now = node.annotations()
    shared = {card["id"] for card in json.loads(now["hami.io/node-nvidia-register"])}
    assert not shared & {card["id"] for card in json.loads(now.get("kerf.io/slices", "[]"))}
    words = {"mig=0 exclusive=0": "shared", "mig=1 exclusive=0": "mig", "mig=0 exclusive=1": "mps"}
    return [words[re.search(r"mig=. exclusive=.", line)[0]] for line in node.sim("list")]


def wait_modes(node, *modes):
    wait_for(lambda: modes_of(node) == list(modes), f"the modes {modes}", period=0.05)


def looping(ns, *pods):
    pods = ns.create_all(pods)
    for one in pods:
        ns.wait_log(one, "main", "loop 1: ok")
    return [ns.latest(one) for one in pods]


def share_pod(name, node, **limits):
    return pod(name, container(then=LOOP, **limits), on=node.name)


def cards_of(one):
    return {share.uuid for share in booking(one)["main"]}


def remove(ns, *pods):
    for one in pods:
        ns.delete(one)
    for one in pods:
        ns.cluster.wait_gone(one)


def assert_all_undisturbed(ns, pods):
    for one in pods:
        assert_undisturbed(ns, one)
        assert [status["restartCount"] for status in statuses_of(ns.latest(one))] == [0]


def test_slices_shares_and_two_whole_cards_run_on_one_node_and_a_card_changes_role(
    cluster, ns, a100s, kerf
):
    node, (first, second, *rest) = a100s, a100s.cards
    node.annotate({RULES: "0=mig,1=auto"})
    wait_modes(node, "mig", "shared", "shared", "shared")
    shares = [share_pod(name, node, gpu=1, gpumem=10000) for name in ("share-a", "share-b")]
    for share in shares:
        share["metadata"]["annotations"]["nvidia.com/use-gpuuuid"] = second
    shares = looping(ns, *shares)
    others = looping(
        ns,
        slice_pod("large", "mig-3g.20gb"),
        slice_pod("small", "mig-1g.5gb"),
        share_pod("two-cards", node, gpu=2),
    )
    assert cards_of(others[2]) == set(rest)
    assert_all_undisturbed(ns, shares + others)
    held = {uuid for one in others[:2] for uuid in node.devices_of(ns, one)}
    assert len(held) == 2

    # For a waiting pod, once the card is idle.
    mps = ns.create(slice_pod("mps", "gpu-10gb", on=node.name))
    ns.wait_refused(mps)
    assert "cards in other modes than mps: 1 in use" in kerf(
        "why", f"{ns.name}/mps", status=None
    ).replace("\n", " ")
    remove(ns, *shares)
    ns.wait_log(mps, "main", "loop 1: ok")
    assert modes_of(node) == ["mig", "mps", "shared", "shared"]

    # By an administrator, with a reset of that card alone.
    node.annotate({RULES: "0-1=mig"})
    waits = "changing to mig: it is still in use"
    wait_for(lambda: waits in kerf("status", node.name), "status to say why")
    assert_undisturbed(ns, mps)
    remove(ns, mps)
    [whole] = looping(ns, slice_pod("whole", "mig-7g.40gb"))
    assert modes_of(node) == ["mig", "mig", "shared", "shared"]
    remove(ns, whole)

    # An A100 is never reset for a waiting pod.
    node.annotate({RULES: "0=mig,1=auto"})
    one_card = ns.create(share_pod("one-card", node, gpu=1))
    ns.wait_refused(one_card)
    wait_for(
        lambda: "1 would need a reset" in kerf("why", f"{ns.name}/one-card", status=None), "why"
    )
    node.annotate({RULES: "0=mig"})
    ns.wait_log(one_card, "main", "loop 1: ok")
    assert cards_of(ns.latest(one_card)) == {second}

    assert held <= set(node.hardware(first).values())
    assert_all_undisturbed(ns, others)


def test_an_urgent_pod_gets_a_whole_slice_from_a_small_one_on_each_card(
    cluster, ns, a100s, create_object
):
    node = a100s
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    create_object(classes, {"metadata": {"name": "urgent"}, "value": 1000})
    node.label("mig")
    node.wait_settled(node.cards)
    small = [
        slice_pod(f"small-{n}", "mig-1g.5gb", card=card, labels={"guarded": str(n != 2).lower()})
        for n, card in enumerate(node.cards)
    ]
    small = looping(ns, *small)
    budgets = f"/apis/policy/v1/namespaces/{ns.name}/poddisruptionbudgets"
    spec = {"minAvailable": 3, "selector": {"matchLabels": {"guarded": "true"}}}
    ns.api.create(budgets, {"metadata": {"name": "guarded"}, "spec": spec})
    wait_for(lambda: ns.api.get(f"{budgets}/guarded")["status"]["expectedPods"], "the budget")

    looping(ns, slice_pod("urgent", "mig-7g.40gb", priorityClassName="urgent"))
    assert {name_of(one) for one in ns.pods()} == {"small-0", "small-1", "small-3", "urgent"}
    assert list(node.hardware(node.cards[2])) == [("7g.40gb", 0)]
    assert_all_undisturbed(ns, small[:2] + small[3:])


def test_idle_hoppers_change_for_slices_claims_and_whole_cards(cluster, ns, claims, h100s):
    node = h100s
    node.label("hybrid")
    [share] = looping(ns, share_pod("share", node, gpu=1, gpumem=1000))
    [stays] = cards_of(share)
    slices = looping(
        ns, slice_pod("mig", "mig-3g.40gb"), slice_pod("mps", "gpu-10gb", on=node.name)
    )
    assert sorted(modes_of(node)) == ["mig", "mps", "shared"]

    two = ns.create(share_pod("two-cards", node, gpu=2))
    ns.wait_refused(two)
    remove(ns, *slices)
    ns.wait_log(two, "main", "loop 1: ok")
    assert modes_of(node) == ["shared"] * 3 and stays not in cards_of(ns.latest(two))

    claim = claims.create(
        "slice", wants(MIG, "device.attributes['gpu.nvidia.com'].profile == '7g.80gb'")
    )
    claimant = ns.create(user("claimant", claim, main=container(then=LOOP), on=node.name))
    remove(ns, two)
    ns.wait_log(claimant, "main", "loop 1: ok")
    assert sorted(modes_of(node)) == ["mig", "shared", "shared"]
    assert "-7g.80gb-" in booked(claims.latest(claim))[0]["id"]

    # The card that a claim has stays as it is, so only one is left for the next two pods.
    last = ns.create_all([slice_pod(name, "gpu-70gb", on=node.name) for name in ("a", "b")])
    wait_for(lambda: "Running" in {phase(ns.latest(one)) for one in last}, "one of them")
    assert sorted(modes_of(node)) == ["mig", "mps", "shared"]
    assert_all_undisturbed(ns, [share, claimant])


def test_a_change_outlasts_a_kill_of_control_and_of_the_agent(cluster, ns, h100s):
    node = h100s
    node.annotate({RULES: "1-2=auto"})
    [share] = looping(ns, pod("share", container(then=LOOP, gpu=1), card=node.cards[0]))

    def kill_both(has_come_so_far):
        control = cluster.signaller(cluster.leader(), "control")
        agent = cluster.signaller(cluster.agent(node.name), "agent")
        wait_for(lambda: ASKED in node.annotations(), "a change to be asked for", period=0.01)
        control(9)
        wait_for(has_come_so_far, "the agent to be half way", period=0.01)
        agent(9)

    waiting = ns.create(slice_pod("slice", "mig-7g.80gb"))
    kill_both(lambda: len(node.shared()) == 2)
    ns.wait_log(waiting, "main", "loop 1: ok")
    assert modes_of(node) == ["shared", "shared", "mig"]
    remove(ns, waiting)
    wait_for(lambda: ASKED not in node.annotations(), "the request to go")

    cluster.settle()
    waiting = ns.create(share_pod("two-cards", node, gpu=2))
    kill_both(lambda: not node.hardware(node.cards[2]))
    ns.wait_log(waiting, "main", "loop 1: ok")
    assert modes_of(node) == ["shared"] * 3
    assert_all_undisturbed(ns, [share])


def test_a_change_that_fails_is_called_off_and_a_slip_in_the_rules_changes_nothing(
    cluster, ns, h100s
):
    node, card = h100s, h100s.cards[0]
    holder = hold_open(ns, node.name, card, "--loop")
    assert f"card 0 {card}" in cluster.log(ns.latest(holder), "main")
    node.annotate({RULES: "0=auto"})
    wait_for(lambda: "1g.10gb" in node.annotations().get(STATUS, ""), "the card's profiles")
    node.annotate({ASKED: f"{card}=mig"})  # as if that process had started just afterwards
    [said] = wait_for(lambda: node.events("ModeChangeCalledOff"), "the event")
    assert f"card {card} does not change to mig mode: switching MIG mode on" in said
    wait_for(lambda: ASKED not in node.annotations() and card in node.shared(), "its return")
    assert json.loads(node.annotations()[STATUS])["cards"][0]["paused"]

    remove(ns, holder)
    node.annotate({RULES: "2=mig"})
    node.wait_settled(node.cards[2:])
    node.annotate({RULES: "2=mgi,1=mps"})
    assert '"2=mgi"' in wait_trouble(cluster, node.name, "UnknownPartitioning")["text"]
    looping(ns, slice_pod("slice", "mig-3g.40gb"))
    assert modes_of(node) == ["shared", "shared", "mig"]
    node.annotate({RULES: "2=mig"})
    wait_no_trouble(cluster, node.name, "UnknownPartitioning")
