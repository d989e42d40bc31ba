"""Lending: offers from Koordinator's objects, the guard on a real kubelet, and GPU loans."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from e2e.api import ApiError, wait_for
from e2e.cluster import ROOT
from e2e.lending import (
    BATCH_CPU,
    BATCH_MEMORY,
    CONFIG,
    METRICS,
    QOS,
    Group,
    configure,
    last_told,
    set_to_work,
    shares,
    worker,
)
from e2e.pods import STAY, Share, booking, container, name_of, phase, pod
from e2e.standalone import running
from e2e.troubles import wait_no_trouble, wait_trouble, without_agent

pytestmark = pytest.mark.chart(
    lending={"idleSeconds": 2},
    control={"extraArgs": ["--feature-gates=EnableSyncGPUSharedResource=true"]},
    settings={"nvidia": {"overwriteEnv": False, "gpuCorePolicy": "disable"}},
)

DEVICES = "/apis/scheduling.koordinator.sh/v1alpha1/devices"
PROFILES = "/apis/config.koordinator.sh/v1alpha1/clustercolocationprofiles"
DAEMON_SETS = "/apis/apps/v1/namespaces/koordinator-system/daemonsets"
CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
BUDGETS = "/apis/policy/v1/namespaces/%s/poddisruptionbudgets"
BATCH = {QOS: "BE", "koordinator.sh/priority-class": "koord-batch"}
MIB = 1 << 20
SPIN = "while :; do :; done & wait $!"


@pytest.fixture
def api(cluster):
    """Switches lending off afterwards."""
    yield cluster.api
    cluster.api.accepts("DELETE", CONFIG)

    def tidied():
        metrics = cluster.api.items(METRICS)
        return not any(m["metadata"].get("annotations") for m in metrics)

    wait_for(tidied, "the guard to be off")
    cluster.api.delete(METRICS)


def offer(api, node):
    """What lending has put on the node. Capacity and allocatable must agree."""
    status = api.get(f"/api/v1/nodes/{node}")["status"]
    capacity, allocatable = (
        {key: value for key, value in status[part].items() if "/" in key and "nvidia" not in key}
        for part in ("capacity", "allocatable")
    )
    return {key.partition("/")[2]: v for key, v in capacity.items() if allocatable.get(key) == v}


def wait_offer(api, node, **amounts):
    wanted = {key.replace("_", "-"): value for key, value in amounts.items()}
    wait_for(
        lambda: {key: offer(api, node).get(key) for key in wanted} == wanted,
        f"{node} to offer {wanted}",
    )


def custom(collection, kind, name, **rest):
    version = collection.removeprefix("/apis/").rpartition("/")[0]
    metadata = {"name": name, "labels": rest.pop("labels", {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **rest}


def asking(name, resources, then=STAY, **options):
    return pod(name, container(then=then) | {"resources": resources}, **options)


def report(api, age=0, **changes):
    """The status of the worked examples, as Koordinator's agent writes it."""

    def use(cpu, memory):
        return {"resources": {"cpu": cpu, "memory": memory}}

    def pod_use(name, cpu, memory, priority="koord-prod"):
        return {
            "namespace": "lend",
            "name": name,
            "priority": priority,
            "podUsage": use(cpu, memory),
        }

    status = {
        "updateTime": f"{datetime.now(UTC) - timedelta(seconds=age):%Y-%m-%dT%H:%M:%SZ}",
        "nodeMetric": {"nodeUsage": use("13950m", "54Gi"), "systemUsage": use("1200m", "3Gi")},
        "hostApplicationMetric": [
            {"name": "a", "priority": "koord-prod", "usage": use("300m", "512Mi")},
            {"name": "b", "usage": use("1", "1Gi")},
        ],
        "podsMetric": [
            pod_use("web", "3250m", "20Gi"),
            pod_use("db", "1500m", "18Gi"),
            pod_use("job", "6", "10Gi", "koord-batch"),
            pod_use("gone", "700m", "1Gi"),
        ],
    }
    api.patch(f"{METRICS}/far/status", {"status": status | changes})


