"""Settings that change what the agent publishes and hands to the container runtime."""

import re
from contextlib import contextmanager

import pytest

from e2e.driver import ROOT as DRIVER_ROOT
from e2e.driver import Driver
from e2e.pods import STAY, booking, container, pod

NODE = "node1"
MOUNTS = "/var/run/nvidia-container-devices"
IMEX = "/dev/nvidia-caps-imex-channels"
CDI_KIND = "kerf.io/gpu"


def nvidia(**settings):
    return pytest.mark.chart(settings={"nvidia": {"followOperatorCDI": False} | settings})


def run_on_two_cards(cluster, ns, then=STAY, **options):
    """Returns the pod, its cards' UUIDs, and the agent's answer as kubelet has stored it."""
    [running] = ns.wait_admitted(
        [ns.create(pod("two", container(then=then, gpu=2, gpumem=1500), on=NODE, **options))]
    )
    env, seen = ns.report(running)
    uuids = [share.uuid for share in booking(running)["main"]]
    assert env["CUDA_DEVICE_MEMORY_LIMIT_1"] == "1500m"
    assert sorted(seen) == sorted((uuid, 1500) for uuid in uuids)
    return running, uuids, Driver(cluster, NODE).answer(running)


@contextmanager
def imex_channel(cluster):
    """The node has channel 0, and no other."""
    folder = DRIVER_ROOT + IMEX
    cluster.on_node(NODE, "sh", "-c", f"mkdir {folder} && mknod {folder}/channel0 c 123 0")
    try:
        yield
    finally:
        cluster.on_node(NODE, "rm", "-r", folder)


@nvidia(passDeviceSpecs=False, imexChannelIDs=[0], imexRequired=True)
def test_envvar_lists_the_cards_in_the_environment(cluster, ns, nvidia_runtime):
    [failed] = ns.wait_failed([ns.create(pod("early", container(gpu=1), on=NODE))])
    assert f"the node has no {IMEX}/channel0" in failed["status"]["message"]
    with imex_channel(cluster):
        running, uuids, answer = run_on_two_cards(cluster, ns, runtimeClassName=nvidia_runtime)
    assert ns.report(running)[0]["NVIDIA_IMEX_CHANNELS"] == "0"
    assert ns.report(running)[0]["NVIDIA_VISIBLE_DEVICES"] == ",".join(uuids)
    assert CDI_KIND not in answer and MOUNTS not in answer and not ns.device_nodes(running)


@nvidia(deviceListStrategy=["volume-mounts"], deviceIDStrategy="index", imexChannelIDs=[0, 1])
def test_volume_mounts_lists_the_cards_as_files(cluster, ns, nvidia_runtime):
    then = f"echo files: $(ls {MOUNTS}) $(ls {MOUNTS}/imex {IMEX}/*); {STAY}"
    with imex_channel(cluster):
        running, uuids, _ = run_on_two_cards(cluster, ns, then, runtimeClassName=nvidia_runtime)
    assert ns.report(running)[0]["NVIDIA_VISIBLE_DEVICES"] == MOUNTS
    indexes = [str(card.get("index", 0)) for card in cluster.cards(NODE) if card["id"] in uuids]
    channels = f"imex {IMEX}/channel0 {MOUNTS}/imex: 0"
    assert f"files: {' '.join(indexes)} {channels}\n" in ns.wait_log(running, "main", "files:")


@nvidia(deviceListStrategy=["cdi-annotations"])
def test_cdi_annotations_names_the_cards_in_an_annotation(cluster, ns):
    _, uuids, answer = run_on_two_cards(cluster, ns)
    assert "cdi.k8s.io/nvidia-device-plugin_" in answer
    assert ",".join(f"{CDI_KIND}={uuid}" for uuid in uuids) in answer
    assert "NVIDIA_VISIBLE_DEVICES" not in answer


@nvidia(deviceListStrategy=["cdi-cri"])
def test_cdi_cri_names_the_cards_in_the_field_for_it(cluster, ns):
    _, uuids, answer = run_on_two_cards(cluster, ns)
    # On the wire, field 5 of the answer is "*" and a length, and field 1 of that is "\n".
    assert re.findall(rf"(?s)\*.\n.{CDI_KIND}=(GPU-[-0-9a-f]{{36}})", answer) == uuids
    assert "cdi.k8s.io/" not in answer and "NVIDIA_VISIBLE_DEVICES" not in answer


@pytest.mark.chart(
    settings={
        "nvidia": {"overwriteEnv": False, "resourceMemoryName": "example.com/vram"},
        "nodeconfig": [
            {"name": NODE, "devicememoryscaling": 1.5, "filterdevices": {"index": [1, 2, 3]}}
        ],
    }
)
class TestOtherSettings:
    def test_cards_can_be_hidden_and_scaled_on_one_node(self, cluster):
        assert [(c["type"], c["devmem"]) for c in cluster.cards(NODE)] == [("NVIDIA A10", 34542)]
        assert len(cluster.cards("node2")) == 8

    def test_a_renamed_resource_reaches_the_webhook_the_scheduler_and_the_agent(self, ns):
        renamed = container() | {"resources": {"limits": {"example.com/vram": 30000}}}
        env, _ = ns.report(ns.create(pod("renamed", renamed, on=NODE)))
        assert env["CUDA_DEVICE_MEMORY_LIMIT_0"] == "30000m"
        assert env["CUDA_OVERSUBSCRIBE"] == "true"

    def test_cards_are_hidden_from_other_pods_only_on_request(self, ns):
        for spec in container(), container(gpu=0):
            assert "env" not in ns.dry_run(pod("plain", spec))["spec"]["containers"][0]
