"""`kerf status`, `why` and `doctor`, as a user runs them."""

import json
import os
import pty
import subprocess

import pytest
import yaml

from e2e.api import wait_for
from e2e.cluster import ROOT
from e2e.pods import container, pod

KERF = ROOT / "build/asan/kerf"


@pytest.fixture
def kerf(cluster):
    def run(*args, status=0, stdout=subprocess.PIPE, **env):
        env = os.environ | {"KUBECONFIG": str(cluster.dir / "kubeconfig")} | env
        with cluster.api.network():
            done = subprocess.run(
                [KERF, *args], env=env, stdout=stdout, stderr=subprocess.PIPE, text=True
            )
        assert done.returncode == status, f"{done.stdout}{done.stderr}"
        return (done.stdout or "") + done.stderr

    return run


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
    assert [step["step"] for step in steps[1:]] == [
        "share",
        "borrow",
        "preempt",
        "re-cut",
        "attach",
    ]
    assert "1 not selected" in steps[0]["text"]
    assert "8000 MiB" in steps[1]["text"] and f"{shown['memoryMiB'] - 9000} MiB" in steps[1]["text"]
    assert 'pods "nobody" not found' in kerf("why", "nobody", status=1)


def test_doctor_names_each_problem_with_a_remedy(cluster, ns, kerf, make_node):
    healthy = json.loads(kerf("doctor", "-o", "json"))
    assert {check["result"] for check in healthy} == {"ok"}, healthy

    make_node("deserted", '[{"id":"GPU-x","count":80,"devmem":1,"health":true}]')
    owner = {"apiVersion": "v1", "kind": "Node", "name": "node1"}
    owner["uid"] = cluster.api.get("/api/v1/nodes/node1")["metadata"]["uid"]
    rival = pod("nvidia-device-plugin-x", container(), nodeName="node1")
    rival["metadata"]["ownerReferences"] = [owner]
    ns.create(rival)
    found = json.loads(kerf("doctor", "-o", "json", status=1).rpartition("]")[0] + "]")
    problems = {check["check"]: check for check in found if check["result"] == "problem"}
    assert problems.keys() == {"agents", "plugins"}
    assert problems["agents"]["text"].startswith("deserted:")
    assert problems["plugins"]["text"].startswith("node1:")
    assert all(problem["remedy"] for problem in problems.values())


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
