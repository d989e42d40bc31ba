"""`kerf status`, `why` and `doctor`, as a user runs them."""

import copy
import json
import os
import pty
from contextlib import contextmanager

import pytest
import yaml

from e2e.api import wait_for
from e2e.cluster import ROOT, WEBHOOKS
from e2e.pods import container, name_of, node_of, pod
from e2e.slices import LABEL, CutNode, slice_pod

RBAC = "/apis/rbac.authorization.k8s.io/v1"


def test_status_and_why_show_who_holds_a_card_and_who_waits_for_it(cluster, ns, kerf):
    card = cluster.card("node1", "T4")["id"]
    holds = container(gpu=1, gpumem=9000, gpucores=30)
    ns.run(pod("holder", holds, card=card))
    ns.wait_refused(ns.create(pod("waiter", container(gpu=1, gpumem=8000), card=card, on="node1")))

    def measured():
        [node] = json.loads(kerf("status", "node1", "-o", "json"))["nodes"]
        return next((one for one in node["cards"] if one["id"] == card and "load" in one), None)

    shown = wait_for(measured, "the agent's measurements")
    assert (shown["bookedMiB"], shown["bookedCores"]) == (9000, 30)
    assert [(one["pod"], one["container"]) for one in shown["pods"]] == [("holder", "main")]
    text = kerf("status")
    assert f"{ns.name}/holder (main)" in text and f"waiting: {ns.name}/waiter" in text
    assert "node2" in text and "\033" not in text

    ours, theirs = pty.openpty()
    kerf("status", "node1", stdout=theirs, TERM="xterm", NO_COLOR="")
    assert b"\033[1mnode1" in os.read(ours, 4096)

    assert f"main: {card}  9000 MiB, 30%" in kerf("why", "holder", "-n", ns.name)
    steps = json.loads(kerf("why", f"{ns.name}/waiter", "-ojson"))["steps"]
    assert [step["step"] for step in steps if step["helps"]] == ["nodes"]
    assert [step["step"] for step in steps[1:]] == ["share", "borrow", "preempt", "re-cut"]
    assert "1 not selected" in steps[0]["text"]
    assert "8000 MiB" in steps[1]["text"] and f"{shown['memoryMiB'] - 9000} MiB" in steps[1]["text"]
    for words in (
        ["-n", ns.name, "why", "pod", "holder"],
        ["why", f"-n{ns.name}", "--context=", "pod/holder"],
    ):
        assert card in kerf(*words)
    assert f"{ns.name}/holder" in kerf("status", "-n", "other", "-A")
    assert 'pods "nobody" not found' in kerf("why", "nobody", status=1)


