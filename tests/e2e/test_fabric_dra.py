"""A node of NVIDIA's DRA driver. It has no kubelet, so the test plays that driver's part."""

import os

import pytest

from e2e.api import wait_for
from e2e.cluster import Cluster
from e2e.conftest import BINARY
from e2e.fabric import Request, serving
from e2e.namespace import Namespace
from e2e.pods import container, pod

pytestmark = pytest.mark.skipif(
    not os.environ.get("KERF_THOROUGH"), reason="it needs a cluster of its own; set KERF_THOROUGH"
)
DRA, DRIVER, NODE = "/apis/resource.k8s.io", "gpu.nvidia.com", "/api/v1/nodes/plain"
RULES = f"{DRA}/v1alpha3/devicetaintrules"
OWN = "GPU-00000000-0000-0000-0000-000000000000"


@pytest.fixture(params=[True, False], ids=["with taints", "without taints"])
def dra_cluster(can_run_clusters, request, monkeypatch):
    if request.param:
        monkeypatch.setenv("KERF_APISERVER_GATES", "DRADeviceTaints=true")
        monkeypatch.setenv("KERF_APISERVER_APIS", "resource.k8s.io/v1alpha3=true")
    fabric = {"provider": "sunfish", "endpoint": "192.0.2.1:5060", "generation": 2}
    control = {"replicas": 1, "extraEnv": [{"name": "DEVICE_RESOURCE_TYPE", "value": "DRA"}]}
    with Cluster(["t4"], BINARY, {"fabric": fabric, "control": control}) as cluster:
        cluster.has_taints = request.param
        with cluster.explained():
            yield cluster
        cluster.check_kerf_was_sound()


def devices(uuids):
    def device(number, uuid):
        attributes = {"uuid": {"string": uuid}, "productName": {"string": "NVIDIA A30"}}
        return {"name": f"gpu-{number}", "attributes": attributes}

    return [device(*numbered) for numbered in enumerate(uuids)]


def claim_for(ns, holder):
    claims = f"{DRA}/v1/namespaces/{ns.name}/resourceclaims"
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": DRIVER}}]}}
    ns.cluster.api.create(claims, {"metadata": {"name": "gpu"}, "spec": spec})
    result = {"request": "gpu", "driver": DRIVER, "pool": "plain", "device": "gpu-1"}
    user = {"resource": "pods"} | {key: holder["metadata"][key] for key in ("name", "uid")}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [user]}
    ns.cluster.api.patch(f"{claims}/gpu/status", {"status": status})


def test_slices_show_the_card_and_its_claims_pod_leaves_under_a_taint(dra_cluster, tmp_path):
    cluster, api = dra_cluster, dra_cluster.api
    ns = Namespace(cluster, "users")
    api.create("/api/v1/nodes", {"metadata": {"name": "plain"}})
    api.patch(f"{NODE}/status", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    pool = {"name": "plain", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": "plain", "pool": pool, "devices": devices([OWN])}
    api.create(f"{DRA}/v1/resourceslices", {"metadata": {"name": "plain"}, "spec": spec})

    def publish(*uuids):
        api.patch(f"{DRA}/v1/resourceslices/plain", {"spec": {"devices": devices(uuids)}})

    def is_leaving(some):
        return "deletionTimestamp" in api.get(ns.pod_path(some))["metadata"]

    def rules():
        return [rule["spec"] for rule in api.items(RULES)] if cluster.has_taints else []

    with serving(cluster, tmp_path, "a30", True, ("192.0.2.1", 5060), ["plain"]) as fabric:
        [card] = fabric.cards
        request = Request(cluster, None, "gpu", "A30", 1, "plain")
        request.wait_said("find on plain: waiting for a ResourceSlice")
        publish(OWN, card.uuid)
        assert request.wait_online(1) == [card.uuid] and rules() == []

        holder, other = (ns.bind(pod(name, container()), "plain") for name in ("holder", "other"))
        claim_for(ns, holder)
        at_unplug = []
        fabric.before_unplug = lambda card: at_unplug.append((rules(), api.get(NODE)["spec"]))
        api.delete(request.path)
        request.wait_said("waiting for pod users/holder to leave")
        wait_for(lambda: is_leaving(holder), "the eviction")
        assert card.node and not is_leaving(other)
        ns.delete(holder, force=True)
        request.wait_said("recount")
        publish(OWN)
        request.wait_gone()

    [(tainting, node)] = at_unplug
    assert node["unschedulable"] and not api.get(NODE)["spec"].get("unschedulable")
    expected = ({"driver": DRIVER, "pool": "plain"}, "NoSchedule")
    found = [(rule["deviceSelector"], rule["taint"]["effect"]) for rule in tainting]
    assert found == [expected] * cluster.has_taints
    wait_for(lambda: not rules(), "the rule to go")
