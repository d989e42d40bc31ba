"""Settings that change what the agent publishes and hands to the container runtime."""

import re
from base64 import b64decode

import pytest
import yaml

from e2e.pods import STAY, booking, container, pod

NODE = "node1"
MOUNTS = "/var/run/nvidia-container-devices"
CDI_KIND = "k8s.device-plugin.nvidia.com/gpu"


def nvidia(**settings):
    return pytest.mark.chart(settings={"nvidia": settings})


def run_on_two_cards(cluster, ns, then=STAY):
    """Returns the pod, its cards' UUIDs, and the agent's answer as kubelet has stored it."""
    created = ns.create(pod("two", container(then=then, gpu=2, gpumem=1500), on=NODE))
    [running] = ns.wait_admitted([created])
    assert ns.report(running)[0]["CUDA_DEVICE_MEMORY_LIMIT_1"] == "1500m"
    [entry] = [e for e in cluster.checkpoint(NODE) if e["PodUID"] == running["metadata"]["uid"]]
    answer = b64decode(entry["AllocResp"]).decode("latin-1")
    return running, [share.uuid for share in booking(running)["main"]], answer


def check_cdi_spec_defines(cluster, uuids):
    specs = [yaml.safe_load(file.read_text()) for file in (cluster.dir / NODE / "cdi").iterdir()]
    [spec] = [spec for spec in specs if spec["kind"] == CDI_KIND]
    nodes = {device["name"]: device["containerEdits"]["deviceNodes"] for device in spec["devices"]}
    for uuid in uuids:
        assert re.fullmatch(r"/dev/nvidia\d+", nodes[uuid][0]["path"])
    libraries = [mount["hostPath"] for mount in spec["containerEdits"]["mounts"]]
    assert any(re.match(r"/run/nvidia/driver/.*/libcuda\.so", path) for path in libraries)


def test_envvar_lists_the_cards_in_the_environment(cluster, ns):
    running, uuids, answer = run_on_two_cards(cluster, ns)
    assert ns.report(running)[0]["NVIDIA_VISIBLE_DEVICES"] == ",".join(uuids)
    assert CDI_KIND not in answer and MOUNTS not in answer


@nvidia(deviceListStrategy=["volume-mounts"], deviceIDStrategy="index")
def test_volume_mounts_lists_the_cards_as_files(cluster, ns):
    running, uuids, _ = run_on_two_cards(cluster, ns, f"echo files: $(ls {MOUNTS}); {STAY}")
    assert ns.report(running)[0]["NVIDIA_VISIBLE_DEVICES"] == MOUNTS
    indexes = [str(card.get("index", 0)) for card in cluster.cards(NODE) if card["id"] in uuids]
    assert f"files: {' '.join(indexes)}\n" in ns.wait_log(running, "main", "files:")


# The cluster's containerd is too old to apply CDI, so these two stop at what it is handed.
@nvidia(deviceListStrategy=["cdi-annotations"])
def test_cdi_annotations_names_devices_that_a_spec_defines(cluster, ns):
    _, uuids, answer = run_on_two_cards(cluster, ns)
    assert "cdi.k8s.io/nvidia-device-plugin_" in answer
    assert ",".join(f"{CDI_KIND}={uuid}" for uuid in uuids) in answer
    assert "NVIDIA_VISIBLE_DEVICES" not in answer
    check_cdi_spec_defines(cluster, uuids)


@nvidia(deviceListStrategy=["cdi-cri"])
def test_cdi_cri_names_devices_that_a_spec_defines(cluster, ns):
    _, uuids, answer = run_on_two_cards(cluster, ns)
    # On the wire, field 5 of the answer is "*" and a length, and field 1 of that is "\n".
    assert re.findall(rf"(?s)\*.\n.{CDI_KIND}=(GPU-[-0-9a-f]{{36}})", answer) == uuids
    assert "cdi.k8s.io/" not in answer and "NVIDIA_VISIBLE_DEVICES" not in answer
    check_cdi_spec_defines(cluster, uuids)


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
