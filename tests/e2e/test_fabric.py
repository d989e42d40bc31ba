"""Cards come from a fabric and go back, whatever fails in between.

Most tests run their own control beside the chart's, which has no fabric and must keep out of it.
"""

import itertools
import os
import subprocess
from contextlib import contextmanager, suppress

import pytest

from e2e.api import ApiError, wait_for
from e2e.claims import OF_CARD, wants
from e2e.claims import user as claim_user
from e2e.cluster import ROOT
from e2e.driver import HELD_BY_MONITOR, hold_open
from e2e.fabric import API, Control, Request, install_crds, installed_generation, offer, serving
from e2e.gangs import Gang
from e2e.pods import booking, container, has_ended, name_of, pod
from e2e.queries import ask_why

THOROUGH = os.environ.get("KERF_THOROUGH")
NODE = "/api/v1/nodes/node1"
A100 = "NVIDIA-A100-SXM4-40GB"  # node1 has two of its own
DEPLOY = "nvidia.com/gpu.deploy."
OPERATOR_LABELS = {
    f"{DEPLOY}driver": "true",
    f"{DEPLOY}dcgm": "true",
    f"{DEPLOY}dcgm-exporter": "on",
}


def looks(cluster, path=NODE):
    node = cluster.api.get(path)
    marks = {k for k in node["metadata"].get("annotations", {}) if "fabric" in k or "release" in k}
    # On a new cluster, lending adds its labels some seconds after kerf is ready.
    labels = {k: v for k, v in node["metadata"]["labels"].items() if "koordinator.sh/" not in k}
    return labels, bool(node["spec"].get("unschedulable")), marks


def machine(cluster):
    """The UUID and the state of each card in node1's machine."""
    state = {"KERF_SIM_STATE": cluster.dir / "node1/sim"}
    lines = subprocess.check_output([ROOT / "build/sim/kerf-sim", "list"], env=state, text=True)
    return {line.split()[1]: line.split()[3] for line in lines.splitlines()}


@pytest.fixture
def node(cluster):
    """node1, as the GPU Operator labels it. It must end as it began, with all its own cards."""
    cluster.api.patch(NODE, {"metadata": {"labels": OPERATOR_LABELS}})
    before, cards, offered = looks(cluster), machine(cluster), cluster.cards("node1")
    yield
    with suppress(AssertionError):
        wait_for(lambda: looks(cluster) == before, "the node to be as it was", timeout=20)
    assert looks(cluster) == before
    cluster.api.patch(NODE, {"metadata": {"labels": dict.fromkeys(OPERATOR_LABELS)}})
    assert machine(cluster) == cards
    wait_for(lambda: cluster.cards("node1") == offered, "the node's own cards", timeout=20)


@contextmanager
def generation_of(cluster, ns, generation):
    """Gives the namespace for requests: none in the second generation."""
    before = installed_generation(cluster)
    if generation != before:
        install_crds(cluster, generation)
    try:
        yield ns.name if generation == 1 else None
        assert generation == 1 or cluster.api.items(f"{API}/composableresources") == []
    finally:
        if generation != before:
            install_crds(cluster, before)


@pytest.fixture
def scope(cluster, ns):
    """The namespace for requests of whichever generation the cluster has."""
    return ns.name if installed_generation(cluster) == 1 else None


@pytest.fixture
def first_generation(cluster, ns):
    with generation_of(cluster, ns, 1):
        yield


def user(name, card, **options):
    """A pod with a process on the card."""
    return pod(
        name, container(gpu=1, gpumem=1000, then="gpu-probe --hold & wait"), card=card, **options
    )


def is_there(ns, some_pod):
    now = ns.cluster.watch.by_uid.get(some_pod["metadata"]["uid"])
    return bool(now) and "deletionTimestamp" not in now["metadata"]


# The faults are errors, refusals, stale ETags and failed tasks. The unit tests have each of them at
# each write, with a kill at each step, so the sample need not pay for those.
TROUBLES = ["kills", "faults, kills", "lost replies", "faults, lost replies", "calm"]
LIVES = list(itertools.product([1, 2], ["redfish", "sunfish"], TROUBLES))
SAMPLE = [(1, "redfish", "lost replies"), (2, "sunfish", "lost replies")]


