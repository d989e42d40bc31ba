"""Normalization, amplification, NUMA zones and further evictions, on a real kubelet."""

import json
import math
import os
from contextlib import contextmanager

import pytest

from e2e.api import wait_for
from e2e.lending import BATCH_CPU, CONFIG, METRICS, QOS, Group, configure
from e2e.pods import STAY, container, name_of, phase, pod

thorough = pytest.mark.skipif(not os.environ.get("KERF_THOROUGH"), reason="set KERF_THOROUGH=1")

NODE = "/api/v1/nodes/node2"
TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha1/noderesourcetopologies"
CPU_INFO, NORMALIZATION, AMPLIFICATION, RAW = (
    f"node.koordinator.sh/{name}"
    for name in (
        "cpu-basic-info",
        "cpu-normalization-ratio",
        "resource-amplification-ratio",
        "raw-allocatable",
    )
)
ON_NODE2 = {"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "node2"}}}
BATCH = {QOS: "BE", "koordinator.sh/priority-class": "koord-batch"}
OPTS_IN = {"koordinator.sh/eviction-enabled": "true"}
SPIN = "while :; do :; done & wait $!"

# The machine has other work, which these keep from deciding anything.
QUICK = {"metricReportIntervalSeconds": 1, "metricAggregateDurationSeconds": 3}
ROOMY = {"cpuReclaimThresholdPercent": 1000, "memoryReclaimThresholdPercent": 200}
CALM = {"cpuSuppressMinPercent": 50, "memoryEvictThresholdPercent": 100}


@pytest.fixture
def api(cluster):
    """Switches everything off afterwards."""
    api = cluster.api
    yield api
    api.accepts("DELETE", CONFIG)

    def tidied():
        guarded = any(metric["metadata"].get("annotations") for metric in api.items(METRICS))
        return not guarded and AMPLIFICATION not in annotations(api)

    wait_for(tidied, "lending and amplification to be off")
    api.patch(NODE, {"metadata": {"annotations": {NORMALIZATION: None}}})
    api.delete(METRICS)
    api.delete(TOPOLOGIES)
    api.delete("/api/v1/namespaces/koordinator-system/events")


def set_keys(api, **keys):
    data = {f"{key.replace('_', '-')}-config": json.dumps(value) for key, value in keys.items()}
    return api.patch(CONFIG, {"data": data})


def amplify(api, **ratios):
    own = ON_NODE2 | {"enable": bool(ratios), "resourceAmplificationRatio": ratios}
    set_keys(api, resource_amplification={"nodeConfigs": [own]})


def annotations(api):
    return api.get(NODE)["metadata"]["annotations"]


def millicores(api, part="allocatable"):
    text = api.get(NODE)["status"][part]["cpu"]
    return int(text[:-1]) if text.endswith("m") else int(text) * 1000


def asking(name, resources, then=STAY, **options):
    return pod(name, container(then=then) | {"resources": resources}, on="node2", **options)


def topology(api, name="node2"):
    return wait_for(lambda: [t for t in api.items(TOPOLOGIES) if name_of(t) == name], "zones")[0]


def zone_amounts(api, resource):
    zones = topology(api)["zones"]
    return [r["allocatable"] for z in zones for r in z["resources"] if r["name"] == resource]


def test_a_node_is_normalized_and_amplified_and_then_is_as_it_was(cluster, api, ns):
    raw, capacity = millicores(api), millicores(api, "capacity")
    owner = ns.create(asking("owner", {"limits": {"cpu": "500m"}, "requests": {"cpu": "10m"}}))
    configure(api, "node2", CALM, batchCPUThresholdPercent=100, **QUICK, **ROOMY)
    cpu = json.loads(topology(api)["metadata"]["annotations"][CPU_INFO])
    cores = [int(amount) for amount in zone_amounts(api, "cpu")]
    assert sum(cores) * 1000 == capacity

    kind = "hyperThread" * cpu["hyperThreadEnabled"] + "Turbo" * cpu["turboEnabled"]
    ratios = {cpu["cpuModel"]: {f"{kind}EnabledRatio" if kind else "baseRatio": 1.25}}
    set_keys(
        api, cpu_normalization={"ratioModel": ratios, "nodeConfigs": [ON_NODE2 | {"enable": True}]}
    )
    amplify(api, cpu=2)
    wait_for(lambda: millicores(api) == raw * 2.5, "the amplified offer")
    assert annotations(api)[NORMALIZATION] == "1.25"
    assert annotations(api)[AMPLIFICATION] == '{"cpu":2.50}'
    assert millicores(api, "capacity") == capacity
    wanted = [str(math.ceil(count * 1250)) for count in cores]
    wait_for(lambda: zone_amounts(api, BATCH_CPU) == wanted, "each zone's batch-cpu")

    # Kubelet admits a pod that is larger than the machine.
    large = ns.create(asking("large", {"requests": {"cpu": f"{capacity + 500}m"}}))
    owner, large = ns.wait([owner, large], lambda p: phase(p) == "Running", "both to run")
    group = Group.of_container(cluster, owner)
    wait_for(lambda: group.limits()[0] == 400, "the normalized quota")

    api.delete(CONFIG)
    wait_for(lambda: millicores(api) == raw and RAW not in annotations(api), "kubelet's own offer")
    wait_for(lambda: group.limits()[0] == 500, "kubelet's own quota")
    wait_for(lambda: not zone_amounts(api, BATCH_CPU), "the zones' offers to go")
    assert phase(ns.latest(large)) == "Running"


@contextmanager
def without_control(cluster):
    path = "/apis/apps/v1/namespaces/kerf/deployments/kerf-control"
    leader = cluster.leader()
    cluster.api.patch(path, {"spec": {"replicas": 0}})
    try:
        cluster.wait_gone(leader)
        yield
    finally:
        cluster.api.patch(path, {"spec": {"replicas": 1}})
        wait_for(cluster.leader, "a leader", timeout=180)


@thorough
def test_amplification_outlasts_kubelets_writes_and_ends_while_control_is_down(cluster, api):
    def heartbeat():
        return api.get(NODE)["status"]["conditions"][-1]["lastHeartbeatTime"]

    raw = millicores(api)
    configure(api, "node2", CALM)
    amplify(api, cpu=3)
    wait_for(lambda: millicores(api) == 3 * raw, "the amplified offer")
    for _ in range(2):
        last = heartbeat()
        wait_for(lambda last=last: heartbeat() != last, "kubelet to write its status")
        assert millicores(api) == 3 * raw
    with without_control(cluster):
        wait_for(lambda: millicores(api) == raw, "kubelet's own offer")
    wait_for(lambda: millicores(api) == 3 * raw, "the offer to return")
    amplify(api)
    wait_for(lambda: millicores(api) == raw and AMPLIFICATION not in annotations(api), "the end")


@thorough
def test_another_exporters_zones_stay_and_a_cpu_with_no_ratio_is_named(cluster, api):
    cpus = {"name": "cpu", "capacity": "16", "allocatable": "10", "available": "3"}
    zone = {"name": "node-0", "type": "Node", "costs": [{"name": "node-0", "value": 10}]}
    theirs = {"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology"}
    theirs |= {"metadata": {"name": "node2"}, "zones": [zone | {"resources": [cpus]}]}
    api.create(TOPOLOGIES.replace("v1alpha1", "v1alpha2"), theirs)
    configure(api, "node2", CALM, batchCPUThresholdPercent=50, **QUICK, **ROOMY)
    config_map = set_keys(
        api, cpu_normalization={"nodeConfigs": [ON_NODE2 | {"enable": True}]}, cpu_burst={}
    )
    wait_for(lambda: zone_amounts(api, BATCH_CPU) == ["5000"], "the zone's batch-cpu")
    found = wait_for(lambda: cluster.events(api.get(NODE), "NormalizationFailed"), "the event")
    written = topology(api)
    assert json.loads(written["metadata"]["annotations"][CPU_INFO])["cpuModel"] in found[0]
    assert zone.items() <= written["zones"][0].items() and cpus in written["zones"][0]["resources"]
    assert NORMALIZATION not in annotations(api)
    warning = "these settings have no effect: cpu-burst-config"
    wait_for(lambda: warning in cluster.events(config_map, "SettingsIgnored"), "the warning")


def run_batch(api, ns, **labels_by_name):
    """Spinning pods, of which each asks for as much batch-cpu as the machine has CPU."""
    size = {"limits": {BATCH_CPU: millicores(api, "capacity")}}
    configure(api, "node2", CALM, **QUICK, **ROOMY)
    pods = [asking(name, size, SPIN, labels=BATCH | more) for name, more in labels_by_name.items()]
    return ns.wait(ns.create_all(pods), lambda p: phase(p) == "Running", "the pods to run")


@thorough
@pytest.mark.parametrize(
    ("thresholds", "lending", "reason"),
    [
        (
            {"cpuAllocatableEvictThresholdPercent": 110, "cpuAllocatableEvictLowerPercent": 100}
            | {"allocatableEvictPriorityThreshold": 5999},
            {"batchCPUThresholdPercent": 100},
            "AllocatableExceeded",
        ),
        (
            {"cpuEvictThresholdPercent": 5, "evictEnabledPriorityThreshold": 5999},
            {},
            "CPUPressure",
        ),
    ],
    ids=["allocation", "usage"],
)
def test_only_a_pod_that_opted_in_is_evicted(cluster, api, ns, thresholds, lending, reason):
    willing, other = run_batch(api, ns, willing=OPTS_IN, other={})
    configure(api, "node2", CALM | thresholds, **QUICK, **ROOMY, **lending)
    cluster.wait_gone(willing)
    assert "EvictThresholdPercent" in ns.wait_event(willing, reason)
    assert "deletionTimestamp" not in ns.latest(other)["metadata"]


@thorough
def test_a_starved_borrower_is_evicted(cluster, api, ns):
    (starved,) = run_batch(api, ns, starved={})
    thresholds = {"cpuSuppressThresholdPercent": 0, "cpuSuppressMinPercent": 0}
    thresholds |= {
        "cpuEvictBESatisfactionLowerPercent": 30,
        "cpuEvictBESatisfactionUpperPercent": 40,
    }
    configure(api, "node2", CALM | thresholds, **QUICK, **ROOMY)
    cluster.wait_gone(starved)
    assert "cpuEvictBESatisfactionLowerPercent is 30" in ns.wait_event(starved, "CPUPressure")
    metrics = cluster.metrics(cluster.agent("node2"))
    assert "\nkerf_lending_cpu_evictions_total 0" not in metrics and "cpu_evictions" in metrics
