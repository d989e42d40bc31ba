"""What the chart alone does for teams and gangs: kinds, tenants' rights, and admission.

The control plane has no nodes, so kerf is down, and a pod that must reach its webhook is refused.
"""

import pytest

from e2e.api import ApiError, wait_for
from e2e.test_crds import CHART, ControlPlane

PODS = "/api/v1/namespaces/default/pods"
GANG = "gang.scheduling.koordinator.sh/name"
AMOUNTS = {"cpu": "500m", "nvidia.com/gpu": 4, "memory": "1.5Gi", "nvidia.com/gpumem": "1e3"}
QUOTA = {"min": AMOUNTS, "max": AMOUNTS}, {"used": AMOUNTS}
GROUP = (
    {"minMember": 4, "minResources": AMOUNTS, "scheduleTimeoutSeconds": 60},
    {"phase": "Running", "running": 4, "scheduled": 4, "occupiedBy": "default/job"},
)
KINDS = {
    ("nos.nebuly.com/v1alpha1", "ElasticQuota"): QUOTA,
    ("nos.nebuly.com/v1alpha1", "CompositeElasticQuota"): (
        QUOTA[0] | {"namespaces": ["a"]},
        QUOTA[1],
    ),
    ("scheduling.x-k8s.io/v1alpha1", "ElasticQuota"): QUOTA,
    ("scheduling.sigs.k8s.io/v1alpha1", "ElasticQuota"): QUOTA,
    ("scheduling.x-k8s.io/v1alpha1", "PodGroup"): GROUP,
    ("scheduling.sigs.k8s.io/v1alpha1", "PodGroup"): GROUP,
    ("scheduling.volcano.sh/v1beta1", "PodGroup"): (
        {
            "minMember": 0,
            "queue": "q",
            "minTaskMember": {"a": 1},
            "subGroupPolicy": [{"name": "a"}],
        },
        {"phase": "Inqueue", "conditions": [{"type": "Scheduled", "status": "True"}]},
    ),
}


@pytest.fixture(scope="module")
def plane(can_run_clusters):
    with ControlPlane() as plane:
        plane.upgrade(CHART, "--set=settings.nvidia.otherSchedulerNames={volcano}")
        plane.wait_for_policies()
        plane.run_init_container()
        yield plane


def plain_pod(metadata, **spec):
    spec["containers"] = [{"name": "main", "image": "none"}]
    return {"metadata": {"name": "p"} | metadata, "spec": spec}


def test_each_kind_keeps_its_fields_and_its_status(plane):
    for (version, kind), (spec, status) in KINDS.items():
        path = f"/apis/{version}/namespaces/default/{kind.lower()}s"
        thing = {"apiVersion": version, "kind": kind, "metadata": {"name": "a"}, "spec": spec}
        plane.api.create(path, thing)
        stored = plane.api.patch(f"{path}/a/status", {"status": status})
        assert (stored["spec"], stored["status"]) == (spec, status)
        amounts = "minResources" if kind == "PodGroup" else "min"
        with pytest.raises(ApiError, match=f"spec.{amounts}.cpu"):
            plane.api.patch(f"{path}/a", {"spec": {amounts: {"cpu": "two"}}})
        if "volcano" not in version:
            with pytest.raises(ApiError, match='unknown field "spec.mim"'):
                plane.api.patch(f"{path}/a?fieldValidation=Strict", {"spec": {"mim": {}}})
    assert "updated" not in plane.run_init_container()


def test_a_tenant_writes_groups_and_only_reads_quotas(plane):
    binding = "create", "rolebinding", "ann", "--clusterrole=admin", "--user=ann"
    plane.script("exec", "kubectl", "--namespace=default", *binding)

    def may(verb, version, kind):
        what = {"namespace": "default", "verb": verb, "group": version.split("/")[0]}
        spec = {"user": "ann", "resourceAttributes": what | {"resource": f"{kind.lower()}s"}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return plane.api.create(path, {"spec": spec})["status"]["allowed"]

    wait_for(lambda: all(may("list", *kind) for kind in KINDS), "the right to read")
    wait_for(lambda: may("create", "scheduling.x-k8s.io/v1alpha1", "PodGroup"), "that to write")
    for version, kind in KINDS:
        for verb in "create", "update", "patch", "delete":
            assert may(verb, version, kind) == (kind == "PodGroup")


def test_a_member_with_no_card_must_reach_the_webhook_unless_another_scheduler_has_it(plane):
    def must_reach(metadata, **spec):
        try:
            plane.api.create(f"{PODS}?dryRun=All", plain_pod(metadata, **spec))
        except ApiError as error:
            assert 'failed calling webhook "gpu-pods.kerf.io"' in str(error)
            return True
        return False

    labels = "scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"
    marks = [{"labels": {key: "a"}} for key in (*labels, f"{labels[1]}/name")]
    marks += [{"annotations": {key: "a"}} for key in (GANG, "scheduling.k8s.io/group-name")]
    for mark in marks:
        assert must_reach(mark)
        assert not must_reach(mark, schedulerName="another")
    for name in "koord-scheduler", "kerf-scheduler":
        assert must_reach(marks[0], schedulerName=name)
        assert not must_reach({}, schedulerName=name)
    assert must_reach({}, schedulerName="volcano") and not must_reach({})


def test_a_pods_gang_is_fixed_once_it_is_bound(plane):
    plane.api.create(PODS, plain_pod({}, schedulerName="another"))
    plane.api.patch(f"{PODS}/p", {"metadata": {"annotations": {GANG: "a"}}})
    plane.api.create(f"{PODS}/p/binding", {"metadata": {"name": "p"}, "target": {"name": "n"}})
    plane.api.patch(f"{PODS}/p", {"metadata": {"labels": {"app": "a"}}})
    for path in "p", "p/status":
        for change in (
            {"annotations": {GANG: "b"}},
            {"annotations": {GANG: None}},
            {"annotations": {"gang.scheduling.koordinator.sh/min-available": "9"}},
            {"labels": {"scheduling.x-k8s.io/pod-group": "a"}},
        ):
            with pytest.raises(ApiError, match="cannot change once the pod is bound"):
                plane.api.patch(f"{PODS}/{path}", {"metadata": change})
