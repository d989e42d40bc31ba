"""Controls outside any pod, whose lead lapses or whose view of the cluster fails.

The tests stand for kube-scheduler: they write its Lease, and make its calls.
"""

import json
import signal
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

import pytest

from e2e.api import wait_for
from e2e.claims import Claims, user, wants
from e2e.pods import container, node_of, pod
from e2e.proxy import Proxy
from e2e.standalone import metric, running

FEATURES = "lending", "slices", "fabric", "intel"
NOT_FOUND = 404, "404 page not found\n"


class Control:
    def __init__(self, cluster, port, process):
        self.network, self.port, self.process = cluster.api.network, port, process

    def fetch(self, port, path, body=None, timeout=30):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with (
                self.network(),
                direct.open(f"http://127.0.0.1:{port}{path}", body, timeout) as got,
            ):
                return got.read().decode()
        except urllib.error.HTTPError as error:
            return error.read().decode()

    def readiness(self):
        with suppress(OSError):
            return self.fetch(self.port, "/readyz")
        return ""

    def metric(self, name):
        return metric(self.network(), f"127.0.0.1:{self.port}", name)

    def wait_leading(self):
        wait_for(lambda: self.metric("kerf_leading"), "control to lead")

    def filter(self, one):
        body = json.dumps({"Pod": one, "NodeNames": ["far"]}).encode()
        return json.loads(self.fetch(self.port + 1, "/filter", body))["NodeNames"]

    def bind(self, one):
        names = {f"Pod{key}": one["metadata"][key.lower()] for key in ("Name", "Namespace", "UID")}
        body = json.dumps(names | {"Node": "far"}).encode()
        return json.loads(self.fetch(self.port + 1, "/bind", body)).get("Error")


@pytest.fixture
def proxy(cluster, tmp_path):
    with Proxy(cluster, tmp_path / "kubeconfig") as proxy:
        yield proxy


@pytest.fixture
def start(cluster, ns, make_node, proxy, tmp_path):
    """Starts a control for the scheduler by-hand. The node `far` has room for one share()."""
    card = {"id": "GPU-far", "count": 10, "devmem": 9000, "devcore": 100, "health": True}
    make_node("far", json.dumps([card]))
    (tmp_path / "settings.yaml").write_text("nvidia: {schedulerName: by-hand, dra: true}")
    started = []

    def start(identity, *flags, features=()):
        port = 19300 + 10 * len(started)
        command = [cluster.binary, "control", f"--kubeconfig={proxy.kubeconfig}"]
        command += [f"--namespace={ns.name}", f"--identity={identity}", "--webhook-listen="]
        command += [f"--listen=127.0.0.1:{port}", f"--extender-listen=127.0.0.1:{port + 1}"]
        command += [f"--without={name}" for name in FEATURES if name not in features]
        command += [f"--config={tmp_path}/settings.yaml", *flags]
        log = tmp_path / "control.log"
        started.append(stack.enter_context(running(cluster.api.network(), log, *command)))
        return Control(cluster, port, started[-1])

    with ExitStack() as stack:
        yield start
    print((tmp_path / "control.log").read_text())
    assert {process.returncode for process in started} == {0}


def give_lease(ns, identity, seconds=600):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": f"{identity}_1", "leaseDurationSeconds": seconds, "renewTime": now}
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{ns.name}/leases"
    if not ns.api.accepts("PATCH", f"{leases}/kerf-scheduler", {"spec": spec}):
        ns.api.create(leases, {"metadata": {"name": "kerf-scheduler"}, "spec": spec})


def hold_back(proxy, end_of_path):
    """Returns two events: one is set when such a request comes, and the other lets it go on."""
    held, released = threading.Event(), threading.Event()

    def intercept(_, path):
        if path.endswith(end_of_path):
            held.set()
            released.wait(60)

    proxy.intercept = intercept
    return held, released


def share(ns, name, gpumem=6000, **options):
    manifest = pod(name, container(gpu=1, gpumem=gpumem, gpucores=60), **options)
    manifest["spec"]["schedulerName"] = "by-hand"
    return ns.create(manifest)


def test_a_leader_that_was_frozen_binds_nothing_until_it_sees_a_fresh_renewal(ns, start):
    give_lease(ns, "a")
    control, one = start("a"), share(ns, "p")
    control.wait_leading()
    assert control.filter(one) == ["far"]
    with ThreadPoolExecutor() as pool:
        control.process.send_signal(signal.SIGSTOP)
        try:
            give_lease(ns, "a", seconds=3)  # This renewal is stale by the time that it is read.
            time.sleep(2.1)
        finally:
            control.process.send_signal(signal.SIGCONT)
        wait_for(lambda: control.metric("kerf_leading") == 0, "the lead to lapse", timeout=5)
        binding = pool.submit(control.bind, one)
        time.sleep(0.5)
        assert not node_of(ns.api.get(ns.pod_path(one)))
        give_lease(ns, "a")
        assert binding.result() is None


def test_a_new_leader_trusts_no_watch_of_what_bookings_stand_on(ns, proxy, start):
    def listed():
        return {path.partition("?")[0] for _, path, _ in proxy.answers if "watch=true" not in path}

    give_lease(ns, "a")
    start("b")
    wait_for(lambda: sum("/api/v1/nodes?" in a[1] for a in proxy.answers) > 1, "a watch of nodes")
    wait_for(lambda: sum("/api/v1/pods?" in a[1] for a in proxy.answers) > 1, "a watch of pods")
    proxy.answers.clear()
    give_lease(ns, "b")
    wait_for(lambda: {"/api/v1/nodes", "/api/v1/pods"} <= listed(), "fresh lists", timeout=20)


