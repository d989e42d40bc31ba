"""Team budgets, on nodes with no kubelet: a victim there stays until the test removes it."""

import itertools
import json
import os
import re
import time
from pathlib import Path

import pytest
import yaml

from e2e.api import wait_for
from e2e.pods import container, name_of, node_of, pod
from e2e.slices import APPLIED, PLAN, SLICES, SPEC, CutNode, slice_pod

GB, CARDS = "nos.nebuly.com/gpu-memory", "nvidia.com/gpu"
CAPACITY = "nos.nebuly.com/capacity"
KOORDINATOR = "quota.scheduling.koordinator.sh/"
NOS, PLUGINS, OF_KOORDINATOR = "nos.nebuly.com", "scheduling.x-k8s.io", "scheduling.sigs.k8s.io"
QUIET_SECONDS = 60 if os.environ.get("KERF_THOROUGH") == "1" else 2
NODE = "far"

pytestmark = pytest.mark.chart(
    settings={
        "nvidia": {"compositeQuotaNamespaces": ["kerf", "namespace-x"], "takeBackAfterSeconds": 4}
    }
)
numbers = itertools.count()


def collection(group, namespace, kind="ElasticQuota"):
    return f"/apis/{group}/v1alpha1/namespaces/{namespace}/{kind.lower()}s"


class Team:
    """A namespace. Its pods are named in the order of their making, which breaks ties of age."""

    def __init__(self, ns):
        self.ns, self.name = ns, ns.name

    def submit(self, gigabytes=None, cpu=None, limits=(), on=NODE, **options):
        main = container(**dict(limits) or {"gpu": 1})
        if gigabytes:
            main["resources"]["limits"]["nvidia.com/gpumem"] = gigabytes * 1024
        if cpu:
            main["resources"]["requests"] = {"cpu": cpu}
        return self.ns.create(pod(f"p{next(numbers)}", main, on=on, **options))

    def run(self, count, *args, **options):
        return self.ns.wait_bound([self.submit(*args, **options) for _ in range(count)])

    def leaving(self):
        return {name_of(p) for p in self.ns.pods() if "deletionTimestamp" in p["metadata"]}

    def loses(self, victims):
        """Waits until just these have been told to go, and ends them."""
        wait_for(lambda: len(self.leaving()) >= len(victims), "the evictions", 30)
        assert self.leaving() == set(map(name_of, victims))
        for victim in victims:
            self.ns.delete(victim, force=True)
            self.ns.cluster.wait_gone(victim)

    def waits(self, one):
        return self.ns.wait_event(one, "FilteringFailed")

    def wait_labels(self, pods, wanted):
        def labels():
            return [self.ns.latest(p)["metadata"].get("labels", {}).get(CAPACITY) for p in pods]

        wait_for(lambda: labels() == wanted, f"the labels {wanted}", 30)


@pytest.fixture
def team(make_namespace):
    return lambda name=None: Team(make_namespace(name))


@pytest.fixture
def cards(make_node):
    def make(count, name=NODE):
        card = {"count": 10, "devmem": 40960, "devcore": 100, "type": "A100", "health": True}
        make_node(name, json.dumps([card | {"id": f"GPU-{name}-{n}"} for n in range(count)]))

    return make


@pytest.fixture
def quota(cluster, create_object):
    """Creates a quota, and unless it is not to count waits until control has written its status.

    Returns a function that reads `status.used`.
    """

    def make(namespace, spec, group=NOS, name="q", counts=True, **metadata):
        kind = "CompositeElasticQuota" if "namespaces" in spec else "ElasticQuota"
        path = collection(group, namespace, kind)
        body = {"apiVersion": f"{group}/v1alpha1", "kind": kind, "spec": spec}
        create_object(path, body | {"metadata": {"name": name, **metadata}})

        def used():
            return cluster.api.get(f"{path}/{name}").get("status", {}).get("used")

        if counts:
            made.append(used)
        return used

    def settle():
        wait_for(lambda: all(used() is not None for used in made), "the quotas' status", 30)

    made, make.settle = [], settle
    return make


@pytest.fixture
def high(create_object):
    body = {"metadata": {"name": "high"}, "value": 1000}
    create_object("/apis/scheduling.k8s.io/v1/priorityclasses", body)
    return {"priorityClassName": "high"}


def metric(cluster, name, team):
    pattern = rf'(?m)^kerf_team_{name}{{team="{team}"[^}}]*}} (\S+)$'
    return float(re.search(pattern, cluster.metrics(cluster.leader()))[1])


