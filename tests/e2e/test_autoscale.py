"""Stand-in pods for node autoscalers. The new nodes are Node objects with no kubelet."""

import json
import os
import time

import pytest

from e2e.api import wait_for
from e2e.claims import user, wants
from e2e.cluster import REGISTER
from e2e.pods import container, name_of, node_of, pod
from e2e.queries import ask_why
from e2e.standalone import running

CONFIG_MAPS = "/api/v1/namespaces/kerf/configmaps"
TAINT = {"key": "example.com/cards", "effect": "NoSchedule"}
GROUP = {"name": "t4", "nodeSelector": {"pool": "t4"}, "taints": [TAINT], "maxNodes": 6}
GROUP |= {"cards": 1, "model": "Tesla T4", "cardMemory": 15000, "cpu": 8, "memory": "8Gi"}
CARD = {"type": "Tesla T4", "count": 10, "devmem": 15000, "devcore": 100, "health": True}
AUTOSCALER = os.environ.get("CLUSTER_AUTOSCALER")


@pytest.fixture
def name_groups(cluster):
    path = f"{CONFIG_MAPS}/kerf-autoscale"
    data = cluster.api.get(path)["data"]

    def name(*groups):
        config = json.loads(data["config.json"]) | {"afterSeconds": 0, "nodeGroups": groups}
        cluster.api.patch(path, {"data": {"config.json": json.dumps(config)}})

    yield name
    cluster.api.patch(path, {"data": data})
    wait_for(lambda: not stand_ins(cluster), "the stand-ins to go")


def stand_ins(cluster):
    return cluster.api.items("/api/v1/namespaces/kerf/pods?labelSelector=kerf.io/node-group")


def wait_stand_ins(cluster, count):
    def unschedulable():
        found = stand_ins(cluster)
        reasons = [c["reason"] for one in found for c in one["status"].get("conditions", [])]
        return reasons == ["Unschedulable"] * count and found

    return wait_for(unschedulable, f"{count} stand-ins")


def share(name, **limits):
    main = container(gpu=1, **(limits or {"gpumem": 6000}))
    main["resources"]["requests"] = {"cpu": "1"}
    return pod(name, main, nodeSelector={"pool": "t4"}, tolerations=[TAINT])


def register(cluster, name):
    """Does for a new Node what its kubelet and kerf's agent would."""
    path, room = f"/api/v1/nodes/{name}", {"nvidia.com/gpu": "10"}
    cluster.api.patch(f"{path}/status", {"status": {"capacity": room, "allocatable": room}})
    cards = json.dumps([CARD | {"id": f"GPU-{name}"}])
    metadata = {
        "labels": {"pool": "t4", "kubernetes.io/hostname": name},
        "annotations": {REGISTER: cards, "kerf.io/agent": "0.1.0"},
    }
    cluster.api.patch(path, {"metadata": metadata, "spec": {"taints": [TAINT]}})