def test_a_binding_that_arrives_after_a_change_of_leader_fails(ns, proxy, start):
    give_lease(ns, "a")
    old, new = start("a"), start("b")
    first, second = share(ns, "first"), share(ns, "second")
    held, released = hold_back(proxy, "/first/binding")
    old.wait_leading()
    assert old.filter(first) == ["far"]
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(old.bind, first)
            assert held.wait(30)
            give_lease(ns, "b")
            new.wait_leading()
            assert new.filter(second) == ["far"]
            assert new.bind(second) is None
        finally:
            released.set()
        wait_for(lambda: any("/first/binding" in path for _, path, _ in proxy.answers), "an answer")
        old.process.terminate()
    assert not node_of(ns.api.get(ns.pod_path(first)))


def test_a_pod_that_changes_between_its_filter_and_its_bind_is_still_bound(ns, proxy, start):
    control, one = start("a"), share(ns, "p")

    def change_pod(_, path):
        if path.endswith("/binding"):
            ns.api.patch(ns.pod_path(one), {"metadata": {"labels": {"changed": "yes"}}})

    proxy.intercept = change_pod
    control.wait_leading()
    assert control.filter(one) == ["far"]
    assert control.bind(one) is None


def test_a_404_for_the_pods_stops_placement_and_forgets_nothing(ns, proxy, start):
    control, first, second = start("a"), share(ns, "first"), share(ns, "second")
    control.wait_leading()
    assert control.filter(first) == ["far"] and control.bind(first) is None
    lists = []

    def refuse_pods(_, path):
        if path.startswith("/api/v1/pods?"):
            lists.extend([path] if "limit=" in path and "Succeeded" in path else [])
            return NOT_FOUND
        return None

    proxy.intercept = refuse_pods
    proxy.hang_up()
    wait_for(lambda: len(lists) >= 2, "control to list the pods again")
    assert control.metric("kerf_ledger_pods") > 0
    assert control.metric("kerf_leading") == 0
    assert control.metric("kerf_api_watches_failing") > 0
    proxy.intercept = lambda *_: None
    assert control.filter(second) == []


def test_readiness_waits_for_a_features_watch_unless_its_kind_is_absent(ns, proxy, start):
    give_lease(ns, "another")
    lists = []

    def refuse_profiles(_, path):
        lists.extend([path] if "/clustercolocationprofiles" in path else [])
        return NOT_FOUND if "/clustercolocationprofiles" in path else None

    proxy.intercept = refuse_profiles
    flags = "--webhook-listen=127.0.0.1:19443", "--webhook-name=none"
    control = start("a", *flags, features=["lending"])
    wait_for(lambda: len(lists) >= 3, "control to try again")
    wait_for(lambda: "colocationprofiles: HTTP 404" in control.readiness(), "a reason", timeout=5)
    proxy.intercept = lambda _, path: NOT_FOUND if "/config.koordinator.sh/" in path else None
    wait_for(lambda: control.readiness() == "ok\n", "control to be ready")


def test_no_loan_is_made_while_lending_is_switched_off(cluster, ns, start):
    idle = {"kerf.io/idle-cards": "GPU-far"}
    cluster.api.patch("/api/v1/nodes/far", {"metadata": {"annotations": idle}})
    control, owner = start("a"), share(ns, "owner", 1000)
    borrower = share(ns, "borrower", 1000, labels={"koordinator.sh/qosClass": "BE"})
    control.wait_leading()
    assert control.filter(owner) == ["far"] and control.bind(owner) is None
    assert control.filter(borrower) == []


def claimant(ns, name):
    claim = Claims(ns).create(name, wants(memory="6000Mi"))
    return ns.create(user(name, claim, schedulerName="by-hand")), claim


def test_an_allocation_that_arrives_after_a_change_of_leader_fails(ns, proxy, start):
    give_lease(ns, "a")
    (first, claim), second = claimant(ns, "first"), share(ns, "second")
    old, new = start("a"), start("b")
    held, released = hold_back(proxy, "/first/status")
    old.wait_leading()
    assert old.filter(first) == ["far"]
    with ThreadPoolExecutor() as pool:
        try:
            binding = pool.submit(old.bind, first)
            assert held.wait(30)
            give_lease(ns, "b")
            new.wait_leading()
            assert new.filter(second) == ["far"]
            assert new.bind(second) is None
        finally:
            released.set()
        wait_for(lambda: [a for a in proxy.answers if a[0] == "PUT"], "the late write")
        assert [status for method, _, status in proxy.answers if method == "PUT"] == [409]
        assert not Claims(ns).latest(claim)["status"]
        give_lease(ns, "a")  # only a leader answers
        assert "no longer fits" in binding.result()


def test_a_claim_whose_pod_is_never_bound_is_cleared(ns, proxy, start):
    (first, claim), second = claimant(ns, "first"), share(ns, "second")
    control = start("a")
    proxy.intercept = lambda _, path: (403, "{}") if path.endswith("/first/binding") else None
    assert wait_for(lambda: control.readiness().startswith("ok"), "control to start")
    assert control.filter(first) == ["far"] and "403" in control.bind(first)
    assert Claims(ns).latest(claim)["status"] and control.filter(second) == []
    wait_for(lambda: not Claims(ns).latest(claim)["status"], "the claim to be cleared", timeout=20)
    assert "kerf.io/retry" in ns.latest(first)["metadata"]["annotations"], "no late Binding lands"
    wait_for(lambda: control.metric("kerf_claims_cleared_total") == 1, "the count")
    assert control.filter(second) == ["far"]
