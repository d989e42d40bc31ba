"""The agent as a DRA driver, on a real kubelet and runtime. The tests allocate the claims."""

import json
import os
import re
import shutil
import signal
import time

import pytest

from e2e import grpc
from e2e.api import repeated, wait_for
from e2e.by_hand import DRIVER, RESOURCES, Claims, Result, claimant, claiming, facts_of
from e2e.driver import NEWER
from e2e.lending import set_to_work, worker
from e2e.pods import STAY, container, name_of, pod, statuses_of
from e2e.slices import APPLIED, FAILED, CutNode
from e2e.troubles import troubles, wait_troubles, without_agent

SLICES = f"{RESOURCES}/resourceslices"
MIB = 1 << 20
CONTEXT = 32  # MiB that the simulator takes for a context.
LINGER = "trap 'sleep 1; exit 0' TERM; " + STAY

thorough = pytest.mark.skipif(not os.environ.get("KERF_THOROUGH"), reason="set KERF_THOROUGH=1")


@pytest.fixture
def claims(cluster, ns):
    # Control would wait for the Lease, which a new agent takes once the driver is registered.
    wait_for(lambda: metric(cluster, "kerf_dra_registered"), "kubelet to register the driver")
    yield Claims(ns)
    ns.empty()
    wait_for(lambda: not records(cluster), "all claims to be unprepared")
    assert not spec_path(cluster).exists()


@pytest.fixture
def cards(cluster):
    """The UUIDs of node1's A10, T4 and two A100 cards."""
    return [card["id"] for card in cluster.cards("node1")]


def records(cluster):
    return list((cluster.dir / f"node1/kubelet/plugins/{DRIVER}/kerf-claims").glob("*.json"))


def spec_path(cluster):
    return cluster.dir / "node1/cdi/kerf-claims.json"


def files_of(cluster, uid):
    return cluster.dir / f"node1/kerf/containers/{uid}_0"


def slices_of(cluster, node="node1"):
    return cluster.api.items(f"{SLICES}?fieldSelector=spec.nodeName={node},spec.driver={DRIVER}")


def devices_of(cluster):
    return {one["name"]: one for item in slices_of(cluster) for one in item["spec"]["devices"]}


def seen(ns, thing, name="main"):
    """{UUID: MiB} as CUDA shows them."""
    return dict(ns.report(thing, name)[1])


def metric(cluster, name, **labels):
    lines = re.findall(rf"(?m)^{name}(?:{{(.*)}})? (\S+)$", cluster.metrics(cluster.agent("node1")))
    wanted = {f'{key}="{value}"' for key, value in labels.items()}
    return next((float(value) for text, value in lines if wanted <= set(text.split(","))), None)


def health_list(cluster):
    """{device: healthy}, from the first message of the stream that kubelet would follow."""
    path = cluster.dir / f"node1/kubelet/plugins_registry/{DRIVER}-reg.sock"
    with grpc.unix_socket("connect", path) as client:
        client.settimeout(30)
        call = grpc.headers(1, {":path": "/v1alpha1.DRAResourceHealth/NodeWatchResources"})
        call += grpc.frame(grpc.DATA, grpc.END_STREAM, 1, grpc.prefixed(b""))
        client.sendall(grpc.PREFACE + grpc.frame(grpc.SETTINGS, 0, 0) + call)
        message = next(frame[3] for frame in grpc.frames(client) if frame[0] == grpc.DATA)
    found = re.findall(rb"node1\x12.(gpu-[-\w]+)\x10(.)", message, re.S)
    return {name.decode(): health == b"\1" for name, health in found}


def wait_restarted(ns, thing):
    def restarted(one):
        return all(s["restartCount"] and "running" in s["state"] for s in statuses_of(one))

    ns.wait([thing], restarted, "its containers to run again", timeout=120)


def test_the_cards_are_published_and_the_slice_is_kept(cluster, cards):
    facts = facts_of(cluster)
    assert [card["uuid"] for card in facts["cards"]] == cards and len(facts["models"]) == 3
    name = f"gpu-{facts['cards'][1]['minor']}"
    t4 = wait_for(lambda: devices_of(cluster).get(name), "a ResourceSlice")
    attributes = {key: next(iter(value.values())) for key, value in t4["attributes"].items()}
    expected = {"uuid": cards[1], "type": "gpu", "productName": "Tesla T4", "brand": "Nvidia"}
    expected |= {"architecture": "Turing", "addressingMode": "HMM", "driverVersion": "595.45.4"}
    expected |= {"cudaComputeCapability": "7.5.0", "cudaDriverVersion": "13.2.0"}
    assert {key: attributes[key] for key in expected} == expected
    assert t4["capacity"]["memory"]["value"] == "15Gi"
    assert health_list(cluster) == dict.fromkeys(devices_of(cluster), True)

    [before] = slices_of(cluster)
    path = f"{SLICES}/{name_of(before)}"
    cluster.api.patch(path, {"spec": {"devices": before["spec"]["devices"][:1]}})
    wait_for(lambda: len(devices_of(cluster)) == 4, "the edit to be undone")
    cluster.api.delete(path)
    wait_for(lambda: slices_of(cluster), "the slice to be made again")
    # This API server drops allowMultipleAllocations, which must not be taken for an edit.
    start = (cluster.dir / "audit.log").stat().st_size
    time.sleep(2.5)
    assert len([call for call in cluster.audit(start) if path in call["requestURI"]]) <= 1


