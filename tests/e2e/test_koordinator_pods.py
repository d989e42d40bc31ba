"""Pods that were written for Koordinator, as the API server admits them and kerf places them."""

import os

import pytest

from e2e import test_lending
from e2e.api import ApiError, wait_for
from e2e.examples.applier import Applier
from e2e.lending import BATCH_CPU, BATCH_MEMORY, QOS, configure
from e2e.pods import booking, container, name_of, pod
from e2e.test_lending import BATCH, CLASSES, MIB, PROFILES, Group, asking, custom

pytestmark = test_lending.pytestmark  # Without overwriteEnv, the webhook sees only some pods.
api = test_lending.api

KOORD = {"schedulerName": "koord-scheduler"}
GATED = {"schedulingGates": [{"name": "test/hold"}]}
POD = {"apiVersion": "v1", "kind": "Pod"}


@pytest.fixture
def apply(ns):
    """Returns the warnings."""

    def run(document, *args):
        done = Applier(ns.cluster).kubectl([document], "apply", f"--namespace={ns.name}", *args)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run


def resources_of(thing):
    return thing["spec"]["containers"][0]["resources"]


def test_the_priority_classes_are_made_when_absent_and_never_changed(cluster, apply):
    def values():
        classes = {name_of(c): c["value"] for c in cluster.api.items(CLASSES)}
        return [classes.get(f"koord-{tier}") for tier in ("prod", "mid", "batch", "free")]

    wait_for(lambda: values() == [9000, 7000, 5000, 3000], "the classes")
    with cluster.paused(cluster.leader(), "control"):
        cluster.api.delete(f"{CLASSES}/koord-mid")
        cluster.api.create(CLASSES, {"metadata": {"name": "koord-mid"}, "value": 7500})
        cluster.api.delete(f"{CLASSES}/koord-free")
    try:
        wait_for(lambda: values() == [9000, 7500, 5000, 3000], "the deleted class")
    finally:
        cluster.api.delete(f"{CLASSES}/koord-mid")

    as_control = "create", "--dry-run=server", "--as=system:serviceaccount:kerf:kerf-control"
    for name, fields in [
        ("other", {"value": 9000}),
        ("koord-prod", {"value": 9001}),
        ("koord-prod", {"value": 9000, "globalDefault": True}),
    ]:
        done = Applier(cluster).kubectl(
            [custom(CLASSES, "PriorityClass", name, **fields)], *as_control
        )
        assert "only Koordinator's four PriorityClasses" in done.stderr


def test_pods_of_koord_scheduler_are_taken_unless_it_is_there_or_they_need_it(
    ns, apply, create_object
):
    plain = asking("plain", {}, priorityClassName="koord-prod", **KOORD)
    share = asking("share", {"requests": {"kubernetes.io/gpu": 25}}, on="node2", **KOORD)
    wait_for(lambda: ns.admits(plain), "the class")
    _, placed = ns.wait_bound(ns.create_all([plain, share]))
    assert [one.cores for one in booking(placed)["main"]] == [25]
    older = ns.dry_run(asking("older", {"limits": {"koordinator.sh/batch-cpu": 5}}, labels=BATCH))
    assert resources_of(older)["requests"] == {BATCH_CPU: "5"}

    for other in "koordinator.sh/rdma", "huawei.com/npu-core", "metax-tech.com/sgpu":
        limits = {"koordinator.sh/gpu-memory": "1Gi", other: "1"}
        kept = ns.dry_run(asking("kept", {"limits": limits}, **KOORD))
        assert kept["spec"]["schedulerName"] == "koord-scheduler"
        assert resources_of(kept)["limits"] == limits
    said = apply(POD | asking("kept", {"limits": limits}, **KOORD), "--dry-run=server")
    assert f"not installed: kerf does not serve the device that it asks for by {other}" in said
    bursts = asking("bursts", {}, annotations={"koordinator.sh/cpuBurst": "{}"})
    assert "only where koordlet runs" in apply(POD | bursts, "--dry-run=server")

    def scheduler_of(resources):
        return ns.dry_run(asking("next", resources, **KOORD))["spec"]["schedulerName"]

    labels = {"app": "scheduler"}
    template = pod("", *plain["spec"]["containers"], labels=labels, restartPolicy="Always", **GATED)
    create_object(
        f"/apis/apps/v1/namespaces/{ns.name}/deployments",
        {
            "metadata": {"name": "koord-scheduler"},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        },
    )
    wait_for(lambda: scheduler_of({}) == "koord-scheduler", "kerf to stand back")
    assert scheduler_of({"limits": {"koordinator.sh/gpu": 25}}) == "kerf-scheduler"


