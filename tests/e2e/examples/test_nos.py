"""nos's examples at its commit 12e0a72: its samples, the workloads of its demo, and each block
of its manual that has an object of the API."""

import subprocess

import pytest

from e2e.api import wait_for
from e2e.checkouts import checkout, needs_checkout
from e2e.cluster import Cluster
from e2e.conftest import BINARY
from e2e.examples.manifests import from_file, from_markdown, from_text, pod_spec, with_probe
from e2e.examples.tally import example
from e2e.pods import container, name_of, node_of, phase, pod
from e2e.slices import CutNode

pytestmark = needs_checkout("nos")
NOS = checkout("nos")
DEMO = "demos/gpu-sharing-comparison/manifests/overlays"
NO_CPU = "a budget counts no CPU, and says so"


def written():
    """By name, but for the demo's."""
    found = {file.name: from_file(file) for file in NOS.glob("config/*/samples/*")}
    for file in NOS.rglob("*.md"):
        for line, documents in from_markdown(file).items():
            if documents[0]["kind"] != "KubeSchedulerConfiguration":
                found[f"{file.name}:{line}"] = documents
    return found


RUN = ["getting-started-mig.md:55", "getting-started-mps.md:28", "getting-started.md:32"]
QUOTAS = [
    "getting-started.md:5",
    "nos.nebuly.ai_v1alpha1_elasticquota.yaml",
    "nos.nebuly.ai_v1alpha1_compositeelasticquota.yaml",
]
INVALID = "key-concepts.md:90"


def demo(overlay):
    """Its monitors need Prometheus's operator. Its image has a user that is not root, and the
    probe's does not."""
    documents = from_text(subprocess.check_output(["kubectl", "kustomize", NOS / DEMO / overlay]))
    for spec in filter(None, map(pod_spec, documents)):
        spec["securityContext"]["runAsUser"] = 1000
    return with_probe([d for d in documents if not d["kind"].endswith("Monitor")])


@pytest.fixture(scope="module")
def example_cluster(can_run_clusters):
    """The demo's card, once for MIG and once for MPS."""
    settings = {"nvidia": {"compositeQuotaNamespaces": ["namespace-x"]}}
    values = {"control": {"replicas": 1}, "settings": settings}
    with Cluster(["a100-80gb", "a100-80gb"], BINARY, values) as cluster:
        for name, mode in ("node1", "mig"), ("node2", "mps"):
            node = CutNode(cluster, name)
            cards = node.shared()
            node.label(mode)
            node.wait_settled(cards)
        yield cluster


def check_running(ns, one):
    [one] = ns.wait_admitted([one])
    assert phase(one) == "Running" and one["spec"]["schedulerName"] == "kerf-scheduler"
    [spec] = one["spec"]["containers"]
    env, seen = ns.report(one, spec["name"])
    asked = spec["resources"].get("limits", {})
    if "nvidia.com/mig-1g.10gb" in asked:
        assert len(seen) == 1 and 9000 < seen[0][1] <= 10240
    elif "nvidia.com/gpu-10gb" in asked:
        assert len(seen) == 1 and env["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == "0=10000M"
    else:
        assert not seen


def test_no_example_is_left_out():
    assert sorted(written()) == sorted([*RUN, *QUOTAS, INVALID])
    assert sorted(folder.name for folder in (NOS / DEMO).iterdir()) == ["mig", "mps", "ts"]


@pytest.mark.parametrize("name", [example("nos", name, name) for name in RUN])
def test_the_pod_runs(applier, name):
    [(ns, one)] = applier.apply(with_probe(written()[name]))
    check_running(ns, one)


@pytest.mark.parametrize("overlay", [example("nos", name, name) for name in ("mig", "mps")])
def test_seven_clients_of_the_demo_share_one_card(applier, overlay):
    pods = applier.apply(demo(overlay))
    assert len(pods) == 7
    for ns, one in pods:
        check_running(ns, one)


@pytest.mark.example("nos")
def test_the_demos_time_slicing_is_left_to_nvidias_plugin(applier):
    room = {"cpu": "8", "memory": "8Gi", "pods": "100", "nvidia.com/gpu.shared": "7"}
    node = {"metadata": {"name": "far"}, "status": {"capacity": room, "allocatable": room}}
    applier.api.create("/api/v1/nodes", node)
    applier.api.patch("/api/v1/nodes/far", {"spec": {"taints": None}})
    pods = applier.apply(demo("ts"))
    assert [node_of(ns.wait_bound([one])[0]) for ns, one in pods] == ["far"] * 7
    applier.api.delete("/api/v1/nodes/far")


@pytest.mark.example("nos")
def test_the_api_server_refuses_a_pod_of_the_wrong_group_as_it_does_with_nos(applier):
    applied = applier.try_apply(written()[INVALID])
    assert (
        not applied.accepted and 'no matches for kind "Pod" in version "apps/v1"' in applied.printed
    )


@pytest.mark.parametrize("name", [example("nos", name, name, differs=NO_CPU) for name in QUOTAS])
def test_a_quota_counts_its_gpu_memory_and_warns_of_its_cpu(applier, name):
    quotas = written()[name]
    applied = applier.try_apply(quotas)
    assert applied.accepted and "cpu" in applied.printed
    [quota] = [quota for quota in quotas if "nos.nebuly.com/gpu-memory" in quota["spec"]["min"]]
    home = quota["metadata"]["namespace"]
    ns = applier.namespace(quota["spec"].get("namespaces", [home])[0])
    ns.create(pod("member", container(**{"mig-1g.10gb": 1})))
    path = (
        f"/apis/{quota['apiVersion']}/namespaces/{home}/{quota['kind'].lower()}s/{name_of(quota)}"
    )

    def used():
        return applier.api.get(path).get("status", {}).get("used", {})

    wait_for(lambda: used().get("nos.nebuly.com/gpu-memory") == "10", "the slice to be counted")
