"""HAMi's examples for NVIDIA's cards, at its commit 4707fb0, with the settings of its own chart.

They are each file in examples/nvidia, and each block of its Markdown that has a Pod. Its examples
for other makers' devices are not counted: kerf has none of those, and must leave such pods alone.
"""

import json
import subprocess

import pytest
import yaml

from e2e.api import wait_for
from e2e.checkouts import checkout, needs_checkout
from e2e.cluster import Cluster
from e2e.conftest import BINARY
from e2e.examples.manifests import from_file, from_markdown, from_text, pod_spec, with_probe
from e2e.examples.tally import example
from e2e.pods import booking, name_of, node_of, phase
from e2e.slices import CutNode

pytestmark = needs_checkout("hami")
HAMI = checkout("hami")
NAMED_CARD = "GPU-03f69c50-207a-2038-9b45-23cac89cb67d"
VOLUME = {
    "apiVersion": "v1",
    "kind": "PersistentVolume",
    "metadata": {"name": "cache"},
    "spec": {
        "capacity": {"storage": "60Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/run/cache", "type": "DirectoryOrCreate"},
    },
}


def examples():
    if not HAMI:
        return
    for file in sorted(HAMI.glob("examples/nvidia/*")):
        yield example("HAMi", file.name, from_file(file))
    for file in sorted(HAMI.rglob("*.md")):
        for line, documents in from_markdown(file).items():
            if any(map(pod_spec, documents)):
                yield example("HAMi", f"{file.name}:{line}", documents)


def charts_settings():
    rendered = subprocess.check_output(
        ["helm", "template", "hami", HAMI / "charts/hami"], text=True
    )
    files = {}
    for document in from_text(rendered):
        files |= document.get("data", {}) if document["kind"] == "ConfigMap" else {}
    return yaml.safe_load(files["device-config.yaml"]) | json.loads(files["config.json"])


@pytest.fixture(scope="module")
def example_cluster(can_run_clusters):
    """node1 shares its cards, one of which the examples name. node2's are cut into MIG slices."""
    values = {"control": {"replicas": 1}, "settings": charts_settings()}
    with Cluster(["t4:2,a100-40gb:2", "a100-40gb:2"], BINARY, values) as cluster:
        cluster.on_node("node1", "kerf-sim", "plug", "t4", NAMED_CARD)
        cluster.replace_agent("node1")
        wait_for(lambda: NAMED_CARD in CutNode(cluster, "node1").shared(), "the named card")
        cluster.settle()
        node = CutNode(cluster, "node2")
        cards = node.shared()
        node.label("mig")
        node.wait_settled(cards)
        yield cluster


def check_slices(ns, pod, asked):
    """On an A100-40GB, HAMi's allowlist gives 2g.10gb for the examples' 8000 MiB."""
    if "nvidia.com/gpumem" in asked:
        assert asked["nvidia.com/gpumem"] == 8000
        asked = {"nvidia.com/mig-2g.10gb": asked["nvidia.com/gpu"]}
    [(resource, count)] = asked.items()
    node = CutNode(ns.cluster, node_of(pod))
    ns.report(pod, pod["spec"]["containers"][0]["name"])
    profiles = {
        uuid: profile
        for card in node.layouts()
        for (profile, _), uuid in node.hardware(card).items()
    }
    given = node.devices_of(ns, pod, pod["spec"]["containers"][0]["name"])
    assert [f"nvidia.com/mig-{profiles[uuid]}" for uuid in given] == [resource] * count


def check_shares(ns, pod, asked):
    [pod] = ns.wait_granted([pod])
    cards = {card["id"]: card for card in ns.cluster.cards(node_of(pod))}
    [shares] = booking(pod).values()
    assert len(shares) == asked["nvidia.com/gpu"]
    for share in shares:
        card = cards[share.uuid]
        part = card["devmem"] * asked.get("nvidia.com/gpumem-percentage", 100) // 100
        assert share.mib == asked.get("nvidia.com/gpumem", part)
        for field, value in ("gputype", card["type"]), ("gpuuuid", card["id"]):
            for prefix, is_wanted in ("use", True), ("nouse", False):
                if names := pod["metadata"]["annotations"].get(f"nvidia.com/{prefix}-{field}"):
                    assert any(name in value for name in names.split(",")) == is_wanted


@pytest.mark.parametrize("documents", examples())
def test_the_pods_run_with_what_they_ask_for(applier, documents):
    needs_volume = any(document["kind"] == "PersistentVolumeClaim" for document in documents)
    pods = applier.apply(with_probe(documents) + [VOLUME] * needs_volume)
    assert pods
    for ns, pod in pods:
        [source] = [d for d in documents if pod_spec(d) and name_of(pod).startswith(name_of(d))]
        [container] = pod_spec(source)["containers"]
        asked = container["resources"]["limits"]
        [pod] = ns.wait_admitted([pod])
        assert phase(pod) == "Running"
        wants_mig = pod["metadata"]["annotations"].get("nvidia.com/vgpu-mode") == "mig"
        if wants_mig or any("/mig-" in name for name in asked):
            check_slices(ns, pod, asked)
        else:
            check_shares(ns, pod, asked)


def test_pods_for_other_makers_devices_are_left_alone(applier):
    files = [file for file in HAMI.glob("examples/**/*.yaml") if file.parent.name != "nvidia"]
    pods = [d for file in files for d in with_probe(from_file(file)) if d["kind"] == "Pod"]
    assert len(pods) >= len(files) - 2 > 40
    for pod in pods:
        # Some have names that no API server takes.
        for one in pod["spec"]["containers"]:
            one["name"] = one["name"].lower()
        pod["metadata"] = pod["metadata"] | {"name": "other", "namespace": applier.default}
        pod["spec"].pop("runtimeClassName", None)  # Each maker's own, which this cluster lacks.
        admitted = applier.namespace(applier.default).dry_run(pod)
        assert admitted["spec"]["schedulerName"] == "default-scheduler"
        assert "nvidia.com/" not in json.dumps(admitted["spec"])