def test_a_profile_makes_borrowers_under_each_rule_of_a_namespace(ns, apply, create_object):
    spec = {"selector": {"matchLabels": {"app": "etl"}}, "labels": BATCH}
    managed = {"config.koordinator.sh/controller-managed": "true"}
    profile = custom(PROFILES, "ClusterColocationProfile", "rules", spec=spec, labels=managed)
    assert "profiles edit only new pods" in apply(profile, "--dry-run=server")
    created = create_object(PROFILES, profile)
    assert "controller-managed" in ns.wait_event(created, "IgnoredField")

    amounts = {"limits": {"cpu": "1", "memory": "1Gi"}}
    job = asking("job", amounts, labels={"app": "etl"}, **GATED)
    whole = POD | asking("whole", {}, labels={"app": "etl"}, **GATED)
    whole["spec"]["resources"] = amounts
    borrowed = {BATCH_CPU: "1k", BATCH_MEMORY: "1Gi"}

    def wait_borrows(qos, **kept):
        def borrows():
            try:
                admitted = ns.dry_run(job)
            except ApiError as error:  # until both kerf and the API server know of the rule
                print(error)
                return False
            requests = resources_of(admitted)["requests"]
            return admitted["status"]["qosClass"] == qos and requests == borrowed | kept

        wait_for(borrows, f"a borrower that keeps {kept}")

    wait_borrows("BestEffort")
    hard = {f"{side}.{key}": "20Gi" for side in ("requests", "limits") for key in ("cpu", "memory")}
    quotas = f"{ns.path}/resourcequotas"
    ns.api.create(quotas, {"metadata": {"name": "rule"}, "spec": {"hard": hard}})
    wait_for(lambda: ns.api.get(f"{quotas}/rule")["status"].get("used"), "the quota to count")
    wait_borrows("BestEffort", cpu="0", memory="0")

    for _ in "first", "again":
        apply(whole)
    in_bytes = borrowed | {BATCH_MEMORY: str(1 << 30)}
    stored = ns.api.get(ns.pod_path(whole))
    assert (stored["status"]["qosClass"], stored["metadata"]["labels"][QOS]) == ("BestEffort", "BE")
    assert resources_of(stored)["requests"] == in_bytes | {"cpu": "0", "memory": "0"}

    ranges = f"{ns.path}/limitranges"
    ns.api.delete(f"{quotas}/rule")
    wait_borrows("BestEffort")
    most = {"type": "Pod", "max": {"cpu": "2", "memory": "2Gi"}}
    create_object(ranges, {"metadata": {"name": "most"}, "spec": {"limits": [most]}})
    wait_borrows("BestEffort", cpu="0", memory="0")
    least = {"type": "Container", "min": {"memory": "4Mi"}, "maxLimitRequestRatio": {"cpu": "4"}}
    create_object(ranges, {"metadata": {"name": "least"}, "spec": {"limits": [least]}})
    wait_borrows("Burstable", cpu="251m", memory=str(4 << 20))
    assert "this borrower keeps a request" in apply(POD | job, "--dry-run=server")


@pytest.mark.skipif(not os.environ.get("KERF_THOROUGH"), reason="KERF_THOROUGH is not set")
def test_the_pods_own_cgroup_is_limited_as_kubelet_would(cluster, api, ns, create_object):
    """With the thresholds switched off, so that each quota is the pod's own."""
    roomy = {"cpuReclaimThresholdPercent": 400, "memoryReclaimThresholdPercent": 200}
    off = {"enable": False, "cpuSuppressThresholdPercent": 0, "memoryEvictThresholdPercent": 1}
    configure(api, "node2", off, metricReportIntervalSeconds=1, **roomy)
    spec = {"selector": {"matchLabels": {"app": "etl"}}, "labels": BATCH}
    create_object(PROFILES, custom(PROFILES, "ClusterColocationProfile", "whole", spec=spec))
    amounts = {"limits": {"cpu": "300m", "memory": "128Mi"}}
    main, proxy, labels = container(), container("proxy"), {"app": "etl"}
    beside = pod("beside", main | {"resources": amounts}, proxy, labels=labels)
    whole = pod("whole", main, proxy, labels=labels, resources=amounts)
    wait_for(lambda: QOS in ns.dry_run(whole)["metadata"]["labels"], "the profile")
    limited = 300, 128 * MIB
    for thing, of_pod in zip(ns.run(beside, whole), [(None, None), limited], strict=True):
        own = Group.of_container(cluster, thing)
        wait_for(lambda own=own: own.limits() == limited, "the container's limits")
        assert Group(own.path.parent).limits() == of_pod
