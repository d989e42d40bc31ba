"""Claims from their creation to a running container, on a real kubelet."""

import pytest

from e2e.api import wait_for
from e2e.claims import GPU, MIG, OF_CARD, booked, user, wants
from e2e.pods import container, node_of, pod
from e2e.slices import CutNode

PROBE = "gpu-probe --alloc 6100 --alloc 5900 --hold & wait"


def test_a_claim_and_a_share_are_held_to_their_limits_on_one_t4(cluster, ns, claims, create_object):
    t4 = cluster.card("node1", "T4")["id"]
    six = claims.template(
        "six", wants(where=f"{OF_CARD}.productName == 'Tesla T4'", memory="6000Mi")
    )
    by_claim = ns.create(user("by-claim", six, main=container(then=PROBE)))
    by_limits = ns.create(pod("by-limits", container(gpu=1, gpumem=6000, then=PROBE), card=t4))
    for one in by_claim, by_limits:
        assert "6100 MiB: CUDA_ERROR_OUT_OF_MEMORY" in ns.wait_log(one, "main", "5900 MiB: ok")
        assert ns.report(one)[1] == [(t4, 6000)]
    third = ns.create(user("third", six))
    assert "wants 1 card with 6000 MiB" in ns.wait_event(third, "FilteringFailed")

    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    create_object(classes, {"metadata": {"name": "urgent-t4"}, "value": 1000})
    whole = claims.template("whole", wants(where=f"{OF_CARD}.uuid == '{t4}'"))
    urgent = ns.create(user("urgent", whole, priorityClassName="urgent-t4"))
    assert ns.report(urgent)[1] == [(t4, cluster.card("node1", "T4")["devmem"])]
    assert all(cluster.events(one, "Preempted") for one in (by_claim, by_limits))
    assert not node_of(ns.latest(third))


@pytest.fixture
def cut(cluster, ns):
    node = CutNode(cluster, "node1")
    cards = [card["id"] for card in cluster.cards("node1")]
    node.label("mig")
    node.wait_settled(cards[2:])
    yield node
    ns.empty()
    node.restore()
    wait_for(lambda: len(node.shared()) == len(cards), "all cards to be shared again")


def test_a_card_is_recut_for_a_claim(ns, claims, cut):
    def profile(name):
        return wants(MIG, f"{OF_CARD}.profile == '{name}'")

    together = [{"matchAttribute": f"{GPU}/parentUUID"}]
    pair = claims.template("pair", profile("3g.20gb"), profile("2g.10gb"), constraints=together)
    one = ns.create(user("p", pair))
    ns.wait_log(one, "main", "reported\n")
    [card] = {device["id"][: len("GPU-") + 36] for device in booked(claims.of(one))}
    assert {"3g.20gb", "2g.10gb"} <= {name for name, _ in cut.hardware(card)}
    assert len([name for name in ns.device_nodes(one) if name.startswith("nvidia-cap")]) == 4
