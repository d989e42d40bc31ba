"""Preemption: who is evicted for a pod of higher priority, and who is not."""

import time

import pytest

from e2e.api import wait_for
from e2e.pods import container, name_of, node_of, pod

SLOW = "trap 'sleep 4; exit' TERM; echo slow; sleep 3600 & wait $!"


@pytest.fixture
def urgent(cluster, create_object):
    """Makes a pod of high priority for the 16 GB card."""
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    create_object(classes, {"metadata": {"name": "urgent"}, "value": 1000})
    patient = {"metadata": {"name": "patient"}, "value": 1000, "preemptionPolicy": "Never"}
    create_object(classes, patient)

    def make(mib, kind="urgent", **spec):
        card = cluster.card("node1", "T4")["id"]
        return pod(kind, container(gpu=1, gpumem=mib), card=card, priorityClassName=kind, **spec)

    return make


@pytest.fixture
def tenants(cluster, ns):
    """Two pods of low priority that fill that card, and take some seconds to stop."""
    card = cluster.card("node1", "T4")
    share = container(then=SLOW, gpu=1, gpumem=card["devmem"] // 2)
    options = {"card": card["id"], "terminationGracePeriodSeconds": 10}
    pods = ns.run(*(pod(name, share, labels={"app": name}, **options) for name in "ab"))
    return ns.wait(pods, lambda p: "slow\n" in cluster.log(p, "main"), "the traps to be set")


def staying(ns):
    return {name_of(p) for p in ns.pods() if "deletionTimestamp" not in p["metadata"]}


def protect(ns, app):
    budgets = f"/apis/policy/v1/namespaces/{ns.name}/poddisruptionbudgets"
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}
    ns.api.create(budgets, {"metadata": {"name": app}, "spec": spec})
    wait_for(lambda: ns.api.get(f"{budgets}/{app}")["status"]["expectedPods"], "the budget")


def test_exactly_one_pod_makes_way_and_the_room_is_held(ns, urgent, tenants):
    high = ns.create(urgent(4000))
    ns.wait([high], lambda p: p["status"].get("nominatedNodeName") == "node1", "a nomination")
    [victim] = wait_for(lambda: [p for p in tenants if name_of(p) not in staying(ns)], "a victim")
    assert "priority 1000" in ns.wait_event(victim, "Preempted")
    rival = ns.create(
        pod("rival", victim["spec"]["containers"][0], annotations=high["metadata"]["annotations"])
    )
    ns.wait_granted([high])
    assert not node_of(ns.latest(rival))
    assert staying(ns) == {"a", "b", "urgent", "rival"} - {name_of(victim)}


def test_nobody_is_evicted_in_vain_or_for_a_pod_that_never_preempts(ns, urgent, tenants):
    for manifest in urgent(20000), urgent(4000, "patient"):
        assert "MiB" in ns.wait_event(ns.create(manifest), "FilteringFailed")
    time.sleep(1)
    assert staying(ns) == {"a", "b", "urgent", "patient"}


def test_a_disruption_budget_holds(ns, urgent, tenants):
    protect(ns, "a")
    too_large = ns.create(urgent(12000))
    ns.wait_event(too_large, "FilteringFailed")
    assert staying(ns) == {"a", "b", "urgent"}
    ns.delete(too_large)
    ns.cluster.wait_gone(too_large)
    ns.run(urgent(4000))
    assert staying(ns) == {"a", "urgent"}


@pytest.mark.parametrize("mib, left", [(4000, 1), (20000, 3)])
def test_the_schedulers_own_preemption_counts_shares(cluster, ns, urgent, tenants, mib, left):
    """The node is short of processors too, so kube-scheduler picks victims and asks kerf."""
    processors = int(cluster.api.get("/api/v1/nodes/node1")["status"]["allocatable"]["cpu"])
    busy = container()
    busy["resources"]["requests"] = {"cpu": f"{600 * processors}m"}
    ns.run(pod("busy", busy, on="node1"))
    manifest = urgent(mib, on="node1")
    manifest["spec"]["containers"][0]["resources"]["requests"] = busy["resources"]["requests"]
    high = ns.create(manifest)
    ns.wait_refused(high)
    if left == 1:
        ns.wait_granted([high])
    else:
        time.sleep(1)
    assert len(staying(ns) - {"urgent"}) == left