@pytest.mark.parametrize("generation, provider, trouble", LIVES if THOROUGH else SAMPLE)
def test_a_request_is_served_resized_and_deleted(
    cluster, ns, node, tmp_path, generation, provider, trouble
):
    own = cluster.card("node1", "A100")["id"]
    bystander = ns.create(user("bystander", own))
    with (
        generation_of(cluster, ns, generation) as namespace,
        serving(cluster, tmp_path, "t4,a100-40gb:3", provider == "sunfish") as fabric,
        Control(
            cluster, tmp_path, *fabric.flags, dies_after_each_write="kills" in trouble
        ) as control,
    ):
        lost = set()

        def loses(method, path, body):
            if "kills" in trouble:
                is_write = method != "GET" and "Sessions" not in path
                return is_write and control.kill_once_for(path, body, len(fabric.history))
            # Each call once for each move of a card: a session's only at first.
            call = method, path, body, 0 if "Sessions" in path else len(fabric.history)
            is_new = "lost replies" in trouble and call not in lost
            lost.add(call)
            return is_new

        def break_next_change(*statuses):
            assert not (fabric.fail_next or fabric.stale or fabric.failing_tasks)
            if "faults" in trouble:
                fabric.fail_next = list(statuses)
                fabric.stale = fabric.failing_tasks = int(provider == "redfish")

        fabric.loses, fabric.delay = loses, 0.2 if trouble != "calm" else 0
        break_next_change(409)
        request = Request(cluster, namespace, "gpus", A100, 1)
        [first] = request.wait_online(1)
        [tenant] = ns.run(user("tenant", first))
        request.resize(2)
        both = request.wait_online(2)
        assert sorted(both) == sorted(card.uuid for card in fabric.cards if card.node == "node1")
        assert set(both) < {card["id"] for card in cluster.cards("node1")} and first in both
        if generation == 2:
            [name] = [
                n for n, c in request.status()["resources"].items() if c["device_id"] != first
            ]
            marked = {"metadata": {"annotations": {"cohdi.io/delete-device": "true"}}}
            cluster.api.patch(f"{API}/composableresources/{name}", marked)
        break_next_change(503)
        request.resize(1)
        [kept] = request.wait_online(1)
        if provider == "redfish":  # Sunfish cannot be told which card to take
            assert kept == first and is_there(ns, tenant)
        break_next_change()
        request.delete()
        assert not is_there(ns, tenant) and is_there(ns, bystander)

    moves = [how for _, _, how in fabric.history]
    up, down = "plugged", "clean"
    assert moves == (
        [up, up, down, down] if provider == "redfish" else [up, up, down, down, up, down]
    )
    assert len(control.kills) > 30 if "kills" in trouble else not control.kills
    print(f"{len(control.kills)} kills, {len(lost)} calls")


def test_a_short_fabric_gives_what_it_has_and_rivals_get_cards_of_their_own(
    cluster, scope, node, tmp_path
):
    """The fabric has only the oldest parts of Redfish, and five cards that must not be chosen."""
    with serving(cluster, tmp_path, "a30:7") as fabric, Control(cluster, tmp_path, *fabric.flags):
        fabric.bare = True
        double, far, absent, sick, reserved = fabric.cards[:5]
        double.gpus, far.zone, absent.gpu_state = 2, 2, "Absent"
        sick.health, reserved.reserved = "Critical", True
        big = Request(cluster, scope, "big", "A30", 4)
        status = big.wait_said(
            "^2 of 4 attached: the fabric has no free A30 for node node1: Card0 has 2 processors.*"
            "; Card1 is in no zone .*; Card2 has a GPU that is Absent; 2 more will not do"
        )
        if scope:
            assert (status["state"], status["wanted"], status["attached"]) == ("Pending", 4, 2)
        assert cluster.events(big.object, status["state"])
        rival = Request(cluster, scope, "rival", "NVIDIA-A30", 1)
        rival.wait_said("^0 of 1 attached: the fabric has no free NVIDIA-A30")
        fabric.stock("a30:3")
        cards = big.wait_online(4) + rival.wait_online(1)
        assert sorted(cards) == sorted(card.uuid for card in fabric.cards[5:])
        big.delete()
        assert rival.wait_online(1) == cards[4:]
        rival.delete()
        reserved.reserved = False


