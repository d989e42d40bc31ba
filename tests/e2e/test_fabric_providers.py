"""Cards come from FTI's and NEC's simulated servers, which take no call twice for the same."""

# Fixtures are imported from test_fabric.py, and then named as arguments.
# ruff: noqa: F811
import itertools
import json
import os
from urllib.parse import quote

import pytest
from fabric_fti import id_of
from fabric_nec import device_id

from e2e.api import wait_for
from e2e.fabric import API, Control, Request
from e2e.fabric_providers import OnceKilledControl, providing
from e2e.pods import container, pod
from e2e.test_fabric import generation_of, is_there, node, scope, user  # noqa: F401

THOROUGH = os.environ.get("KERF_THOROUGH")
thorough = pytest.mark.skipif(not THOROUGH, reason="slow; set KERF_THOROUGH")
A30 = "NVIDIA-A30"
FAILED_STATES = {
    "CM": (["ADD_FAILED"], ["REMOVE_FAILED"]),
    "FM": ([], ["the switch does not answer"]),
    "NEC": (["FAILED"], ["CANCELED"]),
}
LIVES = list(itertools.product(FAILED_STATES, ["kills", "lost replies"], ["succeeds", "fails"]))
SAMPLE = [(provider, "lost replies", "succeeds") for provider in ("CM", "NEC")]


def moves(manager):
    return [how for _, _, how in manager.hardware.history]


@pytest.mark.parametrize("provider, trouble, path", LIVES if THOROUGH else SAMPLE)
@pytest.mark.usefixtures("node")
def test_a_request_gets_its_own_card_and_gives_it_back(
    cluster, ns, scope, tmp_path, provider, trouble, path
):
    """The node also has a card of that model which an administrator has attached."""
    kills = trouble == "kills"
    with (
        providing(cluster, tmp_path, provider, "t4,a30:3") as manager,
        OnceKilledControl(
            cluster,
            tmp_path,
            *manager.flags,
            f"--fabric-timeout={16 if kills else 300}",
            dies_after_each_write=kills,
        ) as control,
    ):
        theirs = manager.hardware.cards[1]
        manager.hardware.dark = True  # so that it need not be released at the end
        manager.hardware.move(theirs, "node1")
        manager.hardware.dark = False
        lost = []

        def loses(call):
            if not call.is_change:
                return False
            if kills:
                return control.kill_once_for(call.text, len(manager.changes))
            lost.append(call)
            return True

        manager.loses, manager.delay, manager.lag = loses, 0.2, 0.3
        if path == "fails":
            manager.faults.attaches, manager.faults.detaches = map(list, FAILED_STATES[provider])
            if provider == "FM":
                manager.faults.late = [504]
        request = Request(cluster, scope, "gpu", A30, 1)
        wait_for(
            lambda: request.status().get("state") in ("Online", "Running"), "a card", timeout=240
        )
        [card] = [c for c in manager.hardware.cards if c.node and c is not theirs]
        fabric_id = device_id(card) if provider == "NEC" else id_of(card.uuid)
        [shown] = request.cards_in(request.status())
        assert (shown["device_id"], shown["cdi_device_id"]) == (card.uuid, fabric_id)
        cluster.api.delete(request.path)
        wait_for(lambda: not cluster.api.accepts("GET", request.path), "its end", timeout=240)
        assert theirs.node == "node1" and moves(manager) == ["plugged", "plugged", "clean"]
        assert manager.faults == type(manager.faults)() and not getattr(manager, "failed", None)
        manager.hardware.move(theirs, None)
    assert len(control.kills) > 12 if kills else len(lost) >= 2
    print(f"{len(control.kills)} kills")


@pytest.mark.usefixtures("node")
def test_credentials_reach_no_log_event_or_status_and_tokens_are_renewed(
    cluster, ns, scope, tmp_path
):
    with providing(cluster, tmp_path, "FM by providerID", "a30") as manager:
        manager.echoes, manager.token_seconds = True, 3600
        true = dict(manager.credentials)
        manager.credentials["password"] = "another"
        with Control(cluster, tmp_path, *manager.flags, "--log-level=debug") as control:
            request = Request(cluster, scope, "gpu", A30, 1)
            said = [request.wait_said(r"logging in .*invalid_grant: wrong credentials: \*\*\* \*")]
            manager.faults.statuses = [403] * 100
            manager.credentials = true
            said.append(request.wait_said(r"HTTP 403: E000500: .*order: Bearer \*\*\*"))
            assert len(manager.tokens) == 1

            # The server ends the token early. The call that meets a 401 may be made again.
            def end_token(call):
                if call.is_change and len(manager.tokens) == 1:
                    manager.tokens = dict.fromkeys(manager.tokens, 0)
                    manager.faults.statuses, manager.token_seconds = [], 2
                return 0

            manager.hangs = end_token
            manager.loses = lambda call: call.is_change and bool(manager.hardware.history)
            request.wait_online(1)
            request.delete()
        assert moves(manager) == ["plugged", "clean"] and len(manager.tokens) > 1
    events = json.dumps(cluster.api.items("/api/v1/events"))
    assert "Bearer ***" in events
    everything = control.log.read_text() + events + json.dumps(said)
    for secret in [true["password"], true["client_secret"], *manager.tokens]:
        assert secret[-12:] not in everything and quote(secret, safe="")[:16] not in everything