def test_an_agent_can_change_no_slice_but_its_own(cluster):
    owner = {"kind": "Pod", "apiVersion": "v1", "name": name_of(cluster.agent("node1"))}
    tokens = "/api/v1/namespaces/kerf/serviceaccounts/kerf-agent/token"
    token = cluster.api.create(tokens, {"spec": {"boundObjectRef": owner}})["status"]["token"]

    def allowed(method, target, body):
        command = ["curl", "--silent", "--noproxy", "*", "--cacert", cluster.dir / "server.crt"]
        command += ["--oauth2-bearer", token, "--request", method, "--json", json.dumps(body)]
        reply = cluster.script("exec", *command, f"https://127.0.0.1{target}?dryRun=All")
        assert '"Failure"' not in reply or "kerf's agent may" in reply, reply
        return '"Failure"' not in reply

    def may_create(name=f"node1-{DRIVER}-9", pool="node1", **changes):
        spec = {"driver": DRIVER, "nodeName": "node1"}
        spec |= {"pool": {"name": pool, "generation": 1, "resourceSliceCount": 1}} | changes
        return allowed("POST", SLICES, {"metadata": {"name": name}, "spec": spec})

    assert may_create()
    assert not may_create(nodeName="node2") and not may_create(nodeName=None, allNodes=True)
    assert not may_create(driver="nic.example.com") and not may_create(pool="node2")
    assert not may_create(name=f"node2-{DRIVER}-9")
    [other] = wait_for(lambda: slices_of(cluster, "node2"), "node2's slice")
    assert not allowed("DELETE", f"{SLICES}/{name_of(other)}", {"dryRun": ["All"]})


def test_claims_add_up_are_shared_and_are_counted(cluster, make_namespace, ns, claims, cards):
    a10, t4, *_ = cards
    share = ns.bind(pod("share", container(gpu=1, gpumem=3000)), "node1", f"{t4},NVIDIA,3000,0:;")
    claims.add("common", Result(t4, 6000))
    claims.add("two", Result(t4, 1000, request="gpu/small"), Result(a10, 2000, request="other"))
    holder = claimant("main", "common", then="exec gpu-probe --alloc 4000 --hold")
    first = claims.start(claiming("first", holder))
    assert seen(ns, first) == {t4: 6000} and seen(ns, share) == {t4: 3000}
    ns.wait_log(first, "main", "alloc 4000 MiB: ok")

    greedy = claimant("main", "common", then=f"gpu-probe --alloc 2500 --alloc 1500; {STAY}")
    others = claimant("one", "two/gpu"), claimant("both", "common", "two"), claimant("none")
    # Kubelet 1.34 prepares none of a pod's claims that come after one which is prepared already.
    second = claims.start(claiming("second", *others, greedy))
    log = ns.wait_log(second, "main", "alloc 1500 MiB: ok")
    assert "alloc 2500 MiB: CUDA_ERROR_OUT_OF_MEMORY" in log
    assert seen(ns, second, "both") == {t4: 7000, a10: 2000}
    assert seen(ns, second, "one") == {t4: 1000} and not ns.device_nodes(second, "none")

    watchers = Claims(make_namespace(labels={"resource.kubernetes.io/admin-access": "true"}))
    watchers.add("all", Result(t4, admin=True))
    watchers.add("whole", Result(cards[2]), by_kerf=False)
    watcher = watchers.start(claiming("w", claimant("main", "all"), claimant("b", "all", "whole")))
    assert seen(watchers.ns, watcher) == {t4: 15360 - 443}
    assert seen(watchers.ns, watcher, "b") == {t4: 15360 - 443, cards[2]: 40960 - 620}
    watchers.ns.empty()

    labels = {"namespace": ns.name, "pod": "first", "container": "main", "device_uuid": t4}
    shown = "hami_container_device_memory_bytes"
    wait_for(lambda: metric(cluster, shown, **labels) == (4000 + CONTEXT) * MIB, "its usage")
    assert metric(cluster, "hami_vgpu_memory_limit_bytes", **labels) == 6000 * MIB
    assert metric(cluster, "kerf_card_outside_memory_bytes", device_uuid=t4) == 0
    assert not troubles(cluster)