def test_a_card_is_online_only_when_the_node_can_use_it(cluster, scope, node, tmp_path):
    with serving(cluster, tmp_path, "a30:3") as fabric:
        fabric.cards[0].client, fabric.cards[1].client = "another tenant", fabric.credentials[0]
        fabric.failing, fabric.dark = 503, True
        authority = fabric.secret_dir / "ca.crt"
        true_authority = authority.read_text()
        authority.write_text((cluster.dir / "server.crt").read_text())
        with Control(cluster, tmp_path, *fabric.flags):
            request = Request(cluster, scope, "gpus", "A30", 1)
            request.wait_said("logging in .*certificate")
            authority.write_text(true_authority)
            request.wait_said("HTTP 503: the fabric is out of order .deadline 20")
            fabric.failing = 0
            fabric.tokens.clear()
            request.wait_said("^0 of 1 attached: find on node1: waiting for the node's driver")

            [card] = [card for card in fabric.cards if card.node]
            with cluster.paused(cluster.agent("node1"), "agent"):
                fabric.plug(card)
                cluster.on_node("node1", "kerf-sim", "wear", card.uuid)
            status = request.wait_said(f"^0 of 1 .*{card.uuid}: it is unhealthy")
            assert status["state"] == ("Pending" if scope else "Updating")
            cluster.on_node("node1", "kerf-sim", "heal", card.uuid)
            assert request.wait_online(1) == [card.uuid] and len(fabric.history) == 1

            # One that never shows is not waited for when the request goes.
            request.resize(2)
            request.wait_said("waiting for the node's driver")
            request.delete()
    assert [how for _, _, how in fabric.history] == ["plugged", "plugged", "clean", "clean"]