def test_examples_1_and_6_and_r1_to_r3_through_the_api_server(
    cluster, api, make_namespace, make_node, create_object
):
    ns = make_namespace("lend")
    cards = [
        {"id": f"GPU-{i}", "index": i, "count": 10, "devmem": 24564, "devcore": 100, "health": True}
        for i in range(3)
    ]
    node = make_node("far", json.dumps(cards))
    room = {
        "capacity": {"cpu": "48", "memory": "192Gi"},
        "allocatable": {"cpu": "47", "memory": "188Gi"},
    }
    api.patch("/api/v1/nodes/far/status", {"status": room})

    # Devices are offered with no config at all.
    each = {"gpu-core": "100", "gpu-memory-ratio": "100", "gpu-memory": "24564Mi"}
    each = {f"koordinator.sh/{key}": value for key, value in each.items()}
    entries = [{"type": "gpu", "minor": i, "health": i < 3, "resources": each} for i in range(4)]
    entries += [{"type": "rdma", "minor": i, "health": True} for i in range(3)]
    labels = {"node.koordinator.sh/gpu-vendor": "nvidia", "node.koordinator.sh/gpu-model": "A5000"}
    api.create(DEVICES, custom(DEVICES, "Device", "far", labels=labels, spec={"devices": entries}))
    totals = dict.fromkeys(["gpu", "gpu-core", "gpu-memory-ratio", "gpu.shared", "rdma"], "300")
    totals["gpu-memory"] = "77271662592"
    wait_for(lambda: offer(api, "far") == totals, "the devices' totals")
    assert labels.items() <= api.get("/api/v1/nodes/far")["metadata"]["labels"].items()
    assert api.items(METRICS) == []
    third, six = ns.wait_bound(
        ns.create_all(
            [
                asking(
                    "third",
                    {"limits": {"koordinator.sh/gpu": 30}},
                    on="far",
                    schedulerName="koord-scheduler",
                ),
                asking("six", {"limits": {"koordinator.sh/gpu-memory": "6Gi"}}, on="far"),
            ]
        )
    )
    assert [share[1:] for share in booking(third)["main"]] == [(7727166259 // MIB, 30)]
    assert [share[1:] for share in booking(six)["main"]] == [(6 * 1024, 0)]
    assert "koordinator.sh" not in json.dumps(third["spec"]["containers"])

    def add(name, cpu, memory, labels=()):
        ns.bind(asking(name, {"requests": {"cpu": cpu, "memory": memory}}, labels=labels), "far")

    add("web", "8", "32Gi", {QOS: "LS"})
    add("db", "4", "16Gi", {QOS: "LSE", "koordinator.sh/priority-class": "koord-prod"})
    ns.bind(asking("job", {"limits": {BATCH_CPU: 6000}}, labels=BATCH), "far")
    config_map = configure(api, "far", cpuNormalization=True)
    metric = wait_for(
        lambda: [m for m in api.items(METRICS) if name_of(m) == "far"], "a NodeMetric"
    )[0]
    assert metric["spec"]["metricCollectPolicy"]["reportIntervalSeconds"] == 60
    report(api)
    wait_offer(api, "far", batch_cpu="19350")
    add("fresh", "2", "8Gi")
    wait_offer(
        api, "far", batch_cpu="17350", batch_memory="79242146612", mid_cpu="0", mid_memory="0"
    )
    assert cluster.events(config_map, "SettingsIgnored") == [
        "these settings have no effect: cpuNormalization"
    ]

    # Neither the same figures nor an invalid config cause a write.
    start = (cluster.dir / "audit.log").stat().st_size
    api.patch(CONFIG, {"data": {"colocation-config": '{"cpuReclaimThresholdPercent": "60"}'}})
    for age in range(100):
        report(api, age)
    [complaint] = wait_for(
        lambda: cluster.events(config_map, "ColocationCfgUnmarshalFailed"), "an event"
    )
    assert "cpuReclaimThresholdPercent: must be an integer" in complaint
    assert [c for c in cluster.audit(start) if "/nodes/far" in c["requestURI"]] == []

    report(api, nodeMetric=None)
    wait_for(lambda: offer(api, "far") == totals, "an incomplete metric to degrade the node")
    assert (
        "systemUsage lacks"
        in wait_for(lambda: cluster.events(node, "LendingDegraded"), "an event")[0]
    )
    report(api)
    wait_offer(api, "far", batch_cpu="17350")
    report(api, age=898)  # It goes stale with no event to say so.
    api.delete(f"{DEVICES}/far")
    wait_for(lambda: offer(api, "far") == {}, "the whole offer to go")


def koordlet(node):
    labels = {"koord-app": "koordlet"}
    spec = asking("", {}, on=node, restartPolicy="Always", tolerations=[{"operator": "Exists"}])[
        "spec"
    ]
    template = {"metadata": {"labels": labels}, "spec": spec}
    return {
        "metadata": {"name": "koordlet"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


def remount_cgroups(cluster, node, read_only):
    """Changes only the agent's own view of them: the flag is of each mount in its namespace."""
    pid = cluster.pid(cluster.agent(node), "agent")
    mounts = [line.split() for line in Path(f"/proc/{pid}/mounts").read_text().splitlines()]
    paths = [m[1] for m in mounts if m[1].startswith("/host-cgroup") and m[2].startswith("cgroup")]
    remount, bind = 32, 4096
    script = f"""
import ctypes, os
libc = ctypes.CDLL(None)
assert libc.setns(os.open("/proc/{pid}/ns/mnt", os.O_RDONLY), 0) == 0
for path in {paths}:
    assert libc.mount(None, path.encode(), None, {remount | bind | read_only}, None) == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_node_whose_cgroups_are_read_only_lends_nothing_until_they_are_not(cluster, api, kerf):
    quick = {"metricReportIntervalSeconds": 1, "metricAggregateDurationSeconds": 3}
    configure(api, "node2", {"memoryEvictThresholdPercent": 100}, **quick)
    wait_for(lambda: "batch-cpu" in offer(api, "node2"), "the offer")
    remount_cgroups(cluster, "node2", read_only=True)
    try:
        wait_offer(api, "node2", batch_cpu=None, batch_memory=None, mid_cpu=None)
        wait_trouble(cluster, "node2", "LimitsNotSet")
        assert "node2: borrowers' limits cannot be set: Read-only" in kerf("doctor", status=1)
    finally:
        remount_cgroups(cluster, "node2", read_only=False)
    wait_no_trouble(cluster, "node2", "LimitsNotSet")
    wait_for(lambda: "batch-cpu" in offer(api, "node2"), "the offer to return")


def test_a_batch_pod_is_limited_squeezed_and_evicted_on_a_real_kubelet(
    cluster, api, ns, create_object, tmp_path
):
    # The machine has other work. The thresholds keep it from deciding anything at first.
    quick = {"metricReportIntervalSeconds": 1, "metricAggregateDurationSeconds": 3}
    quick |= {"cpuReclaimThresholdPercent": 400, "memoryReclaimThresholdPercent": 200}
    configure(
        api, "node2", {"cpuSuppressMinPercent": 50, "memoryEvictThresholdPercent": 100}, **quick
    )
    create_object(CLASSES, {"metadata": {"name": "batch"}, "value": 5500})
    selectors = {
        "selector": {"matchLabels": {"app": "etl"}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
    }
    edits = {"qosClass": "BE", "priorityClassName": "batch", "labelSuffixes": {"app": "-lent"}}
    create_object(
        PROFILES, custom(PROFILES, "ClusterColocationProfile", "etl", spec=selectors | edits)
    )
    wanted = asking(
        "batch", {"limits": {"cpu": "80m", "memory": "64Mi"}}, SPIN, labels={"app": "etl"}
    )
    wait_for(lambda: QOS in ns.dry_run(wanted)["metadata"]["labels"], "the profile")
    with pytest.raises(ApiError, match="needs the label koordinator.sh/qosClass: BE"):
        ns.create(asking("unlabelled", {"limits": {BATCH_CPU: 100}}))

    batch, plain = ns.wait_admitted(ns.create_all([wanted, asking("plain", {}, on="node2")]))
    assert (batch["spec"]["nodeName"], batch["spec"]["priority"]) == ("node2", 5500)
    assert batch["metadata"]["labels"] == {"app": "etl-lent", QOS: "BE"}
    assert batch["spec"]["containers"][0]["resources"]["requests"] == {
        BATCH_CPU: "80",
        BATCH_MEMORY: "64Mi",
    }
    with pytest.raises(ApiError, match="cannot be changed"):
        api.patch(ns.pod_path(batch), {"metadata": {"labels": {QOS: None}}})
    own = Group.of_container(cluster, batch)
    whole_pod, best_effort = Group(own.path.parent), Group(own.path.parent.parent)
    wait_for(lambda: own.limits() == whole_pod.limits() == (80, 64 * MIB), "the limits")
    ns.wait_log(batch, "main", "reported")
    assert 20 < own.use() < 95

    def reported():
        pods = api.get(f"{METRICS}/node2")["status"]["podsMetric"]
        use = next((p["podUsage"]["resources"] for p in pods if p["name"] == "batch"), None)
        return (
            use
            and 20 < int(use["cpu"].removesuffix("m")) < 95
            and 0 < int(use["memory"]) < 64 * MIB
        )

    wait_for(reported, "the pod's use in the NodeMetric")
    assert len(api.get(f"{DEVICES}/node2")["spec"]["devices"]) == 8
    assert offer(api, "node2")["gpu-core"] == "800"

    # The next agent sees the real cgroups, but a /proc in which the rest of the machine is at rest.
    (tmp_path / "proc").mkdir()
    (tmp_path / "sys").symlink_to("/sys")
    (tmp_path / "proc/stat").write_text("cpu 0 0 0 0 0 0 0\n")

    def set_memory(percent):
        (tmp_path / "meminfo").write_text(
            f"MemTotal: 9000000 kB\nMemAvailable: {90000 * (100 - percent)} kB\n"
        )
        (tmp_path / "meminfo").replace(tmp_path / "proc/meminfo")

    set_memory(69)
    command = [
        ROOT / "build/asan/kerf",
        "agent",
        f"--kubeconfig={cluster.dir}/kubeconfig",
        "--listen=",
    ]
    command += [f"--{flag}={tmp_path}" for flag in ("kubelet-dir", "state-dir", "host-root")]
    cores = int(api.get("/api/v1/nodes/node2")["status"]["capacity"]["cpu"])
    reservation = json.dumps({"resources": {"cpu": f"{cores * 1000 - 200}m"}})

    def reserve(text):
        annotations = {"node.koordinator.sh/reservation": text}
        api.patch("/api/v1/nodes/node2", {"metadata": {"annotations": annotations}})

    with without_agent(cluster, "node2"):
        wait_offer(api, "node2", batch_cpu=None, batch_memory=None)
        assert whole_pod.limits() == (80, 64 * MIB)
        reserve(reservation)
        configure(api, "node2", {"cpuSuppressThresholdPercent": 100}, **quick)
        with running(api.network(), tmp_path / "log", *command, "--node-name=node2") as agent:
            wait_for(lambda: "batch-cpu" in offer(api, "node2"), "the offer to return")
            wait_for(lambda: whole_pod.limits()[0] == 80, "the idle node's quota")
            owner = ns.bind(asking("owner", {"requests": {"cpu": "500m"}}, SPIN), "node2")
            wait_for(lambda: own.use(1) < 40 and whole_pod.limits()[0] <= 30, "the squeeze")
            bystander = Group(Group.of_container(cluster, plain).path.parent)
            assert best_effort.limits() == bystander.limits() == (None, None)

            # Switched off, on again, and left for a while to Koordinator's agent.
            api.delete(CONFIG)
            wait_for(lambda: own.limits() == whole_pod.limits() == (None, None), "no limits")
            configure(api, "node2", {"cpuSuppressMinPercent": 50}, **quick)
            wait_for(lambda: own.limits() == (80, 64 * MIB), "the limits")
            api.create(DAEMON_SETS, koordlet("node2"))
            try:
                wait_for(lambda: own.limits() == (None, None), "kerf to stand back")
            finally:
                api.delete(f"{DAEMON_SETS}/koordlet")
            wait_for(lambda: own.limits() == (80, 64 * MIB), "kerf to take over")

            assert "deletionTimestamp" not in ns.latest(batch)["metadata"]
            budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "kept"}}}
            create_object(BUDGETS % ns.name, {"metadata": {"name": "kept"}, "spec": budget})
            kept = ns.bind(asking("kept", {}, labels=BATCH | {"app": "kept"}), "node2")
            ns.wait_admitted([kept])
            set_memory(95)
            cluster.wait_gone(batch)
            assert "95% of the node's memory" in ns.wait_event(batch, "MemoryPressure")
            for other in map(ns.latest, (owner, plain)):
                assert phase(other) == "Running" and "deletionTimestamp" not in other["metadata"]

            # A borrower that cannot be evicted ends the offer, for as long as memory is short.
            assert "cannot be evicted" in ns.wait_event(kept, "LimitsNotSet")
            wait_offer(api, "node2", batch_cpu=None)
            set_memory(50)
            wait_no_trouble(cluster, "node2", "LimitsNotSet")
            wait_for(lambda: "batch-cpu" in offer(api, "node2"), "the offer to return")
        reserve(None)
        assert agent.returncode == 0, (tmp_path / "log").read_text()


def test_a_loan_takes_idle_time_gives_way_and_is_called_in(cluster, ns):
    t4 = cluster.card("node1", "T4")
    card, borrowing = t4["id"], {QOS: "BE"}

    def idle_cards():
        return cluster.api.get("/api/v1/nodes/node1")["metadata"]["annotations"].get(
            "kerf.io/idle-cards"
        )

    def measure(seconds):
        return shares(cluster, "node1", t4["index"], seconds)

    [owner] = ns.run(worker("owner", card, gpumem=8000, gpucores=90))
    greedy, borrower = ns.create_all(
        worker(name, card, borrowing, gpumem=mib, gpucores=50)
        for name, mib in (("greedy", 8000), ("borrower", 4000))
    )
    [borrower] = ns.wait_admitted([borrower])
    assert booking(borrower)["main"] == [Share(card, 4000, 0)] and idle_cards() == card
    assert borrower["metadata"]["annotations"]["kerf.io/loan"] == "true"
    ns.wait_refused(greedy)  # Memory is never lent.
    ns.delete(greedy)

    set_to_work(cluster, borrower)
    [pid] = wait_for(
        lambda: [p for p, share in measure(0.5).items() if share > 0.5], "the loan to run"
    )
    set_to_work(cluster, owner)
    wait_for(
        lambda: last_told(cluster, borrower) == "outranked", "the loan to be told", period=0.02
    )
    wait_for(lambda: not idle_cards(), "the card to leave the list")
    taken = measure(1.5)
    assert taken.pop(pid) == 0 and sum(taken.values()) > 0.3

    [second] = ns.run(worker("second", card, gpumem=6000, gpucores=10))
    cluster.wait_gone(borrower)
    assert "kerf.io/loan" not in second["metadata"]["annotations"]
    assert phase(ns.latest(owner)) == "Running"