def test_neither_a_claim_nor_a_share_can_overfill_the_others_card(cluster, ns, claims, cards):
    def share(name):
        manifest = pod(name, container(gpu=1, gpumem=9000))
        return ns.bind(manifest, "node1", f"{cards[1]},NVIDIA,9000,0:;")

    claims.add("first", Result(cards[1], 9000))
    first = claims.start(claiming("first", claimant("main", "first", then=LINGER)))
    assert seen(ns, first) == {cards[1]: 9000}
    [refused] = ns.wait_failed([share("refused")])
    assert "would overfill" in refused["status"]["message"]

    # Control would take the room to be free at once.
    ns.delete(first, force=True)
    [successor] = ns.wait_granted([share("successor")])

    claims.add("late", Result(cards[1], 9000))
    late = claims.start(claiming("late", claimant("main", "late")))
    assert "18000 of 15360 MiB" in ns.wait_event(late, "ClaimWaits")
    assert not records(cluster)
    ns.delete(successor)
    assert seen(ns, late) == {cards[1]: 9000}
    assert not cluster.events(late, "FailedPrepareDynamicResources")


def test_a_claimed_loan_is_paused_for_a_claimed_owner(cluster, ns, claims, cards):
    def working(name):
        manifest = worker(name, None)
        [main] = manifest["spec"]["containers"]
        main["resources"] = {"claims": [{"name": name}]}
        return claims.start(claiming(name, main, volumes=manifest["spec"]["volumes"]))

    def told(uid):
        file = files_of(cluster, uid) / "grant/contention"
        return file.exists() and file.read_text().split()[-1]

    own = claims.add("owner", Result(cards[1], 2000, 100))
    lent = claims.add("loan", Result(cards[1], 2000, 50), loan=True)
    owner, borrower = working("owner"), working("loan")
    for one in owner, borrower:
        ns.wait_log(one, "main", "alloc 1 MiB: ok")
    set_to_work(cluster, ns.latest(borrower))
    node = CutNode(cluster, "node1")
    wait_for(lambda: told(lent) == "alone", "the loan to be let run")
    wait_for(lambda: cards[1] in node.annotations().get("kerf.io/idle-cards", ""), "an idle card")
    set_to_work(cluster, ns.latest(owner))
    wait_for(lambda: told(lent) == "outranked", "the loan to be paused")
    assert told(own) == "alone"
    assert "priority 2147483647" in (files_of(cluster, lent) / "grant/limits").read_text()


@pytest.fixture
def cut(cluster, ns, cards):
    """node1, whose last card has two 3g.20gb slices."""
    node = CutNode(cluster, "node1")
    node.label("mig")
    node.wait_settled(cards[2:])
    assert node.apply(cards[3], [("3g.20gb", 0), ("3g.20gb", 4)]) == APPLIED
    yield node
    ns.empty()
    node.restore()


def test_a_claimed_slice_is_used_and_is_not_destroyed(cluster, ns, claims, cards, cut):
    place, slice_id = ("3g.20gb", 4), f"{cards[3]}-3g.20gb-4"
    uuid = cut.hardware(cards[3])[place]
    claims.add("slice", Result(slice_id))
    user = claims.start(claiming("user", claimant("main", "slice")))
    assert list(seen(ns, user).values()) == [20224] and cut.devices_of(ns, user) == [uuid]

    def used():
        return [one["start"] for one in cut.layouts()[cards[3]]["slices"] if one.get("used")]

    wait_for(lambda: used() == [4], "the slice to be reported as used")
    resource = "nvidia.com/mig-3g.20gb"
    wait_for(lambda: cluster.api.get(cut.path)["status"]["allocatable"].get(resource) == "2", "two")
    [greedy] = ns.wait_failed([ns.bind(pod("greedy", container(**{"mig-3g.20gb": 2})), "node1")])
    assert f"held by the claim {ns.name}/slice" in greedy["status"]["message"]
    assert cut.apply(cards[3], [("7g.40gb", 0)]) == FAILED
    assert cut.hardware(cards[3])[place] == uuid

    name = f"gpu-{facts_of(cluster)['cards'][3]['minor']}-mig-3g20gb-9-4"
    listed = wait_for(lambda: devices_of(cluster).get(name), "the slice in a ResourceSlice")
    assert listed["attributes"]["uuid"]["string"] == uuid
    assert listed["capacity"]["copyEngines"]["value"] == "3"
    ns.delete(user)
    wait_for(lambda: not used(), "the slice to be free")


