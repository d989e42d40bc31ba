"""Living beside NVIDIA's own software: its device plugin, its operator's CDI, a driver upgrade."""

import json
import os
import re
from base64 import b64decode
from pathlib import Path

import pytest

from e2e.api import wait_for
from e2e.grpc import other_plugin
from e2e.pods import booking, checkpoint_whole_card, container, node_of, pod

NODE = {"metadata": {"name": "node1"}}
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kerf/leases/kerf-agent-node1"


def share(name):
    return pod(name, container(gpu=1, gpumem=1234), on="node1")


@pytest.mark.parametrize(
    "socket, sign", [("nvidia-gpu.sock", "listens on"), ("other.sock", "lists its device GPU-")]
)
def test_u3_a_second_plugin_is_reported_and_the_resource_taken_back(cluster, ns, socket, sign):
    path = cluster.dir / "node1/kubelet/device-plugins" / socket
    cards = cluster.cards("node1")

    def clashes():
        text = cluster.metrics(cluster.agent("node1"))
        return int(re.search(r"(?m)^kerf_plugin_clashes_total (\d+)", text)[1])

    def serves_again():
        serving = "kerf_agent_serving 1" in cluster.metrics(cluster.agent("node1"))
        return serving and cluster.serves_all_cards("node1")

    before = clashes()
    with other_plugin(path, "nvidia.com/gpu", [card["id"] for card in cards]):
        wait_for(lambda: any(sign in e for e in cluster.events(NODE, "SecondPlugin")), "the event")
        wait_for(serves_again, "kerf's devices to be back")
        ns.run(share("beside"))
        assert clashes() == before + 1
    wait_for(path.with_name("nvidia-gpu.sock").exists, "kerf's socket")
    wait_for(serves_again, "kerf's devices to outlast the other plugin")
    ns.run(share("after"))


def test_u3_a_card_that_the_second_plugin_gave_away_meanwhile_is_closed(cluster, ns):
    holder = ns.bind(pod("holder", container()), "node1")
    card = cluster.cards("node1")[0]
    path = cluster.dir / "node1/kubelet/device-plugins/kubelet_internal_checkpoint"

    def closed():
        annotations = cluster.api.get("/api/v1/nodes/node1")["metadata"]["annotations"]
        return card["id"] in annotations.get("kerf.io/outside-memory", "")

    true = path.read_text()
    checkpoint_whole_card(cluster.dir / "node1/kubelet", holder, card["id"])
    try:
        wait_for(closed, "the card to count as taken")
    finally:
        path.write_text(true)
    wait_for(lambda: not closed(), "the card to be open again")


def test_u3_with_the_operators_cdi_on_cards_are_named_by_a_spec_that_has_them(cluster, ns):
    """The operator's own spec has no device for a UUID, which is what its runtime would look up."""
    folder = cluster.dir / "node1/cdi"
    theirs, ours = folder / "management.nvidia.com-gpu.yaml", folder / "kerf-gpu.json"

    def cdi_names(one):
        uid = one["metadata"]["uid"]
        [entry] = [entry for entry in cluster.checkpoint("node1") if entry["PodUID"] == uid]
        return re.findall(r"[a-z0-9.-]+/gpu=GPU-[-0-9a-f]{36}", str(b64decode(entry["AllocResp"])))

    def times_said(text):
        return cluster.log(cluster.agent("node1"), "agent").count(f"Operator has CDI {text}")

    ours.unlink(missing_ok=True)
    theirs.write_text("cdiVersion: 0.5.0\nkind: management.nvidia.com/gpu\ndevices: [{name: all}]")
    try:
        wait_for(ours.exists, "a spec, before any pod asks")
        [running] = ns.run(share("p"))
    finally:
        theirs.unlink()
    spec, [held] = json.loads(ours.read_text()), booking(running)["main"]
    assert cdi_names(running) == [f"{spec['kind']}={held.uuid}"]
    assert held.uuid in [device["name"] for device in spec["devices"]]
    assert "NVIDIA_VISIBLE_DEVICES=void" in spec["containerEdits"]["env"]
    wait_for(lambda: times_said("off") == times_said("on"), "the agent to see the spec gone")
    assert cdi_names(*ns.run(share("later"))) == []
    ours.unlink()


@pytest.mark.parametrize(
    "label, value",
    [
        ("kerf.io/driver-upgrade", "true"),
        ("nvidia.com/gpu.deploy.device-plugin", "paused-for-driver-upgrade"),
    ],
)
def test_the_agent_lets_go_of_the_driver_for_an_upgrade(cluster, ns, kerf, label, value):
    agent = cluster.agent("node1")
    process = Path(f"/proc/{cluster.pid(agent, 'agent')}")

    def holds_the_driver():
        """The simulator's state stands for the device nodes."""
        files = " ".join(os.path.realpath(link) for link in (process / "fd").iterdir())
        return re.search("libnvidia-ml|kerf-sim", (process / "maps").read_text() + files)

    def set_label(value):
        cluster.api.patch("/api/v1/nodes/node1", {"metadata": {"labels": {label: value}}})

    assert holds_the_driver()
    set_label(value)
    try:
        wait_for(lambda: not holds_the_driver(), "the agent to let go")
        waiting = ns.create(share("waiting"))
        ns.wait_refused(waiting)
        assert not cluster.api.get(LEASE)["spec"].get("holderIdentity")
        assert "node1: the agent has let go of the driver" in kerf("doctor", status=1)
        assert not holds_the_driver() and not node_of(ns.latest(waiting))
    finally:
        set_label(None)
    ns.wait_granted([waiting])
    assert holds_the_driver(), "the same process serves again"
    assert any(label in event for event in cluster.events(NODE, "DriverUpgrade"))
