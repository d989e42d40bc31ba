"""`kerf usage` against a script's own account, while control and an agent are killed."""

import csv
import json
import os
import re
import signal
import time
from contextlib import closing

import pytest

from e2e.api import wait_for
from e2e.claims import OF_CARD, user, wants
from e2e.pods import container, name_of, pod

thorough = pytest.mark.skipif(not os.environ.get("KERF_THOROUGH"), reason="it takes minutes")
MAPS = "/api/v1/namespaces/kerf/configmaps?labelSelector=kerf.io/usage-day"
REPORT = "/apis/coordination.k8s.io/v1/namespaces/kerf/leases/kerf-usage-node1"
IDLE_METRIC = "hami_container_last_kernel_elapsed_seconds"


class Script:
    """Runs pods on node1, and counts their card-seconds by its own clock."""

    def __init__(self, ns, kerf):
        self.ns, self.cluster, self.kerf = ns, ns.cluster, kerf
        self.card = self.cluster.card("node1", "A10")
        self.running, self.card_seconds = {}, 0

    def start(self, name, cores, then="sleep 3600 & wait $!"):
        main = container(then=then, gpu=1, gpumem=2048, gpucores=cores)
        return self.add(pod(name, main, card=self.card["id"], labels={"app": name}), cores / 100)

    def add(self, manifest, cards):
        [bound] = self.ns.wait_bound([self.ns.create(manifest)])
        self.running[name_of(bound)] = time.time(), cards
        return bound

    def end(self, one):
        self.ns.delete(one, force=True)
        since, cards = self.running.pop(name_of(one))
        self.card_seconds += cards * (time.time() - since)

    def kill(self, victim, name, ending=None, pause=0):
        """A pod that is `ending` does so after the process has last run, and before it is back."""
        send = self.cluster.signaller(victim, name)
        send(signal.SIGSTOP)
        time.sleep(pause)
        if ending:
            self.end(ending)
        time.sleep(pause)
        send(signal.SIGKILL)

    def report(self, *flags):
        return json.loads(self.kerf("usage", "-n", self.ns.name, "-o", "json", *flags))

    def wait_pod(self, name, test, what):
        def found():
            return next((p for p in self.report()["pods"] if p["name"] == name and test(p)), None)

        return wait_for(found, f"{name} {what}", period=1)

    def idle_metric(self, name):
        try:
            text = self.cluster.metrics(self.cluster.agent("node1"))
        except OSError:
            return 0
        own = rf'(?m)^{IDLE_METRIC}{{.*namespace="{self.ns.name}",pod="{name}".*}} (\S+)$'
        return next(map(float, re.findall(own, text)), 0)

    def stored_seconds(self):
        rows = [
            r.split() for m in self.cluster.api.items(MAPS) for r in m["data"]["rows"].splitlines()
        ]
        return sum(int(row[4]) for row in rows if row[0] == self.ns.name) / 1000


def test_an_idle_pod_and_the_hours_outlast_kills(cluster, ns, kerf):
    script = Script(ns, kerf)
    idle = script.start("007", 40, "exec gpu-probe --alloc 1000 --hold")
    never = script.start("never", 30)
    busy = script.start("busy", 30, "exec gpu-probe --alloc 500 --busy 600")
    before = script.wait_pod("007", lambda p: p["idle"], "to be idle")
    assert (before["bookedMiB"], before["peakMiB"], before["suggestedMiB"]) == (2048, 1032, 1280)
    script.wait_pod("never", lambda p: p["idle"], "to be idle")
    assert script.idle_metric("never") >= 10

    script.kill(cluster.leader(), "control", ending=never)
    script.wait_pod("never", lambda p: p["ended"], "to have ended")
    script.kill(cluster.agent("node1"), "agent")
    assert wait_for(lambda: script.idle_metric("007"), "the new agent") > before["idleSeconds"]
    pods = {p["name"]: p for p in script.report()["pods"]}
    assert pods["007"]["idleSeconds"] > before["idleSeconds"] and pods["busy"]["idle"] is False
    assert re.search(
        r"Idle now:\n.*\n\S+/007 +share .* \d+s +main=1280,5\n", kerf("usage", "-n", ns.name)
    )

    script.end(idle)
    script.end(busy)

    # A pod that is gone counts up to the last report, until its agent has reported its end.
    def ends_are_reported():
        text = cluster.api.get(REPORT)["metadata"]["annotations"]["kerf.io/usage"]
        return all(p["ended"] for p in json.loads(text)["pods"] if p["namespace"] == ns.name)

    wait_for(ends_are_reported, "the agent to report the ends")
    by_app = kerf("usage", "-n", ns.name, "--by", "label:app", "-o", "csv")
    rows = {row["name"]: row for row in csv.DictReader(by_app.splitlines())}
    assert set(rows) == {"'007", "never", "busy"} and float(rows["busy"]["usedCardHours"]) > 0
    # Kubernetes gives the time of a bind in whole seconds.
    seconds = sum(3600 * float(row["cardHours"]) for row in rows.values())
    assert seconds == pytest.approx(script.card_seconds, abs=1.5)


