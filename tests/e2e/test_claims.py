"""Control allocates ResourceClaims. The nodes here have no kubelet, and run no pod."""

import json
import re

import pytest

from e2e.api import ApiError, wait_for
from e2e.claims import (
    FINALIZER,
    GPU,
    HAMI,
    OF_CARD,
    RESOURCES,
    Claims,
    booked,
    devices,
    results,
    user,
    wants,
)
from e2e.gangs import Gang
from e2e.pods import booking, container, name_of, node_of, pod

PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
OS = "kubernetes.io/os"
TIME_SLICING = {
    "apiVersion": "resource.nvidia.com/v1beta1",
    "kind": "GpuConfig",
    "sharing": {"strategy": "TimeSlicing"},
}


@pytest.fixture
def far(make_node):
    """Makes the node `far`, with cards of 16,000 MiB and these models."""

    def make(*models):
        card = {"count": 10, "devmem": 16000, "devcore": 100, "health": True}
        cards = [card | {"id": f"GPU-{i}", "index": i, "type": m} for i, m in enumerate(models)]
        make_node("far", json.dumps(cards))

    return make


def setting(parameters):
    return [{"opaque": {"driver": GPU, "parameters": parameters}}]


def amounts(claim):
    return [(device["id"], device["memory"], device["cores"]) for device in booked(claim)]


def wait_said(cluster, one, text):
    def said():
        return any(text in event for event in cluster.events(one, "FilteringFailed"))

    wait_for(said, f"{name_of(one)} to be told {text!r}")


def test_claims_and_shares_fill_one_card(cluster, ns, claims, far, kerf):
    far("NVIDIA-Tesla T4")
    template = claims.template("six", wants(memory="6000Mi"))
    first = ns.create(user("first", template, on="far"))
    share = ns.create(pod("share", container(gpu=1, gpumem=6000), on="far"))
    first, share = ns.wait_bound([first, share])
    assert first["spec"]["schedulerName"] == "kerf-scheduler" and not booking(first)
    claim = claims.of(first)
    assert amounts(claim) == [("GPU-0", 6000, 0)] and claim["metadata"]["finalizers"] == [FINALIZER]
    [result] = results(claim)
    assert (result["driver"], result["pool"], result["device"]) == (GPU, "far", "gpu-0")
    assert [consumer["uid"] for consumer in claim["status"]["reservedFor"]] == [
        first["metadata"]["uid"]
    ]
    assert not cluster.events(first, "FilteringFailed"), "waiting for its claim is no news"

    second = ns.create(user("second", template, on="far"))
    late = ns.create(pod("late", container(gpu=1, gpumem=7000), on="far"))
    for one in second, late:
        wait_said(cluster, one, "at most 4000 MiB")
    assert "at most 4000 MiB" in kerf("why", f"{ns.name}/second")
    assert re.search(r"GPU-0 .*6000", kerf("why", f"{ns.name}/first"))
    status = kerf("status", "-n", ns.name)
    assert re.search(r"/first-six-\w+ +in-use +far +gpu-0:6000Mi,0% +first\n", status)
    assert re.search(r"/second-six-\w+ +pending ", status)
    assert 'kerf_claims{state="in-use"} 1\n' in cluster.metrics(cluster.leader())

    ns.delete(late, force=True)
    ns.delete(first, force=True)
    ns.wait_bound([second])


