"""What the commands tell a user with the role `edit` in one namespace, and `why` for owners."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from e2e.api import wait_for
from e2e.claims import Claims, user, wants
from e2e.gangs import Gang
from e2e.pods import container, pod
from e2e.queries import queries, query

RBAC = "/apis/rbac.authorization.k8s.io/v1"
CARD = {"count": 10, "devmem": 40960, "devcore": 100, "type": "A100", "health": True}
pytestmark = pytest.mark.lacks_rights


def share(name, gigabytes, **options):
    return pod(name, container(gpu=1, gpumem=gigabytes * 1024), on="far", **options)


@pytest.fixture
def far(make_node):
    make_node("far", json.dumps([CARD | {"id": "GPU-far"}]))


@pytest.fixture
def tenant(cluster, ns, kerf, far):
    """Runs the command with the role `edit` in `ns`. No output may have the word secret."""
    account = f"{ns.path}/serviceaccounts/default"
    token = cluster.api.create(f"{account}/token", {"spec": {}})["status"]["token"]
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": ns.name}
    binding = {"roleRef": {"kind": "ClusterRole", "name": "edit"}, "subjects": [subject]}
    bindings = f"{RBAC}/namespaces/{ns.name}/rolebindings"
    cluster.api.create(bindings, binding | {"metadata": {"name": "edit"}})
    server = yaml.safe_load((cluster.dir / "kubeconfig").read_text())["clusters"][0]["cluster"]
    flags = f"--server={server['server']}", "--insecure-skip-tls-verify", f"--token={token}"

    def run(*words, status=0):
        text = kerf("-n", ns.name, *words, *flags, status=status, KUBECONFIG="", HOME="/nowhere")
        assert "secret" not in text
        return text

    wait_for(lambda: "No pod of" in run("status", status=None), "the role to take effect")
    return run


def test_a_tenant_gets_answers_that_name_nothing_of_others(
    cluster, ns, tenant, kerf, make_namespace, create_object
):
    other = make_namespace(f"secret-{ns.name}")
    for space, name, amount in (ns, "ours", 30), (other, "secret-team", 0):
        quota = {"apiVersion": "nos.nebuly.com/v1alpha1", "kind": "ElasticQuota"}
        quota |= {"metadata": {"name": name}}
        quota["spec"] = {"min": {"nos.nebuly.com/gpu-memory": amount}}
        create_object(f"/apis/nos.nebuly.com/v1alpha1/namespaces/{space.name}/elasticquotas", quota)
    budget = {"metadata": {"name": "secret-budget"}, "spec": {"maxUnavailable": 0, "selector": {}}}
    create_object(f"/apis/policy/v1/namespaces/{other.name}/poddisruptionbudgets", budget)
    other.wait_bound([other.create(share("secret-pod", 30))])
    ns.wait_bound([ns.create(share("holder", 5))])
    Gang(other, "secret-gang", 2).create(1, on="far")
    Claims(other).create("secret-claim", wants())
    Gang(ns, "pair", 2).create(1, on="far")
    ns.create(user("claimant", Claims(ns).create("ours", wants(count=30))))
    ns.wait_refused(ns.create(share("waiter", 20)))

    def step(run, name="take-back"):
        steps = json.loads(run("why", "waiter", "-n", ns.name, "-ojson"))["steps"]
        return next(one["text"] for one in steps if one["step"] == name)

    assert f"without {other.name}/secret-pod, but the disruption budget" in step(kerf)
    assert "without 1 pod of another namespace, but a disruption budget puts" in step(tenant)
    assert "only 1 of 2 pods exist" in tenant("why", "pair-0")
    assert "can never fit" in tenant("why", "claimant")
    assert "GPU-far  5120 MiB" in tenant("why", "holder")

    status = json.loads(tenant("status", "-ojson"))
    [node] = status["nodes"]
    assert [(card["id"], card["bookedMiB"]) for card in node["cards"]] == [("GPU-far", 5120)]
    assert [row["team"] for row in status["teams"]] == [f"{ns.name}/ours"]
    assert [row["gang"] for row in status["gangs"]] == ["pair"]
    assert [row["claim"] for row in status["claims"]] == ["ours"]
    waiting = {row["pod"]: row for row in status["waiting"]}
    assert waiting.keys() == {"waiter", "pair-0", "claimant"}
    assert "at most 5120 MiB" in waiting["waiter"]["reason"]
    assert json.loads(kerf("status", "-n", ns.name, "-ojson"))["waiting"] == status["waiting"]
    assert f"waiting: {ns.name}/waiter  1 x 20480 MiB  for " in tenant("status")

    for by in "team", "pod":
        usage = json.loads(tenant("usage", "--by", by, "-ojson"))
        assert [one["name"] for one in usage["pods"]] == ["holder"]
    assert "secret-pod" in kerf("usage", "--by=pod")
    assert "is not namespace, team" in tenant("usage", "--by=colour", status=1)

    assert "cannot create resource" in tenant("status", "-n", "default", status=1)
    assert "name your namespace with -n" in tenant("status", "-A", status=1)
    assert not cluster.api.items(queries(ns))


def test_why_follows_an_owner_to_its_pods_or_to_the_quota_that_refuses_them(
    cluster, ns, tenant, create_object
):
    def template(name, gigabytes, **options):
        return share("", gigabytes, labels={"app": name}, **options)

    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "web"}}}
    spec["template"] = template("web", 30, restartPolicy="Always")
    deployments = f"/apis/apps/v1/namespaces/{ns.name}/deployments"
    cluster.api.create(deployments, {"metadata": {"name": "web"}, "spec": spec})
    try:
        ns.wait_bound(wait_for(lambda: [p for p in ns.pods() if "nodeName" in p["spec"]], "one"))
        wait_for(lambda: len(ns.pods()) == 3, "the others")
        hard = {"hard": {"limits.nvidia.com/gpumem": 35000}}
        create_object(f"{ns.path}/resourcequotas", {"metadata": {"name": "gpus"}, "spec": hard})
        report = json.loads(tenant("why", "deploy/web", "-ojson"))
        assert len(report["pods"]) == 3 and "2 waiting" in report["summary"]
        [explained] = report["explained"]
        assert explained["blockedBy"] == {"kind": "ResourceQuota", "name": "gpus"}

        job = {"metadata": {"name": "train"}, "spec": {"template": template("train", 8)}}
        create_object(f"/apis/batch/v1/namespaces/{ns.name}/jobs", job)
        wait_for(lambda: "Error creating" in tenant("why", "job", "train"), "the Job's event")
        assert 'jobs.batch "none" not found' in tenant("why", "job/none", status=1)
    finally:
        cluster.api.delete(f"{deployments}/web")


def test_a_namespace_with_many_queries_delays_only_itself(cluster, ns, make_namespace):
    def answer(space, name):
        return cluster.api.get(f"{queries(space)}/{name}").get("status")

    busy = make_namespace()
    with ThreadPoolExecutor(8) as pool:
        many = [query(f"q{n}", command="status") for n in range(60)]
        list(pool.map(lambda one: cluster.api.create(queries(busy), one), many))
        cluster.api.create(queries(ns), query("q", command="why", pod="../../kerf/pods/x"))
        assert "spec.pod" in wait_for(lambda: answer(ns, "q"), "the answer", period=0.02)["error"]
        assert not all("status" in one for one in cluster.api.items(queries(busy)))

        more = [query(f"r{n}", command="status") for n in range(5)]
        list(pool.map(lambda one: cluster.api.create(queries(busy), one), more))
    wait_for(lambda: not cluster.api.items(queries(busy)), "one too many to have all deleted")
    if os.environ.get("KERF_THOROUGH") == "1":
        time.sleep(60)
        wait_for(lambda: not cluster.api.items(queries(ns)), "what was left to be deleted")