def test_processes_that_end_between_two_samples_count_as_work(ns, kerf):
    script = Script(ns, kerf)
    script.start("brief", 30, "while :; do gpu-probe --loop & sleep 0.2; kill $!; sleep 5; done")
    script.start("never", 30)
    script.wait_pod("never", lambda p: p["idle"], "to be idle")
    wait_for(lambda: script.idle_metric("never") >= 13, "a longer idleness", period=1)
    assert script.wait_pod("brief", lambda p: p["idle"] is not None, "measured")["idle"] is False


def test_control_deletes_only_the_leases_of_reports(cluster):
    leases = "/apis/coordination.k8s.io/v1/namespaces/kerf/leases"
    headers = {"Impersonate-User": "system:serviceaccount:kerf:kerf-control"}
    for name, status in ("kerf-usage-gone", 200), ("another", 403):
        cluster.api.create(leases, {"metadata": {"name": name}})
        with closing(cluster.api.connection()) as connection:
            connection.request("DELETE", f"{leases}/{name}", headers=headers)
            assert connection.getresponse().status == status
    cluster.api.delete(f"{leases}/another")


@thorough
@pytest.mark.parametrize(
    "replicas", [1, pytest.param(2, marks=pytest.mark.chart(control={"replicas": 2}))]
)
def test_card_hours_are_within_a_percent_over_kills(cluster, ns, claims, kerf, replicas):
    script = Script(ns, kerf)
    t4 = cluster.card("node1", "T4")
    template = claims.template(
        "six", wants(where=f"{OF_CARD}.uuid == '{t4['id']}'", memory="6000Mi")
    )
    holder = container(then="exec gpu-probe --alloc 2000 --hold")
    claimant = script.add(user("claimant", template, main=holder), 6000 / t4["devmem"])
    idle, first, second = (script.start(name, 30) for name in ("idle", "first", "second"))
    wait_for(script.stored_seconds, "control to store the day")
    time.sleep(10)
    script.kill(cluster.leader(), "control", ending=first, pause=4)
    script.kill(cluster.agent("node1"), "agent")
    time.sleep(20)
    cluster.settle()
    late = script.start("late", 30)
    time.sleep(10)
    script.kill(cluster.agent("node1"), "agent", ending=second, pause=8)
    time.sleep(30)

    pods = {p["name"]: p for p in script.report()["pods"]}
    assert pods["idle"]["idleSeconds"] > 80
    [share] = pods["claimant"]["containers"]
    assert share["name"].startswith("claim/") and share["peakMiB"] == 2032 and share["idle"]
    for one in idle, late, claimant:
        script.end(one)
    expected = pytest.approx(script.card_seconds, rel=0.01)
    time.sleep(35)
    wait_for(lambda: script.stored_seconds() == expected, f"{script.card_seconds} card-seconds")
    total = script.report()["total"]
    print(f"{3600 * total['cardHours']:.2f} card-seconds; the script's: {script.card_seconds:.2f}")
    assert 3600 * total["cardHours"] == expected and total["cardHoursByKind"]["claim"] > 0
    counter = rf'kerf_usage_booked_card_seconds_total{{namespace="{ns.name}".*kind="claim"}} (\S+)'
    assert 0 < float(re.search(counter, cluster.metrics(cluster.leader()))[1]) < script.card_seconds