def test_doctor_names_an_agent_that_is_no_driver_and_an_absent_one_once(cluster, far, kerf):
    def label(system):
        cluster.api.patch("/api/v1/nodes/far", {"metadata": {"labels": {OS: system}}})

    def agents():
        return [one for one in cluster.kerf_pods("agent") if node_of(one) not in cluster.nodes]

    def none_left():
        for one in (left := agents()):
            path = f"/api/v1/namespaces/kerf/pods/{name_of(one)}"
            cluster.api.accepts("DELETE", f"{path}?gracePeriodSeconds=0")
        daemons = cluster.api.get("/apis/apps/v1/namespaces/kerf/daemonsets/kerf-agent")
        return not left and daemons["status"]["desiredNumberScheduled"] == len(cluster.nodes)

    far("NVIDIA-Tesla T4")
    printed = kerf("doctor", status=1)
    assert "far: kerf served it, and has no agent there now" in printed
    assert "DRA driver" not in printed
    label("linux")  # The DaemonSet now binds a pod there, which never runs.
    try:
        wait_for(lambda: any(map(node_of, agents())), "an agent's pod on far")
        assert "far: the agent is not a DRA driver" in kerf("doctor", status=1)
    finally:
        label(None)
        wait_for(none_left, "that pod to go")


def test_a_claim_gets_what_it_selects(cluster, ns, make_namespace, claims, far):
    far("NVIDIA-Tesla T4", "NVIDIA A10", "NVIDIA A10", "NVIDIA L4")
    is_a10 = f"{OF_CARD}.productName.lowerAscii().matches('^.*a10$')"
    is_h100 = f"{OF_CARD}.productName == 'NVIDIA H100'"
    is_t4 = f"device.attributes['{HAMI}'].productName == 'Tesla T4'"
    together = [{"matchAttribute": f"{GPU}/productName"}]
    cases = {
        "hami": devices(wants(HAMI, is_t4, memory="1G", cores="1500m")),
        "all": devices(wants(where=is_a10, memory="1Gi", allocationMode="All")),
        "either": devices(
            [wants(where=is_h100), wants(where=f"{OF_CARD}.index == 3", memory=3000)]
        ),
        "pair": devices(wants(memory="2Gi", count=2), constraints=together),
        "set": devices(
            wants(where=f"{OF_CARD}.index == 0", memory="1Mi"), config=setting(TIME_SLICING)
        ),
    }
    made = {name: claims.create(name, **spec) for name, spec in cases.items()}
    ns.wait_bound([ns.create(user(name, claim, on="far")) for name, claim in made.items()])
    assert {name: sorted(amounts(claims.latest(claim))) for name, claim in made.items()} == {
        "hami": [("GPU-0", 954, 2)],
        "all": [("GPU-1", 1024, 0), ("GPU-2", 1024, 0)],
        "either": [("GPU-3", 1, 0)],
        "pair": [("GPU-1", 2048, 0), ("GPU-2", 2048, 0)],
        "set": [("GPU-0", 1, 0)],
    }
    assert results(claims.latest(made["either"]))[0]["request"] == "r0/a1"

    admins = Claims(make_namespace(labels={"resource.kubernetes.io/admin-access": "true"}))
    watch = admins.create("watch", wants(allocationMode="All", adminAccess=True))
    admins.ns.wait_bound([admins.ns.create(user("watch", watch, on="far"))])
    assert [result["adminAccess"] for result in results(admins.latest(watch))] == [True] * 4