def test_a_team_takes_its_guarantee_back_from_the_youngest(cluster, team, cards, quota, high, kerf):
    a, b = team(), team()
    cards(4)
    quota(a.name, {"min": {CARDS: 2}})
    used = quota(b.name, {"min": {CARDS: 2}})
    quota.settle()
    theirs = b.run(4, **high)
    b.wait_labels(theirs, ["in-quota"] * 2 + ["over-quota"] * 2)
    wait_for(lambda: used() == {CARDS: "4"}, "status.used")
    assert metric(cluster, "borrowed", f"{b.name}/q") == 2

    # No label that the tenant writes protects a pod.
    labels = {CAPACITY: "in-quota", f"{KOORDINATOR}preemptible": "false"}
    for borrower in theirs[2:]:
        b.ns.api.patch(b.ns.pod_path(borrower), {"metadata": {"labels": labels}})
    own = [a.submit(), a.submit()]
    assert f"the team {a.name}/q has taken back" in b.ns.wait_event(theirs[3], "TakenBack")
    b.loses(theirs[2:])
    a.ns.wait_bound(own)

    third, again = a.submit(), b.submit(**high)
    a.waits(third)
    b.waits(again)
    assert "has booked 2 with a guarantee of 2" in kerf("why", "-n", a.name, name_of(third))
    assert not a.leaving() and not b.leaving()
    assert re.search(rf"{a.name}/q +nvidia.com/gpu +2 +- +2 +0 +- +1\n", kerf("status", "-A"))
    assert metric(cluster, "taken_back_total", f"{b.name}/q") == 2
    assert metric(cluster, "waiting_pods", f"{b.name}/q") == 1
    assert metric(cluster, "mib_seconds_total", f"{b.name}/q") > 0


def test_borrowers_get_their_fair_shares_and_then_leave_each_other_alone(team, cards, quota, high):
    """The example in nos's manual."""
    a, b, c = team(), team(), team()
    cards(2)
    for each, least in (a, 40), (b, 10), (c, 30):
        quota(each.name, {"min": {GB: least}})
    quota.settle()
    a.run(4, 10)
    theirs = b.run(4, 10, **high)
    more = a.submit(10)
    b.loses(theirs[3:])
    a.ns.wait_bound([more])
    waiting = [(b, b.submit(10, **high)), (a, a.submit(10))]
    for each, one in waiting:
        each.waits(one)
    time.sleep(QUIET_SECONDS)
    assert not a.leaving() and not b.leaving()
    assert not any(node_of(each.ns.latest(one)) for each, one in waiting)


def test_a_composite_counts_once(team, cards, quota):
    """40 GB are idle, so each of the two has a fair share of 40 + 13."""
    members, single, idle = [team(), team(), team()], team(), team()
    cards(3)
    used = quota("kerf", {"namespaces": [m.name for m in members], "min": {GB: 40}})
    quota(single.name, {"min": {GB: 40}})
    quota(idle.name, {"min": {GB: 40}})
    quota.settle()
    single.run(1, 40)
    members[0].run(1, 40)
    time.sleep(1)  # of pods made in the same second, the smaller count as the older
    theirs = members[1].run(3, 13)
    more = single.submit(13)
    members[1].loses(theirs[2:])
    single.ns.wait_bound([more])
    single.waits(single.submit(2))
    members[2].waits(members[2].submit(2))
    wait_for(lambda: used() == {GB: "66"}, "status.used")
    assert not members[1].leaving() and not single.leaving()


