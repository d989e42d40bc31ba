"""A sick card is withdrawn alone, and comes back by itself."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from e2e.api import wait_for
from e2e.pods import booking, container, pod

NODE = "node1"


@pytest.fixture
def sick(cluster):
    """The card that the test harms. It is healed afterwards."""
    card = cluster.cards(NODE)[1]
    yield card
    simulate(cluster, "heal", card)


def simulate(cluster, verb, card, *args):
    cluster.on_node(NODE, "kerf-sim", verb, card["index"], *args)


@contextmanager
def repeated(action):
    """Does it now, and every two seconds until the block ends."""
    done = threading.Event()

    def repeat():
        while not done.wait(2):
            action()

    action()
    with ThreadPoolExecutor() as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        repeating.result()


def events(cluster, card, reason):
    messages = cluster.events({"metadata": {"name": NODE}}, reason)
    return sum(card["id"] in message for message in messages)


def wait_withdrawn(cluster, sick):
    def healthy():
        return [card["id"] for card in cluster.cards(NODE) if card.get("health")]

    wait_for(lambda: len(healthy()) == 3 and sick["id"] not in healthy(), "one card to go")
    wait_for(lambda: cluster.allocatable(NODE) == 30, "kubelet to offer three cards")


def check_the_others_work(ns, sick):
    [three] = ns.run(pod("three", container(gpu=3, gpumem=1000), on=NODE))
    assert sick["id"] not in {share.uuid for share in booking(three)["main"]}


@pytest.mark.parametrize("fault", [["hang"], ["lose"], ["xid", 79]], ids=lambda fault: fault[0])
def test_a_sick_card_is_withdrawn_and_returns_with_no_restart(cluster, ns, sick, fault):
    agent = cluster.agent(NODE)
    first_run = cluster.container_id(agent, "agent")
    before = {reason: events(cluster, sick, reason) for reason in ("CardUnhealthy", "CardHealthy")}
    # Xids keep coming, or on a slow machine the card would recover in the middle of these checks.
    with repeated(lambda: simulate(cluster, fault[0], sick, *fault[1:])):
        wait_withdrawn(cluster, sick)
        waiting = ns.create(pod("waiting", container(gpu=1, gpumem=1000), card=sick["id"]))
        assert "CardNotHealth" in ns.wait_refused(waiting)
        check_the_others_work(ns, sick)
    if fault[0] != "xid":
        simulate(cluster, "heal", sick)
    ns.wait_granted([waiting])
    assert cluster.container_id(agent, "agent") == first_run
    for reason, count in before.items():
        assert events(cluster, sick, reason) == count + 1


def test_a_card_that_hangs_at_start_does_not_stop_the_agent(cluster, ns, sick):
    simulate(cluster, "hang", sick)
    old = cluster.agent(NODE)
    cluster.api.delete(f"/api/v1/namespaces/kerf/pods/{old['metadata']['name']}")
    cluster.wait_gone(old)
    wait_for(cluster.rolled_out, "a new agent")
    wait_withdrawn(cluster, sick)
    check_the_others_work(ns, sick)
    simulate(cluster, "heal", sick)
    ns.run(pod("healed", container(gpu=1, gpumem=1000), card=sick["id"]))