def test_what_kerf_cannot_serve_waits_with_the_reason(cluster, ns, claims, far, kerf):
    far("NVIDIA-Tesla T4")
    cases = {
        "trim": devices(wants(where=f"{OF_CARD}.productName.trim() == 'T4'")),
        "colour": devices(wants(where=f"{OF_CARD}.colour == 'green'")),
        "VfioDeviceConfig": devices(wants(), config=setting({"kind": "VfioDeviceConfig"})),
        "capacity shares": devices(wants(capacity={"requests": {"shares": 1}})),
    }
    waiting = {
        text: ns.create(user(f"p{n}", claims.create(f"c{n}", **spec), on="far"))
        for n, (text, spec) in enumerate(cases.items())
    }
    for text, one in waiting.items():
        wait_said(cluster, one, text)
    whole = claims.create("whole", wants())
    with pytest.raises(ApiError, match="container main has a card by a ResourceClaim and another"):
        ns.create(user("both", whole, main=container(gpu=1, gpumem=1000)))

    template = claims.template("whole", wants())
    with pytest.raises(ApiError, match="nothing would allocate the claim whole"):
        ns.create(user("direct", template, nodeName="far"))
    changed = {"spec": {"spec": {"devices": devices(wants(memory="1Gi"))}}}
    with pytest.raises(ApiError, match="it was stored with no capacity"):
        cluster.api.patch(f"{claims.path[:-1]}templates/whole", changed)
    other = ns.create(user("other", template, schedulerName="volcano"))
    wait_for(lambda: "only kerf's scheduler" in kerf("why", f"{ns.name}/other"), "its advice")
    ns.delete(other)
    privileged = container() | {"securityContext": {"privileged": True}}
    with pytest.raises(ApiError, match="container main is privileged"):
        ns.create(user("privileged", whole, main=privileged))

    allocation = {
        "devices": {"results": [{"request": "r0", "driver": GPU, "pool": "far", "device": "gpu-0"}]}
    }
    with pytest.raises(ApiError, match=f"only kerf allocates devices of {GPU}"):
        cluster.api.patch(f"{claims.path}/whole/status", {"status": {"allocation": allocation}})