@thorough
@pytest.mark.parametrize("provider", ["CM", "FM by providerID", "NEC"])
@pytest.mark.usefixtures("node")
def test_a_call_that_hangs_past_a_restart_and_a_deletion_strands_no_card(
    cluster, ns, scope, tmp_path, provider
):
    with (
        providing(cluster, tmp_path, provider, "a30:2") as manager,
        Control(cluster, tmp_path, *manager.flags) as control,
    ):
        request = Request(cluster, scope, "gpu", A30, 1)

        def hangs(call):
            if call.is_change and control.kill_once_for("the call"):
                request.wait_said("not asked again while a card may still come")
                cluster.api.delete(request.path)
                request.wait(lambda status: status["state"] == "Cleanup", "the deletion")
            return 0

        manager.hangs = hangs
        wait_for(lambda: moves(manager), "the card", timeout=120)
        request.wait_gone()
    assert moves(manager) == ["plugged", "clean"]


@thorough
@pytest.mark.usefixtures("node")
def test_an_apply_that_is_suspended_is_waited_for_past_every_deadline(cluster, ns, scope, tmp_path):
    with (
        providing(cluster, tmp_path, "NEC", "a30:2") as manager,
        Control(cluster, tmp_path, *manager.flags, "--fabric-timeout=10"),
    ):
        manager.faults.attaches = ["SUSPENDED"]
        request = Request(cluster, scope, "gpu", A30, 1)
        request.wait_said("layout-apply .* is SUSPENDED .overdue")
        manager.finish(manager.applies[0])
        request.wait_online(1)
        manager.lists_applies = False
        request.delete()
    assert moves(manager) == ["plugged", "clean"]


@thorough
@pytest.mark.usefixtures("node")
def test_the_operators_variables_and_secret_serve_a_second_generation_request(
    cluster, ns, tmp_path, make_namespace, monkeypatch
):
    with generation_of(cluster, ns, 2), providing(cluster, tmp_path, "FM", "a30:3") as manager:
        home = make_namespace("composable-resource-operator-system")
        files = {file.name: file.read_text() for file in manager.hardware.secret_dir.iterdir()}
        files["certificate"] = files.pop("ca.crt")
        secret = {"metadata": {"name": "credentials"}, "stringData": files}
        cluster.api.create(f"/api/v1/namespaces/{home.name}/secrets", secret)
        for name, value in manager.variables.items():
            monkeypatch.setenv(name, value)
        manager.token_seconds = 4
        with Control(cluster, tmp_path, "--fabric-check=1"):
            request = Request(cluster, None, "gpus", A30, 2)
            first, second = request.wait_online(2)
            [tenant] = ns.run(user("tenant", first))
            [card] = [card for card in manager.hardware.cards if card.uuid == second]
            card.health = "Warning"
            request.wait_said("its health as Warning")
            [name] = [
                n for n, c in request.status()["resources"].items() if c["device_id"] == second
            ]
            marked = {"metadata": {"annotations": {"cohdi.io/delete-device": "true"}}}
            cluster.api.patch(f"{API}/composableresources/{name}", marked)
            request.resize(1)
            assert request.wait_online(1) == [first] and is_there(ns, tenant)
            wait_for(lambda: len(manager.tokens) > 2, "tokens to be renewed")
            request.delete()
    assert moves(manager) == ["plugged", "plugged", "clean", "clean"]


@pytest.fixture
def charts_fti(shared_cluster, tmp_path):
    """The Secret's namespace must exist before the chart puts a Role there."""
    api, home = shared_cluster.api, "/api/v1/namespaces/fti"
    with providing(shared_cluster, tmp_path, "CM", "a30", "192.0.2.1", 5061) as manager:
        files = {file.name: file.read_text() for file in manager.hardware.secret_dir.iterdir()}
        api.create("/api/v1/namespaces", {"metadata": {"name": "fti"}})
        api.create(f"{home}/secrets", {"metadata": {"name": "login"}, "stringData": files})
        yield manager
        api.delete(f"{home}/secrets/login")


@thorough
@pytest.mark.chart(
    fabric={
        "provider": "fti_cdi",
        "endpoint": "192.0.2.1:5061",
        "fti": {
            "api": "CM",
            "tenant": id_of("tenant"),
            "cluster": id_of("cluster"),
            "secret": "fti/login",
        },
        "pool": {"cards": [{"model": A30, "memory": 24576, "max": 2}], "idleSeconds": 2},
    }
)
def test_the_charts_control_serves_waiting_pods_while_fti_has_cards(charts_fti, cluster, ns):
    def wants_a30(name):
        only = {"nvidia.com/use-gputype": "A30"}
        return pod(name, container(gpu=1, gpumem=24000), on="node1", annotations=only)

    ns.run(wants_a30("first"))
    ns.create(wants_a30("second"))
    node1 = cluster.api.get("/api/v1/nodes/node1")
    wait_for(lambda: "no free" in json.dumps(cluster.events(node1, "AttachFailed")), "the event")
    assert len(charts_fti.changes) == 1
    ns.empty()
    wait_for(lambda: moves(charts_fti) == ["plugged", "clean"], "the idle card to go back")