def test_a_detach_waits_for_budgets_daemons_and_processes_unless_forced(
    cluster, ns, node, first_generation, tmp_path, create_object
):
    apps = f"/apis/apps/v1/namespaces/{ns.name}"
    template = pod("", container(), labels={"app": "dcgm"}, restartPolicy="Always")
    template["spec"]["nodeSelector"] = {f"{DEPLOY}dcgm": "true"}
    spec = {"selector": {"matchLabels": {"app": "dcgm"}}, "template": template}
    create_object(f"{apps}/daemonsets", {"metadata": {"name": "nvidia-dcgm"}, "spec": spec})
    with (
        serving(cluster, tmp_path, "a100-40gb:2") as fabric,
        Control(cluster, tmp_path, *fabric.flags, "--fabric-check=1"),
    ):
        request = Request(cluster, ns.name, "gpus", A100, 2)
        busy, vanishing = request.wait_online(2)
        [tenant] = ns.run(user("tenant", busy, labels={"app": "tenant"}))
        [dcgm] = [some for some in ns.pods() if "dcgm" in name_of(some)]

        # Someone else takes a card away.
        with fabric.lock:
            fabric.cards[1].zone = 2
            fabric.move(fabric.cards[1], None)
        request.wait_said("^1 of 2 attached: the fabric has no free")
        assert is_there(ns, tenant) and not is_there(ns, dcgm)
        assert vanishing not in {card["id"] for card in cluster.cards("node1")}

        budgets = f"/apis/policy/v1/namespaces/{ns.name}/poddisruptionbudgets"
        budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "tenant"}}}
        cluster.api.create(budgets, {"metadata": {"name": "keep"}, "spec": budget})
        request.resize(0)
        request.wait_said(f"drain on node1: waiting for pod {ns.name}/tenant to leave")
        assert looks(cluster)[1]
        request.wait_said("disruption budget")
        request.resize(1)
        assert request.wait_online(1) == [busy] and is_there(ns, tenant) and not looks(cluster)[1]

        # An administrator's cordon, and a process that is in no pod.
        cluster.api.delete(f"{budgets}/keep")
        cluster.api.patch(NODE, {"spec": {"unschedulable": True}})
        outside = {"KERF_SIM_STATE": cluster.dir / "node1/sim", "CUDA_VISIBLE_DEVICES": busy}
        outside["LD_LIBRARY_PATH"] = ROOT / "build/sim"
        probe = [ROOT / "build/sim/gpu-probe", "--alloc", "1", "--hold"]
        with subprocess.Popen(probe, env=outside, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert any("ok" in line for line in process.stdout)
                cluster.api.delete(request.path)
                assert request.wait_said("a process has it open")["state"] == "Cleanup"
                labels = looks(cluster)[0]
                assert [labels[key] for key in OPERATOR_LABELS] == ["true", "false", "false"]
                assert len(fabric.history) == 3 and all(map(has_ended, ns.pods()))
                force = {"metadata": {"annotations": {"kerf.io/force-detach": "true"}}}
                cluster.api.patch(request.path, force)
                request.wait_gone()
            finally:
                process.kill()
        assert [how for _, _, how in fabric.history[2:]] == ["surprise", "in-use"]
        assert looks(cluster)[1]
        cluster.api.patch(NODE, {"spec": {"unschedulable": None}})


def test_a_card_gets_past_a_failed_task_and_persistenced_and_a_monitor_is_named(
    cluster, ns, scope, node, driver, tmp_path
):
    with serving(cluster, tmp_path, "a30") as fabric, Control(cluster, tmp_path, *fabric.flags):
        fabric.delay, fabric.stale, fabric.failing_tasks = 0.05, 1, 1
        request = Request(cluster, scope, "gpu", "NVIDIA-A30", 1)
        [card] = request.wait_online(1)
        assert (fabric.stale, fabric.failing_tasks) == (0, 0)
        assert all("persistent=1" in line for line in driver.sim("list").splitlines())
        holder = hold_open(ns, "node1", card)
        cluster.api.delete(request.path)
        request.wait_said(HELD_BY_MONITOR)
        ns.delete(holder)
        request.wait_gone()
    assert [how for _, _, how in fabric.history] == ["plugged", "clean"]


def test_it_takes_over_from_the_operator_on_a_node_of_nvidias_plugin(
    cluster, ns, first_generation, make_namespace, tmp_path, create_object
):
    """The node has no kubelet, so the test plays kubelet's part, and the GPU Operator's."""
    path, other = "/api/v1/nodes/plain", make_namespace()
    six = "container-toolkit device-plugin driver gpu-feature-discovery dcgm dcgm-exporter".split()
    labels = {f"{DEPLOY}{name}": "true" for name in six[:5]}
    reserved = labels | {"node.kubernetes.io/composability": "old"}
    create_object("/api/v1/nodes", {"metadata": {"name": "plain", "labels": reserved}})

    offer(cluster, "plain", 1)
    tenant = other.bind(pod("tenant", container(gpu=1)), "plain")
    request = Request(cluster, ns.name, "old", "Tesla-T4", 1, "plain")
    assert request.wait_said("kerf has no fabric")["state"] == ""
    assert "finalizers" not in cluster.api.get(request.path)["metadata"]
    cluster.api.patch(request.path, {"metadata": {"finalizers": ["com.ie.ibm.hpsys/finalizer"]}})
    cluster.api.patch(f"{request.path}/status", {"status": {"state": "Online"}})
    with (
        serving(cluster, tmp_path, "t4:2", sunfish=True, others=["plain"]) as fabric,
        Control(cluster, tmp_path, *fabric.flags, "--fabric-timeout=8"),
    ):
        fabric.cards[0].node = "plain"
        request.wait_online(1)
        assert fabric.history == [] and looks(cluster, path)[0] == labels
        cluster.api.patch(request.path, {"spec": {"resources": {"memory": 40}}})
        request.resize(2)
        request.wait_said(f"settle on plain: waiting for pod {other.name}/tenant to start")
        cluster.api.patch(f"{other.pod_path(tenant)}/status", {"status": {"phase": "Running"}})
        request.wait_said("waiting for kubelet to offer more than 1 cards")
        offer(cluster, "plain", 2)
        request.wait_online(2)
        [ignored, *_] = wait_for(
            lambda: cluster.events(request.object, "FieldIgnored"), "a warning"
        )
        assert "spec.resources: memory" in str(ignored)

        cluster.api.delete(request.path)
        wait_for(lambda: not is_there(other, tenant), "the eviction")
        assert looks(cluster, path)[1] and len(fabric.history) == 1
        stopped = []
        fabric.before_unplug = lambda card: stopped.append(looks(cluster, path)[0])
        other.delete(tenant, force=True)
        request.wait_said("recount")
        offer(cluster, "plain", 0)
        request.wait_gone()
    assert stopped == [reserved | dict.fromkeys(labels, "false")] * 2
    assert looks(cluster, path) == (labels, False, set())


def test_a_second_generation_request_is_led_to_the_value_that_it_needs(
    cluster, ns, first_generation
):
    spec = {"resource": {"type": "gpu", "model": "A30", "size": 1, "target_node": "node1"}}
    body = {"kind": "ComposabilityRequest", "metadata": {"name": "new"}, "spec": spec}
    body["apiVersion"] = API.removeprefix("/apis/")
    with pytest.raises(ApiError, match="delete the CRD and set .* fabric.generation=2"):
        cluster.api.create(
            f"{API}/namespaces/{ns.name}/composabilityrequests?fieldValidation=Strict", body
        )


@pytest.fixture
def pool_fabric(shared_cluster, tmp_path):
    """Its Secret must exist before the chart is changed: kubelet is slow to show a later one."""
    api, secrets = shared_cluster.api, "/api/v1/namespaces/kerf/secrets"
    with serving(shared_cluster, tmp_path, "a30:4", address=("192.0.2.1", 5060)) as fabric:
        files = {file.name: file.read_text() for file in fabric.secret_dir.iterdir()}
        api.create(secrets, {"metadata": {"name": "fabric"}, "stringData": files})
        yield fabric
        api.delete(f"{secrets}/fabric")


@pytest.mark.chart(
    fabric={
        "provider": "redfish",
        "endpoint": "https://192.0.2.1:5060",
        "secret": "fabric",
        "pool": {"cards": [{"model": "A30", "memory": 24576, "max": 2}], "idleSeconds": 2},
    }
)
def test_the_charts_control_serves_waiting_pods_and_spreads_requests(
    pool_fabric, cluster, ns, node, kerf, claims
):
    def wants_a30(name, mib):
        only = {"nvidia.com/use-gputype": "A30"}
        return pod(name, container(gpu=1, gpumem=mib), on="node1", annotations=only)

    def attached():
        return [card.node for card in pool_fabric.cards if card.node]

    too_large = ns.create(wants_a30("too-large", 30000))
    assert "has no card with which it would fit" in kerf("why", f"{ns.name}/too-large")
    with cluster.paused(cluster.leader(), "kube-scheduler"):
        asked_about = ns.create(wants_a30("fits", 8000))
        assert "fit on node1 with cards from the pool" in kerf("why", f"{ns.name}/fits")
        ns.delete(asked_about)
    # kube-scheduler never brings this pod, so control attaches nothing for it.
    unbrought = wants_a30("unbrought", 8000)
    unbrought["spec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": "none"}}]
    unbrought = ns.create(unbrought)
    assert "it would fit with cards from the pool" in ask_why(ns, "unbrought")
    ns.delete(unbrought)
    of_a30 = wants(where=f"{OF_CARD}.productName.matches('A30')", memory="8000Mi")
    by_claim = ns.create(claim_user("by-claim", claims.template("a30", of_a30), on="node1"))
    [(card, mib)] = ns.report(by_claim)[1]
    pods = [by_claim, *ns.run(*(wants_a30(f"third-{i}", 8000) for i in range(2)))]
    assert (card, mib) == booking(pods[1])["main"][0][:2]
    assert attached() == ["node1"] and cluster.events(by_claim, "AttachingCard")
    later = ns.create_all([wants_a30(f"whole-{i}", 24000) for i in range(2)])
    [served] = wait_for(lambda: [p for p in map(ns.latest, later) if booking(p)["main"]], "a card")
    ns.wait_granted([served])
    assert attached() == ["node1"] * 2 and not cluster.events(too_large, "AttachingCard")
    assert 'kerf_fabric_cards{node="node1",for="pool"} 2' in cluster.metrics(cluster.leader())
    for some in later:
        ns.delete(some)
    wait_for(lambda: len(attached()) == 1, "the idle card to go back")
    assert all(is_there(ns, some) for some in pods)

    # The pool has one card left, which is attached only for a gang that then fits.
    def members(gang):
        return ns.create_all(
            [gang.marked(wants_a30(f"{gang.name}-{i}", 12000)) for i in range(gang.minimum)]
        )

    three = Gang(ns, "three", 3)
    unserved = members(three)
    wait_for(lambda: cluster.events(three.group, "GangWaiting"), "the larger gang's try")
    assert len(attached()) == 1 and not cluster.events(unserved[0], "AttachingCard")
    ns.wait_granted(members(Gang(ns, "two", 2)))
    ns.empty()

    with generation_of(cluster, ns, 2):
        spread = {"node": "", "allocation_policy": "differentnode"}
        request = Request(cluster, None, "spread", "A30", 3, **spread)
        request.wait_said("^2 of 3 attached: insufficient number of available nodes")
        wait_for(lambda: sorted(attached()) == cluster.nodes, "the pool's last card to go back")
        with pytest.raises(ApiError, match="spread already spreads A30"):
            Request(cluster, None, "rival", "A30", 1, **spread)
        memory = Request(cluster, None, "memory", "any", 1, type="cxlmemory")
        memory.wait_said('"cxlmemory" is not supported')
        memory.delete()
        request.delete()
    assert {how for _, _, how in pool_fabric.history} == {"plugged", "clean"}