@pytest.mark.parametrize("flags", [[], ["--server-side"]])
def test_amounts_survive_applying_a_claim_again(cluster, ns, claims, tmp_path, flags):
    spec = {"devices": devices(wants(memory="3000Mi", cores=20), config=setting(TIME_SLICING))}
    head = {"apiVersion": "resource.k8s.io/v1", "metadata": {"name": "a", "namespace": ns.name}}
    items = [head | {"kind": "ResourceClaim", "spec": spec}]
    items += [head | {"kind": "ResourceClaimTemplate", "spec": {"spec": spec}}]
    (tmp_path / "a.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    )
    for _ in range(2):
        cluster.script("exec", "kubectl", "apply", "-f", tmp_path / "a.json", *flags)
    [claim] = claims.all()
    copies = [config["opaque"]["parameters"] for config in claim["spec"]["devices"]["config"]]
    assert [copy.get("requests") for copy in copies] == [None, {"cores": "20", "memory": "3000Mi"}]


def test_a_best_effort_pods_claim_is_a_loan(cluster, ns, claims, far):
    far("NVIDIA-Tesla T4")
    ns.wait_bound([ns.create(pod("owner", container(gpu=1, gpumem=1000, gpucores=90), on="far"))])
    cluster.api.patch(
        "/api/v1/nodes/far", {"metadata": {"annotations": {"kerf.io/idle-cards": "GPU-0"}}}
    )
    half = claims.template("half", wants(memory="1Gi", cores=50))
    [one] = ns.wait_bound(
        [ns.create(user("p", half, on="far", labels={"koordinator.sh/qosClass": "BE"}))]
    )
    assert "kerf.io/loan" in one["metadata"]["annotations"]
    assert amounts(claims.of(one)) == [("GPU-0", 1024, 0)]


def test_pods_share_a_claim_and_are_preempted_together(ns, claims, far, create_object, kerf):
    far("NVIDIA-Tesla T4")
    create_object(PRIORITY_CLASSES, {"metadata": {"name": "urgent-claim"}, "value": 1000})
    shared = claims.create("shared", wants(memory="10000Mi"))
    users = ns.wait_bound(ns.create_all([user(f"u{i}", shared, on="far") for i in range(3)]))
    shared = claims.latest(shared)
    assert amounts(shared) == [("GPU-0", 10000, 0)] and len(shared["status"]["reservedFor"]) == 3
    assert sum("shares with the pod" in kerf("why", f"{ns.name}/u{i}") for i in range(3)) >= 2
    [beside] = ns.wait_bound([ns.create(pod("beside", container(gpu=1, gpumem=6000), on="far"))])

    template = claims.template("large", wants(memory="9000Mi"))
    urgent = ns.create(user("urgent", template, on="far", priorityClassName="urgent-claim"))
    ns.wait(users, lambda one: "deletionTimestamp" in one["metadata"], "its pods to be evicted")
    for one in users:
        assert not node_of(ns.api.get(ns.pod_path(urgent)))
        ns.delete(one, force=True)
    ns.wait_bound([urgent])
    assert not claims.latest(shared)["status"]
    assert "deletionTimestamp" not in ns.latest(beside)["metadata"]


def test_a_gang_of_claims_is_bound_whole_within_its_quota(cluster, ns, claims, far):
    far("NVIDIA-Tesla T4", "NVIDIA-Tesla T4")
    hard = {"limits.nvidia.com/gpumem": "20000"}
    quotas = f"{ns.path}/resourcequotas"
    cluster.api.create(quotas, {"metadata": {"name": "q"}, "spec": {"hard": hard}})
    wait_for(lambda: cluster.api.get(f"{quotas}/q")["status"], "the quota's status")
    template, common = (
        claims.template("t", wants(memory="7000Mi")),
        claims.create("c", wants(memory="1Gi")),
    )
    gang = Gang(ns, "three", 3)
    members = ns.create_all(
        [gang.marked(user(f"m{i}", template, common, on="far")) for i in range(3)]
    )
    wait_for(
        lambda: any("quota" in e for e in cluster.events(gang.group, "GangWaiting")), "a refusal"
    )
    assert not any(claim["status"] for claim in claims.all())
    cluster.api.patch(f"{quotas}/q", {"spec": {"hard": {"limits.nvidia.com/gpumem": "22024"}}})
    ns.wait_bound(members)
    assert (
        sorted(mib for claim in claims.all() for _, mib, _ in amounts(claim)) == [1024] + [7000] * 3
    )


@pytest.fixture
def nic(ns, claims, far, create_object):
    """A claim for another driver's device on `far`, which has two cards."""
    far("NVIDIA-Tesla T4", "NVIDIA-Tesla T4")
    selector = {"cel": {"expression": "device.driver == 'nic.example.com'"}}
    classes = f"{RESOURCES}/deviceclasses"
    create_object(classes, {"metadata": {"name": "nic"}, "spec": {"selectors": [selector]}})
    cards = [{"name": f"gpu-{i}", "attributes": {"type": {"string": "gpu"}}} for i in range(2)]
    for driver, listed in {"nic.example.com": [{"name": "a"}], GPU: cards}.items():
        pool = {"name": "far", "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": driver, "nodeName": "far", "pool": pool, "devices": listed}
        create_object(f"{RESOURCES}/resourceslices", {"metadata": {"name": driver}, "spec": spec})
    return claims.create("nic", wants("nic"))


def test_a_pod_with_a_share_and_another_drivers_claim_gets_both(ns, claims, nic):
    one = user("p", nic, main=container(gpu=1, gpumem=1000), on="far")
    assert booking(ns.wait_bound([ns.create(one)])[0])["main"]
    assert results(claims.latest(nic))
    assert ns.dry_run(user("q", nic))["spec"]["schedulerName"] == "default-scheduler"
    named = user("q", nic, schedulerName="kerf-scheduler")
    assert ns.dry_run(named)["spec"]["schedulerName"] == "kerf-scheduler-claims"


def test_kube_schedulers_choice_of_a_card_is_replaced(ns, claims, nic):
    """It takes the first card, and cannot see that a share has filled that."""
    ns.wait_bound([ns.create(pod("share", container(gpu=1, gpumem=16000), on="far", card="GPU-0"))])
    card = claims.create("card", wants())
    [one] = ns.wait_bound([ns.create(user("p", card, nic, on="far"))])
    assert one["spec"]["schedulerName"] == "kerf-scheduler-claims"
    assert amounts(claims.latest(card)) == [("GPU-1", 16000, 100)]
    assert [result["device"] for result in results(claims.latest(nic))] == ["a"]