def test_the_next_agent_restores_a_claims_files(cluster, ns, claims, cards):
    uid = claims.add("kept", Result(cards[1], 6000))
    holder = claimant("main", "kept", then="exec gpu-probe --alloc 4000 --hold")
    kept = claims.start(claiming("kept", holder, restartPolicy="Always"))
    ns.wait_log(kept, "main", "alloc 4000 MiB: ok")
    with without_agent(cluster, "node1"):
        spec_path(cluster).unlink()
        shutil.rmtree(files_of(cluster, uid))
    wait_for(spec_path(cluster).exists, "the CDI spec")
    cluster.settle()
    assert metric(cluster, "kerf_prepared_claims") == 1
    cluster.kill(kept, "main")
    wait_restarted(ns, kept)
    assert seen(ns, kept) == {cards[1]: 6000}
    assert metric(cluster, "kerf_claim_prepares_total") == 0


@thorough
def test_claims_outlive_kubelet_and_a_reboot(cluster, ns, claims, cards):
    uid = claims.add("kept", Result(cards[1], 6000))
    kept = claims.start(claiming("kept", claimant("main", "kept"), restartPolicy="Always"))
    seen(ns, kept)
    [before] = wait_for(lambda: slices_of(cluster), "a ResourceSlice")
    cluster.restart_kubelet("node1")

    def is_new():
        return [s for s in slices_of(cluster) if s["metadata"]["uid"] != before["metadata"]["uid"]]

    wait_for(is_new, "the slice to be made again")
    claims.add("next", Result(cards[1], 2000))
    assert seen(ns, claims.start(claiming("next", claimant("main", "next")))) == {cards[1]: 2000}

    # A reboot ends every container, and empties /run. It can lose files that were not synced.
    agent = cluster.agent("node1")
    kills = cluster.signaller(agent, "agent"), cluster.signaller(kept, "main")
    ctr = "ctr", "--namespace=k8s.io"
    own = f'labels."io.kubernetes.pod.uid"=={kept["metadata"]["uid"]}'
    query = f'{own},labels."io.cri-containerd.kind"==sandbox'
    sandbox = cluster.on_node("node1", *ctr, "containers", "list", "--quiet", query).strip()
    cluster.kill_daemon("node1/kubelet", "STOP")
    try:
        for kill in kills:
            kill(signal.SIGKILL)
        cluster.on_node("node1", *ctr, "tasks", "kill", "--signal=9", sandbox)
        spec_path(cluster).unlink()
        shutil.rmtree(files_of(cluster, uid))
        for record in records(cluster):
            if uid in record.name:
                record.write_text("")
    finally:
        cluster.kill_daemon("node1/kubelet")
    wait_restarted(ns, kept)
    assert seen(ns, kept) == {cards[1]: 6000}


@thorough
def test_a_claim_that_never_fits_is_refused_with_the_reason(ns, claims, cards):
    claims.add("large", Result(cards[1], 16000))
    large = claims.start(claiming("large", claimant("main", "large")))
    assert "16000 of 15360 MiB" in ns.wait_event(large, "FailedPrepareDynamicResources")


@thorough
def test_a_claims_pod_is_told_that_its_card_has_failed(cluster, ns, claims, cards):
    claims.add("sick", Result(cards[1], 1000))
    for user in "first", "second":
        seen(ns, claims.start(claiming(user, claimant("main", "sick"))))
    name, node = f"gpu-{facts_of(cluster)['cards'][1]['minor']}", CutNode(cluster, "node1")
    with repeated(lambda: node.sim("xid", 1, 79)):
        wait_troubles(
            cluster, ("CardUnhealthy", None), ("CardLost", "first"), ("CardLost", "second")
        )
        assert [device for device, healthy in health_list(cluster).items() if not healthy] == [name]
    wait_troubles(cluster)


@thorough
def test_no_device_is_listed_while_the_driver_is_gone(cluster, driver):
    wait_for(lambda: slices_of(cluster), "a ResourceSlice")
    driver.unmount()
    wait_for(lambda: not slices_of(cluster), "the slice to go", timeout=20)
    driver.mount(NEWER)
    devices = wait_for(lambda: devices_of(cluster), "the slice to return").values()
    assert {one["attributes"]["driverVersion"]["version"] for one in devices} == {"595.58.3"}


@thorough
def test_the_facts_go_when_dra_is_switched_off(cluster):
    assert facts_of(cluster)
    cluster.configure(dra={"enabled": False})
    wait_for(lambda: not facts_of(cluster), "the annotation to go")