def test_every_kind_of_pod_counts_towards_the_ceiling_and_cpu_does_not(
    cluster, team, cards, make_node, quota, kerf
):
    a = team()
    cards(2)
    make_node("cut", "[]")
    half = {
        "name": "3g.20gb",
        "memory": 19968,
        "compute": 3,
        "size": 4,
        "most": 2,
        "starts": [0, 4],
    }
    layouts = [
        {"id": "GPU-mig", "profiles": [half], "slices": [{"profile": "3g.20gb", "start": 0}]},
        {"id": "GPU-mps", "mps": True, "memory": 40000, "most": 48, "index": 1}
        | {"slices": [{"profile": "10gb", "start": n} for n in range(2)]},
    ]
    plan = json.dumps([{key: card[key] for key in ("id", "slices")} for card in layouts])
    for card in layouts:
        card |= {"health": True, "slices": [one | {"listed": True} for one in card["slices"]]}
    CutNode(cluster, "cut").annotate(
        {SLICES: json.dumps(layouts), SPEC: plan, PLAN: "1", APPLIED: "1"}
    )
    used = quota(a.name, {"min": {GB: 10}, "max": {GB: 40}})
    quota.settle()

    parts = a.run(1, limits={"mig-3g.20gb": 1}, on="cut", cpu="1")
    parts += a.run(1, limits={"gpu-10gb": 1}, on="cut", cpu="1")
    parts += a.run(1, limits={"gpu": 1, "gpumem_percentage": 25}, cpu="1")
    wait_for(lambda: used() == {GB: "40"}, "status.used")
    whole, sliced = a.submit(), a.submit(limits={"gpu-10gb": 1}, on="cut")
    assert "it counts 10 of" in a.waits(sliced)
    text = f"{GB}, and the team {a.name}/q has booked 40 with a ceiling of 40"
    assert text in a.waits(whole)
    assert text in kerf("why", "-n", a.name, name_of(whole))
    for one in sliced, *parts:
        a.ns.delete(one, force=True)
    a.ns.wait_bound([whole])


def test_a_card_is_cut_anew_for_a_team_that_takes_it_back(cluster, team, quota):
    """On node1, whose kubelet and agent are real."""
    a, b = team(), team()
    node, card = CutNode(cluster, "node1"), cluster.card("node1", "A100")["id"]
    both = [each["id"] for each in cluster.cards("node1") if "A100" in each["type"]]
    quota(a.name, {"min": {GB: 40}})
    node.label("mig")
    try:
        node.wait_settled(both)
        [borrower] = b.ns.wait_admitted([b.ns.create(slice_pod("small", "mig-1g.5gb", card=card))])
        own = a.ns.create(slice_pod("large", "mig-7g.40gb", card=card))
        b.ns.wait_event(borrower, "TakenBack")
        again = b.ns.create(slice_pod("again", "mig-1g.5gb", card=card))
        [own] = a.ns.wait_admitted([own])
        assert own["status"]["phase"] == "Running"
        assert list(node.hardware(card)) == [("7g.40gb", 0)]
        assert not node_of(b.ns.latest(again))
    finally:
        a.ns.empty()
        b.ns.empty()
        node.restore()


def test_the_other_spellings_take_back_from_a_namespace_with_no_quota(team, cards, quota):
    plugins, named, listed, other = team(), team(), team(), team()
    cards(3)
    spec = {"min": {CARDS: 1}, "max": {CARDS: 1}}
    quota(plugins.name, spec, PLUGINS)
    quota(named.name, spec, OF_KOORDINATOR, named.name)
    namespaces = {f"{KOORDINATOR}namespaces": json.dumps([listed.name])}
    quota("kerf", spec, OF_KOORDINATOR, annotations=namespaces)
    quota.settle()
    theirs = other.run(3, labels={f"{KOORDINATOR}name": named.name})
    own = [(each, each.submit()) for each in (plugins, named, listed)]
    other.loses(theirs)
    for each, one in own:
        each.ns.wait_bound([one])
    assert "ceiling of 1" in listed.waits(listed.submit())


def test_a_disruption_budget_only_puts_it_off(team, cards, quota, create_object, kerf):
    a, b = team(), team()
    cards(1)
    quota(a.name, {"min": {GB: 40}})
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "x"}}}
    budgets = f"/apis/policy/v1/namespaces/{b.name}/poddisruptionbudgets"
    create_object(budgets, {"metadata": {"name": "keep"}, "spec": spec})
    [borrower] = b.run(1, labels={"app": "x"}, terminationGracePeriodSeconds=100000)
    quota.settle()
    start, own = time.monotonic(), a.submit()
    assert f"budget {b.name}/keep puts that off" in kerf("why", "-n", a.name, name_of(own))
    assert b.ns.wait_event(borrower, "TakenBack").startswith("deleted")
    assert time.monotonic() - start >= 4

    def grace():
        return b.ns.latest(borrower)["metadata"].get("deletionGracePeriodSeconds")

    wait_for(lambda: grace() == 30, "a shorter grace period", 30)
    b.loses([borrower])
    a.ns.wait_bound([own])


