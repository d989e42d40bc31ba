"""What the agent finds on a node: links, failed memory, another plugin's pods, a shy kubelet."""

import json
import subprocess
import time
from contextlib import contextmanager, nullcontext

import pytest

from e2e.api import wait_for
from e2e.cluster import ROOT
from e2e.pods import booking, checkpoint_whole_card, container, pod
from e2e.standalone import running


def annotation(cluster, node, key):
    return json.loads(
        cluster.api.get(f"/api/v1/nodes/{node}")["metadata"]["annotations"].get(key, "{}")
    )


def test_topology_aware_takes_the_cards_that_the_driver_says_are_bridged(cluster, ns):
    a10, t4, left, right = (card["id"] for card in cluster.cards("node1"))
    scores = {
        row["uuid"]: row["score"]
        for row in annotation(cluster, "node1", "hami.io/node-nvidia-score")
    }
    assert scores[left] == {a10: 20, t4: 20, right: 1250} and scores[a10][t4] == 50
    policy = {"hami.io/gpu-scheduler-policy": "topology-aware"}
    [pair] = ns.run(pod("p", container(gpu=2, gpumem=1000), on="node1", annotations=policy))
    assert {share.uuid for share in booking(pair)["main"]} == {left, right}


def test_a_card_whose_memory_awaits_a_reset_stays_out_even_for_a_new_agent(cluster):
    def health():
        return [bool(card.get("health")) for card in cluster.cards("node1")]

    for index in 1, 2:
        cluster.on_node("node1", "kerf-sim", "wear", index)
    try:
        wait_for(lambda: health() == [True, False, False, True], "two cards to go")
        time.sleep(12)  # The quiet time after an Xid, and one more check.
        assert health() == [True, False, False, True]
        cluster.replace_agent("node1")
        assert health() == [True, False, False, True]
    finally:
        for index in 1, 2:
            cluster.on_node("node1", "kerf-sim", "heal", index)
    wait_for(lambda: all(health()), "the cards to return")


@pytest.fixture
def lone_agent(cluster, make_node, tmp_path):
    """Runs an agent outside any pod, on one T4 of the node `lone`, whose kubelet is not there."""
    make_node("lone", "[]")
    address = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
    cluster.api.patch("/api/v1/nodes/lone/status", {"status": address})
    (tmp_path / "device-plugins").mkdir()
    command = [ROOT / "build/asan/kerf", "agent", f"--kubeconfig={cluster.dir}/kubeconfig"]
    command += [f"--{flag}={tmp_path}" for flag in ("kubelet-dir", "state-dir", "host-root")]

    @contextmanager
    def run(until=lambda: cluster.cards("lone"), gpus="t4"):
        log = tmp_path / "log"
        env = "env", f"LD_LIBRARY_PATH={ROOT}/build/sim", f"KERF_SIM_GPUS={gpus}"
        with running(cluster.api.network(), log, *env, *command, "--node-name=lone") as agent:
            yield wait_for(until, "the agent to publish")[0]
        assert agent.returncode == 0, log.read_text()

    return run


def test_all_cards_of_an_hgx_board_score_as_linked_through_its_switches(cluster, lone_agent):
    def rows():
        return annotation(cluster, "lone", "hami.io/node-nvidia-score")

    with lone_agent(until=rows, gpus="h100-80gb:8") as first:
        assert sorted(first["score"].values()) == [1810] * 4 + [1820] * 2 + [1850]


def test_a_card_from_nvidias_plugin_is_not_shared_until_its_pod_ends(
    cluster, ns, lone_agent, tmp_path
):
    with lone_agent() as card:
        old = ns.bind(pod("old", container(gpu=1)), "lone", admitted=True)
    checkpoint_whole_card(tmp_path, old, f"{card['id']}::3")

    def taken():
        return annotation(cluster, "lone", "kerf.io/outside-memory")

    with lone_agent():
        assert wait_for(taken, "the card to count as taken") == {card["id"]: card["devmem"]}
        waiting = ns.create(pod("new", container(gpu=1, gpumem=1), on="lone"))
        assert "1/1 CardInsufficientMemory" in ns.wait_refused(waiting)
        ns.delete(old, force=True)
        ns.wait_bound([waiting])


def test_an_agent_reads_numa_from_sysfs_and_reports_a_kubelet_out_of_reach(
    cluster, lone_agent, tmp_path
):
    device = tmp_path / "sys/bus/pci/devices/0000:1a:00.0"
    device.mkdir(parents=True)
    (device / "numa_node").write_text("3\n")
    with lone_agent() as card:
        assert card["numa"] == 3
        node = {"metadata": {"name": "lone"}}
        events = wait_for(lambda: cluster.events(node, "KubeletUnreadable"), "the event")
        assert "--kubelet-ca" in events[0]
        lease = cluster.api.get(
            "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kerf-agent-lone"
        )
        assert not lease["spec"].get("holderIdentity")


def test_an_agent_without_the_driver_calls_no_card_released(cluster, ns, lone_agent, tmp_path):
    """The card was taken over from the operator, so its address is not known."""
    device = tmp_path / "sys/bus/pci/devices/0000:1a:00.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030200\n")
    card = {"owner": "o", "model": "T4", "uuid": "GPU-1", "leaving": True}
    change = {"step": "release", "since": 1, "owner": "o", "holder": "h", "byAgent": True}
    journal = {"kerf.io/fabric": json.dumps({"cards": [card], "change": change})}
    labels = {"kerf.io/driver-upgrade": "true"}
    cluster.api.patch(
        "/api/v1/nodes/lone", {"metadata": {"labels": labels, "annotations": journal}}
    )

    holder = ns.bind(pod("holder", container(gpu=1)), "lone", admitted=True)
    checkpoint_whole_card(tmp_path, holder, "GPU-2")

    def reports():
        return list(filter(None, [annotation(cluster, "lone", "kerf.io/fabric-report")]))

    with lone_agent(until=reports) as report:
        assert "driver is not ready" in report["error"]
        assert [card["uuid"] for card in report["cards"] if card.get("foreign")] == ["GPU-2"]
    ns.delete(holder, force=True)


def test_the_other_cards_are_sampled_while_one_hangs_and_the_fabric_looks_for_more(
    cluster, lone_agent, tmp_path, monkeypatch
):
    monkeypatch.setenv("KERF_SIM_STATE", str(tmp_path / "sim"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(ROOT / "build/sim"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    simulator, probe = (ROOT / "build/sim" / name for name in ("kerf-sim", "gpu-probe"))
    change = {"step": "find", "since": 1, "owner": "o", "holder": "h", "byAgent": True}
    journal = {"kerf.io/fabric": json.dumps({"cards": [], "change": change})}

    def taken():
        return annotation(cluster, "lone", "kerf.io/outside-memory")

    with lone_agent(gpus="t4:2") as card:
        with running(nullcontext(), tmp_path / "out", probe, "--alloc", "992", "--hold"):
            assert wait_for(taken, "a sample") == {card["id"]: 1024}
            subprocess.run([simulator, "hang", "1"], check=True)
            cluster.api.patch("/api/v1/nodes/lone", {"metadata": {"annotations": journal}})
            time.sleep(1)  # For the agent to begin the step.
        try:
            wait_for(lambda: not taken(), "a sample of the sound card", timeout=15)
        finally:
            subprocess.run([simulator, "heal", "1"], check=True)