def test_stand_ins_follow_the_waiting_pods(
    cluster, ns, make_namespace, make_node, name_groups, kerf
):
    name_groups(GROUP)
    limited = make_namespace()
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "9000"}}}
    cluster.api.create(f"{limited.path}/resourcequotas", quota)
    wait_for(lambda: not limited.admits(share("large", gpumem=9001)), "the quota to hold")
    over_quota = limited.create(share("whole", gpumem_percentage=100))
    pods = ns.create_all([share(name) for name in "abc"])
    first, _ = wait_stand_ins(cluster, 2)
    assert first["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert "group t4" in ns.wait_event(pods[0], "NodeRequested")
    assert "the autoscaler is being asked for 2" in kerf("why", f"{ns.name}/a")
    assert "it would fit on a new node, which" in ask_why(ns, "a")
    assert "quota" in kerf("why", f"{limited.name}/whole").partition("no new node would help")[2]
    assert 'kerf_scale_up_nodes{group="t4"} 2' in cluster.metrics(cluster.leader())
    assert not cluster.events(over_quota, "NodeRequested")

    make_node("added", "[]")
    register(cluster, "added")
    bound = wait_for(lambda: [one for one in ns.pods() if node_of(one)], "a bind", period=0.01)
    assert list(map(name_of, stand_ins(cluster))) == ["kerf-scale-up-t4-0"]
    wait_for(
        lambda: any("kerf.io/occupies-node" in p["metadata"].get("labels", {}) for p in ns.pods()),
        f"a label on {node_of(bound[0])}",
    )
    calls = [
        (call["verb"], call["objectRef"].get("subresource"))
        for call in cluster.audit(cluster.audit_start)
        if call.get("objectRef", {}).get("resource") == "pods"
    ]
    assert calls.index(("delete", None)) < calls.index(("create", "binding"))
    ns.empty()
    wait_for(lambda: not stand_ins(cluster), "the last stand-in to go")


@pytest.fixture
def autoscaler(cluster, create_object, tmp_path):
    """Runs the Cluster Autoscaler with an empty group, and returns a function for its nodes."""
    room = {"cpu": "8", "memory": "8Gi", "pods": "100", "nvidia.com/gpu": "1"}
    template = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": "template",
            "labels": {"pool": "t4"},
            "annotations": {"cluster-autoscaler.kwok.nodegroup/name": "t4"},
        },
        "spec": {"taints": [TAINT]},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }
    config = {
        "apiVersion": "v1alpha1",
        "readNodesFrom": "configmap",
        "nodegroups": {"fromNodeLabelKey": "pool"},
        "nodes": {"skipTaint": True},
        "configmap": {"name": "kwok-provider-templates"},
    }
    templates = {"apiVersion": "v1", "kind": "List", "items": [template]}
    for name, key, value in ("config", "config", config), ("templates", "templates", templates):
        body = {"metadata": {"name": f"kwok-provider-{name}"}, "data": {key: json.dumps(value)}}
        create_object(CONFIG_MAPS, body)
    kubeconfig, log = cluster.dir / "kubeconfig", tmp_path / "autoscaler.log"
    command = [
        *("env", "KWOK_PROVIDER_MODE=local", "POD_NAMESPACE=kerf", f"KUBECONFIG={kubeconfig}"),
        *(AUTOSCALER, "--cloud-provider=kwok", f"--kubeconfig={kubeconfig}", "--v=2"),
        *("--address=127.0.0.1:8085", "--leader-elect=false", "--write-status-configmap=false"),
        *("--scan-interval=1s", "--scale-down-unneeded-time=5s"),
        # Right after a scale-up, kwok gives the old size, and the node would be added again.
        "--frequent-loops-enabled=false",
        *("--scale-down-delay-after-add=1s", "--unremovable-node-recheck-timeout=1s"),
    ]

    def nodes():
        return [name_of(n) for n in cluster.api.items("/api/v1/nodes?labelSelector=pool=t4")]

    with running(cluster.api.network(), log, *command):
        yield nodes
    print(log.read_text()[-6000:])
    for name in nodes():
        cluster.api.delete(f"/api/v1/nodes/{name}")


@pytest.mark.skipif(
    not AUTOSCALER, reason="CLUSTER_AUTOSCALER names no Cluster Autoscaler with the provider kwok"
)
def test_the_cluster_autoscaler_adds_just_the_nodes_that_shares_need(
    cluster, ns, name_groups, autoscaler, claims
):
    def settle_at(count, seconds):
        wait_for(lambda: len(autoscaler()) >= count, f"{count} nodes")
        time.sleep(seconds)
        assert len(autoscaler()) == count

    pods = ns.create_all([share(f"p{i}") for i in range(5)])
    ns.wait_event(pods[0], "NotTriggerScaleUp")
    assert not autoscaler()

    name_groups(GROUP)
    settle_at(3, seconds=5)
    for name in autoscaler():  # They come up one after another.
        register(cluster, name)
        settle_at(3, seconds=6)
    ns.wait_bound(pods)
    wait_for(lambda: not stand_ins(cluster), "the stand-ins to go")

    # Each node has device IDs to spare now, and the autoscaler copies one as its template.
    # These pods ask by claims.
    known = set(autoscaler())
    six = claims.template("six", wants(memory="6000Mi"))
    where = {"nodeSelector": {"pool": "t4"}, "tolerations": [TAINT]}
    pods = ns.create_all([user(f"q{i}", six, **where) for i in range(3)])
    settle_at(4, seconds=5)
    register(cluster, *set(autoscaler()) - known)
    ns.wait_bound(pods)
    settle_at(4, seconds=15)

    ns.empty()
    wait_for(lambda: not autoscaler(), "the empty nodes to be removed")