def test_kube_scheduler_evicts_only_borrowers_for_another_teams_cpu(team, cards, quota, high):
    a, b = team(), team()
    cards(2)
    quota(b.name, {"min": {GB: 10}})
    quota.settle()
    [own] = b.run(1, 10, cpu="5")
    # kube-scheduler spares the pod that started first.
    b.ns.api.patch(
        f"{b.ns.pod_path(own)}/status", {"status": {"startTime": "2020-01-01T00:00:00Z"}}
    )
    urgent = a.submit(10, cpu="5", **high)
    a.ns.wait_refused(urgent)
    time.sleep(1)
    assert not b.leaving()
    a.ns.delete(urgent)
    borrower = b.run(1, 10, cpu="2")
    urgent = a.submit(10, cpu="2", **high)
    b.loses(borrower)
    a.ns.wait_bound([urgent])


def test_a_bad_quota_is_named_and_stops_no_other(cluster, team, cards, quota, kerf):
    a, b = team(), team()
    cards(1)
    quota(a.name, {"min": {GB: 9000, "cpu": 1}, "max": {GB: 5000}}, name="first")
    quota(a.name, {"max": {GB: 0}}, PLUGINS, "second", counts=False)
    quota(a.name, {"namespaces": [b.name], "max": {GB: 0}}, name="hostile", counts=False)

    def events(name, reason="QuotaNotHonoured"):
        return a.ns.wait_event({"metadata": {"name": name, "namespace": a.name}}, reason)

    assert "min is above max" in events("first")
    assert "ignored: cpu" in events("first", "QuotaPartlyIgnored")
    assert f"the older ElasticQuota {a.name}/first" in events("second")
    assert "compositeQuotaNamespaces" in events("hostile")
    a.run(1, 10)
    b.run(1, 10)
    report = kerf("doctor", status=None)
    assert "min is above max" in report and f"guarantees of {GB} add up to 5000" in report

    body = {"apiVersion": f"{NOS}/v1alpha1", "kind": "ElasticQuota", "metadata": {"name": "x"}}
    path = f"{collection(NOS, b.name)}?dryRun=All"
    with cluster.api.open("POST", path, body | {"spec": {"max": {GB: "16Gi"}}}) as response:
        assert "plain number of GB" in response.headers["Warning"]


@pytest.mark.skipif("KERF_NOS_CHECKOUT" not in os.environ, reason="KERF_NOS_CHECKOUT is not set")
def test_the_samples_of_nos_behave_as_its_manual_says(cluster, team, cards, create_object):
    folder = Path(os.environ["KERF_NOS_CHECKOUT"], "config/operator/samples")
    found = [
        o for file in sorted(folder.glob("*.yaml")) for o in yaml.safe_load_all(file.read_text())
    ]
    samples = {name_of(sample): sample for sample in found}
    assert len(samples) == 3
    a, b, c, _ = (team(name) for name in ("team-a", "team-b", "team-c", "namespace-x"))
    cards(1)

    def path(name):
        return collection(NOS, samples[name]["metadata"]["namespace"], samples[name]["kind"])

    def wait_used(name, amount):
        def used():
            return cluster.api.get(f"{path(name)}/{name}").get("status", {}).get("used", {})

        wait_for(lambda: used().get(GB) == amount, f"{name} to use {amount}", 30)

    # team-a is guaranteed no GPU memory, and team-b 16 GB.
    for name in "quota-a", "quota-b":
        cluster.api.create(path(name), samples[name])
    wait_used("quota-b", "0")
    borrowers = a.run(4, 8, cpu="100m")
    own = b.run(1, 8, cpu="100m")
    a.wait_labels(borrowers, ["over-quota"] * 4)
    own.append(b.submit(8, cpu="100m"))
    a.loses(borrowers[3:])
    b.wait_labels(b.ns.wait_bound(own), ["in-quota"] * 2)
    wait_used("quota-b", "16")
    third = b.submit(8)
    b.waits(third)
    assert not a.leaving()
    b.ns.delete(third)

    # The composite has 24 GB for all three. nos deletes the other quotas; here the user does.
    create_object(path("composite-quota-a"), samples["composite-quota-a"])
    wait_used("composite-quota-a", "0")
    for name in "quota-a", "quota-b":
        cluster.api.delete(f"{path(name)}/{name}")
    wait_used("composite-quota-a", "40")
    a.wait_labels(borrowers[:3], ["in-quota"] * 3)
    b.wait_labels(own, ["over-quota"] * 2)
    c.waits(c.submit(8))