@pytest.mark.lacks_rights
def test_a_user_with_few_rights_is_told_what_cannot_be_known(cluster, ns, kerf, create_object):
    accounts = f"/api/v1/namespaces/{ns.name}/serviceaccounts"
    create_object(accounts, {"metadata": {"name": "user"}})
    token = cluster.api.create(f"{accounts}/user/token", {"spec": {}})["status"]["token"]
    server = yaml.safe_load((cluster.dir / "kubeconfig").read_text())["clusters"][0]["cluster"]
    flags = f"--server={server['server']}", "--insecure-skip-tls-verify", f"--token={token}"

    def grant(name, verbs, resources):
        rules = [{"apiGroups": [""], "verbs": verbs, "resources": resources}]
        create_object(f"{RBAC}/clusterroles", {"metadata": {"name": name}, "rules": rules})
        subject = {"kind": "ServiceAccount", "name": "user", "namespace": ns.name}
        binding = {"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [subject]}
        create_object(f"{RBAC}/clusterrolebindings", binding | {"metadata": {"name": name}})

    def run(*words, status=0):
        return kerf(*words, *flags, "-n", ns.name, status=status, KUBECONFIG="", HOME="/nowhere")

    grant("gets", ["get"], ["pods"])
    ns.wait_refused(ns.create(pod("waiter", container(gpu=1, gpumem=999999))))
    ns.run(pod("holder", container(gpu=1, gpumem=1234)))
    assert "1234 MiB" in run("why", "holder")
    assert "cannot list" in run("why", "waiter", status=1)
    grant("lists", ["list"], ["pods", "nodes"])
    ns.run(pod("meanwhile", container()))  # the API server applies a role a moment later
    assert "cannot list the cluster's deployments, resourcequotas" in run("why", "waiter")
    assert "may not watch" in run("status", "--watch", status=1)
    assert [check["result"] for check in json.loads(run("doctor", "-ojson"))] == ["unknown"]


def problems_of(kerf):
    """What doctor finds wrong, by check. Each must have a remedy."""
    found = json.loads(kerf("doctor", "-o", "json", status=1).rpartition("]")[0] + "]")
    problems = [check for check in found if check["result"] == "problem"]
    assert all(problem["remedy"] for problem in problems)
    return {problem["check"]: problem["text"] for problem in problems}


def test_doctor_names_each_problem_with_a_remedy(cluster, ns, kerf, make_node):
    healthy = json.loads(kerf("doctor", "-o", "json"))
    assert {check["result"] for check in healthy} == {"ok"}, healthy

    make_node("deserted", '[{"id":"GPU-x","count":80,"devmem":1,"health":true}]')
    owner = {"apiVersion": "v1", "kind": "Node", "name": "node1"}
    owner["uid"] = cluster.api.get("/api/v1/nodes/node1")["metadata"]["uid"]
    rival = pod("nvidia-device-plugin-x", container(), nodeName="node1")
    rival["metadata"]["ownerReferences"] = [owner]
    ns.create(rival)
    problems = problems_of(kerf)
    assert problems.keys() == {"agents", "plugins"}
    assert problems["agents"].startswith("deserted:") and problems["plugins"].startswith("node1:")

    cluster.api.patch(
        "/api/v1/nodes/deserted", {"metadata": {"annotations": {"kerf.io/agent": None}}}
    )
    cluster.api.patch(
        "/api/v1/nodes/deserted/status", {"status": {"allocatable": {"nvidia.com/gpu": "0"}}}
    )
    assert "neither an agent nor another plugin" in problems_of(kerf)["agents"]


def test_a_bad_setting_ends_an_upgrade_and_doctor_sees_one_that_is_stuck(cluster, kerf):
    settings = "/api/v1/namespaces/kerf/configmaps/kerf-settings"
    upgrade = "upgrade", "kerf", ROOT / "deploy/chart", "--reuse-values"
    before = cluster.api.get(settings)
    with cluster.expecting_exits():
        with pytest.raises(AssertionError, match="deviceSplitCont: unknown setting"):
            cluster.helm(*upgrade, "--set=settings.nvidia.deviceSplitCont=3")
        assert cluster.api.get(settings) == before
        kerf("doctor")
        try:
            cluster.helm(*upgrade, "--set=control.extraArgs={--misspelt}")
            wait_for(lambda: "--misspelt" in kerf("doctor", status=None), "its last words")
        finally:
            cluster.values = {}
            cluster.configure()
    assert not cluster.kerf_pods("settings-check")


@contextmanager
def changed(cluster, path, key, change):
    """An object's top-level field is as `change` makes it, until the block ends."""
    before = cluster.api.get(path)
    owners = {"managedFields": before["metadata"]["managedFields"]}
    cluster.api.patch(path, {key: change(copy.deepcopy(before[key]))})
    try:
        yield
    finally:
        cluster.api.patch(path, {key: before[key]})
        # Helm refuses to change a field that another has written last.
        after = cluster.api.patch(path, {"metadata": owners})
        assert owners.items() <= after["metadata"].items()


def test_doctor_finds_a_missing_right_runtime_and_driver_and_a_webhook_out_of_reach(
    cluster, kerf, make_node
):
    def without_eviction(rules):
        for rule in rules:
            rule["resources"] = [name.replace("/eviction", "/log") for name in rule["resources"]]
        return rules

    def elsewhere(hooks):
        for hook in hooks:
            hook["clientConfig"]["service"]["name"] = "nobody"
        return hooks

    def with_runtime(_):
        return {"settings.yaml": "nvidia: {runtimeClassName: absent}"}

    # Its agent's pod exists, but has published nothing.
    make_node("bare", "[]")
    labels = {"nvidia.com/gpu.present": "true", "kubernetes.io/os": "linux"}
    blank = {"labels": labels, "annotations": {"kerf.io/agent": None}}
    cluster.api.patch("/api/v1/nodes/bare", {"metadata": blank})
    wait_for(lambda: "bare" in map(node_of, cluster.kerf_pods("agent")), "a pod")
    try:
        assert problems_of(kerf).keys() == {"agents"}, "one that is not ready has found nothing"
        ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        cluster.api.patch(
            f"/api/v1/namespaces/kerf/pods/{name_of(cluster.agent('bare'))}/status", ready
        )
        with (
            changed(cluster, f"{RBAC}/clusterroles/kerf-control", "rules", without_eviction),
            changed(cluster, WEBHOOKS, "webhooks", elsewhere),
            changed(
                cluster, "/api/v1/namespaces/kerf/configmaps/kerf-settings", "data", with_runtime
            ),
        ):
            wait_for(lambda: len(problems_of(kerf)) == 4, "the API server to apply the changes")
            problems = problems_of(kerf)
    finally:
        cluster.api.patch("/api/v1/nodes/bare", {"metadata": {"labels": dict.fromkeys(labels)}})
        cluster.api.delete(
            "/api/v1/namespaces/kerf/pods?fieldSelector=spec.nodeName=bare&gracePeriodSeconds=0"
        )
    assert problems["rights"] == "kerf-control may not create pods/eviction"
    assert "failed calling webhook" in problems["webhook"]
    assert "no RuntimeClass absent" in problems["runtime"]
    assert problems["driver"].startswith("bare:")


def test_why_says_whether_a_recut_would_help(cluster, ns, kerf):
    """The scheduler stands still for the second pod, so that control does not act first."""
    node, cards = CutNode(cluster, "node1"), cluster.cards("node1")

    def recut(name):
        steps = json.loads(kerf("why", f"{ns.name}/{name}", "-ojson"))["steps"]
        return next((step["helps"], step["text"]) for step in steps if step["step"] == "re-cut")

    ns.create(slice_pod("huge", "mig-7g.80gb", on="node1"))
    assert recut("huge") == (False, f"none of its nodes has the label {LABEL} and a serving agent")
    node.label("mig")
    try:
        node.wait_settled([card["id"] for card in cards if "A100" in card["type"]])
        assert recut("huge") == (False, "too little space is idle on the 1 node that can be cut")
        with cluster.paused(cluster.leader(), "kube-scheduler"):
            ns.create(slice_pod("large", "mig-7g.40gb", on="node1"))
            assert recut("large") == (True, "idle space on node1 can be cut for it")
    finally:
        ns.empty()
        node.restore()


def test_kubeconfigs_are_merged_and_a_program_can_give_the_credentials(cluster, kerf, tmp_path):
    server = yaml.safe_load((cluster.dir / "kubeconfig").read_text())["clusters"][0]["cluster"]
    pem = {"clientCertificateData": "admin.crt", "clientKeyData": "admin.key"}
    answer = {"status": {key: (cluster.dir / name).read_text() for key, name in pem.items()}}
    (tmp_path / "answer").write_text(json.dumps(answer))
    login = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh"}
    login["args"] = ["-c", 'echo "$KUBERNETES_EXEC_INFO" | grep -q ExecCredential && cat "$ANSWER"']
    login["env"] = [{"name": "ANSWER", "value": str(tmp_path / "answer")}]
    first = {
        "current-context": "broken",
        "contexts": [
            {"name": "good", "context": {"cluster": "c", "user": "u", "namespace": "mine"}},
            {"name": "broken", "context": {"cluster": "c", "user": "locked-out"}},
        ],
    }
    second = {
        "current-context": "good",
        "clusters": [{"name": "c", "cluster": server}],
        "users": [
            {"name": "u", "user": {"exec": login}},
            {"name": "locked-out", "user": {"exec": login | {"args": ["-c", "exit 3"]}}},
        ],
    }
    for name, content in ("first", first), ("second", second):
        (tmp_path / name).write_text(json.dumps(content))
    merged = ":".join(str(tmp_path / name) for name in ("first", "absent", "second"))
    assert "exec command sh: it exited with 3" in kerf("status", status=1, KUBECONFIG=merged)
    assert "node1" in kerf("status", "--context", "good", KUBECONFIG=merged)
    assert "namespace mine" in kerf("why", "p", "--context=good", status=1, KUBECONFIG=merged)
    assert 'no context named "x"' in kerf("doctor", "--context=x", status=1, KUBECONFIG=merged)
