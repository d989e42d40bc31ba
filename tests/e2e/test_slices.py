"""MIG and MPS slices on a real kubelet: re-cuts, failures, kills, a reboot and an upgrade."""

import base64
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest

from e2e.api import repeated, wait_for
from e2e.cluster import ROOT
from e2e.driver import HELD_BY_MONITOR, hold_open
from e2e.gangs import Gang
from e2e.pods import container, name_of, node_of, phase, pod
from e2e.slices import APPLIED, COUNT, FAILED, PLAN, RULES, CutNode, assert_undisturbed, slice_pod
from e2e.troubles import cases_of, wait_no_trouble, wait_trouble

UPGRADE = "kerf.io/driver-upgrade"
OUTSIDE = "kerf.io/outside-memory"
TOLERANT = {"tolerations": [{"key": "own", "operator": "Exists"}]}
EIGHTY, UNLISTED = (f"GPU-0000000{n}-89ab-cdef-0123-456789abcdef" for n in (1, 2))


@pytest.fixture
def node(cluster, ns):
    """node1, with its cards by name: two that have no MIG, and two A100 cards."""
    node = CutNode(cluster, "node1")
    node.a10, node.t4, node.left, node.right = (card["id"] for card in cluster.cards("node1"))
    yield node
    ns.empty()
    node.restore()
    wait_for(lambda: len(node.shared()) == 4, "all cards to be shared again")
    assert not [key for key in node.annotations() if key.startswith("nos.") or key == FAILED]


def given(ns, pod):
    """The MIG device that the container was given, and the MiB that CUDA sees of it."""
    _, [(_, mib)] = ns.report(pod)
    [uuid] = CutNode(ns.cluster, "node1").devices_of(ns, pod)
    return uuid, mib


def test_a_card_is_recut_beside_a_busy_slice(cluster, ns, node):
    """Also what a plan may not do."""
    [share] = ns.run(pod("share", container(gpu=1, gpumem=1000), card=node.left))
    node.label("mig")
    node.wait_settled([node.right])
    assert node.shared() == {node.a10, node.t4, node.left} and node.modes() == {node.right}
    assert json.loads(node.annotations()[OUTSIDE])[node.left] == 40960 - 620

    assert node.apply(node.right, [("1g.5gb", start) for start in range(7)]) == APPLIED
    busy = ns.create(slice_pod("busy", "mig-1g.5gb"))
    uuid, mib = given(ns, busy)
    ns.wait_log(busy, "main", "loop 1: ok")
    before = node.hardware(node.right)
    [place] = [key for key, value in before.items() if value == uuid]
    large = ns.create(slice_pod("large", "mig-3g.20gb", "gpu-probe --alloc 21000 --alloc 19000"))
    assert (mib, given(ns, large)[1]) == (4992, 20224)
    assert "21000 MiB: CUDA_ERROR_OUT_OF_MEMORY" in ns.wait_log(large, "main", "19000 MiB: ok")
    after = node.hardware(node.right)
    assert after[place] == uuid and after == node.offered(node.right)
    assert len(after.items() & before.items()) == len(after) - 1 >= 3, "only the smallest change"
    ns.wait([large], lambda pod: phase(pod) == "Succeeded", "the pod to end")
    status = "nos.nebuly.com/status-gpu-3-"
    wait_for(lambda: node.annotations().get(status + "3g.20gb-free") == "1", "its slice to be free")
    assert node.annotations()[status + "1g.5gb-used"] == "1"
    assert 'profile="1g.5gb",state="used"} 1\n' in cluster.metrics(cluster.agent("node1"))
    assert re.search(
        rf'hami_mig_device_info{{namespace="{ns.name}",pod="busy",container="main",vdevice_index="0",'
        rf'device_uuid="{node.right}",mig_uuid="{uuid}",profile="1g.5gb",gpu_instance_id="\d+",',
        cluster.metrics(cluster.agent("node1")),
    )
    health = f'kerf_card_healthy{{node="node1",device_uuid="{node.right}"}} 1\n'
    assert health in cluster.metrics(cluster.agent("node1"))

    def refused(cuts, why):
        assert node.apply(node.right, cuts) == FAILED
        assert node.annotations()[APPLIED] != node.annotations()[PLAN]
        wait_for(lambda: any(why in event for event in node.events("PlanFailed")), why)
        wait_for(lambda: node.offered(node.right) == node.hardware(node.right), "the offer")
        assert node.hardware(node.right).keys() == after.keys()

    [far] = [start for profile, start in after if profile == "3g.20gb"]
    refused([("7g.40gb", 0)], f"1g.5gb at {place[1]} would be destroyed, but it is in use")
    refused([place, ("3g.20gb", far), ("1g.5gb", far + 1)], "overlaps another slice")
    assert node.hardware(node.right) == after
    for step in 2, 6:
        node.sim("fail-change", node.right, step)
        rest = [key for key in after if key[0] == "1g.5gb"]
        refused(
            [*rest, ("2g.10gb", far), ("1g.5gb", far + 2)], "making" if step == 6 else "destroying"
        )
    wait_trouble(cluster, "node1", "PlansFailing")
    assert node.apply(node.right, after) == APPLIED and FAILED not in node.annotations()
    wait_no_trouble(cluster, "node1", "PlansFailing")
    assert_undisturbed(ns, busy)

    # The other card changes over once its share has ended. One container gets two kinds of slice.
    ns.delete(share)
    node.wait_settled([node.left, node.right])
    by_size = pod(
        "by-size", container(gpu=1, gpumem=12000), annotations={"nvidia.com/vgpu-mode": "mig"}
    )
    both = pod(
        "both",
        container(**{"mig-2g.10gb": 1, "mig-1g.10gb": 1}),
        init=[container("first", then="true", **{"mig-2g.10gb": 1})],
    )
    by_size, both = ns.create_all([by_size, both])
    assert given(ns, by_size)[1] == 20224
    names = node.devices_of(ns, both)
    held = [*node.hardware(node.left).items(), *node.hardware(node.right).items()]
    profiles = {uuid: profile for (profile, _), uuid in held}
    assert sorted(profiles[name] for name in names) == ["1g.10gb", "2g.10gb"]

    # Without the label, free slices go at once, and the busy one stays.
    for done in by_size, both:
        ns.delete(done)
    node.label(None)
    wait_for(lambda: node.left in node.shared(), "the idle card to be shared again")
    wait_for(lambda: node.hardware(node.right) == {place: uuid}, "the free slices to go")
    assert_undisturbed(ns, busy)


def test_each_card_has_a_mode_of_its_own_and_takes_a_plan_by_hand(cluster, ns, node, kerf):
    """One card is fixed in MIG mode, and one changes to MPS because a pod waits."""
    node.annotate({RULES: f"{node.right}=mig,1=auto", COUNT + "3-3g.20gb": "2", PLAN: "mine"})
    waiting = ns.create(slice_pod("mps", "gpu-4gb"))
    wait_for(lambda: node.offered(node.right).keys() == {("3g.20gb", 0), ("3g.20gb", 4)}, "both")
    ns.wait_log(waiting, "main", "loop 1: ok")
    assert node.shared() == {node.a10, node.left} and node.modes() == {node.t4, node.right}

    node.annotate({COUNT + "3-1g.5gb": "1", PLAN: "wrong"})
    reason = "card 3: those slices do not fit on it together"
    wait_for(lambda: any(reason in event for event in node.events("PlanRefused")), "the reason")
    said = kerf("status", "node1")
    assert f"plan by hand refused: {reason}" in said and "mps (auto: shared, mps)" in said
    assert not node.outcome("wrong")
    node.annotate({COUNT + "3-3g.20gb": "1"})
    assert wait_for(lambda: node.outcome("wrong"), "the mended plan") == APPLIED
    assert sorted(profile for profile, _ in node.hardware(node.right)) == ["1g.5gb", "3g.20gb"]


def test_an_xid_that_names_a_mig_instance_withdraws_only_that_slice(cluster, ns, node):
    node.label("mig")
    node.wait_settled([node.left, node.right])
    assert node.apply(node.left, [("3g.20gb", 0), ("3g.20gb", 4)]) == APPLIED
    both = node.hardware(node.left)
    sick, well = both.values()
    wait_for(lambda: node.offered(node.left) == both, "two slices")
    with repeated(lambda: node.sim("xid", sick, 94)):
        wait_for(lambda: list(node.offered(node.left).values()) == [well], "one slice to go")
        assert node.layouts()[node.left]["health"] and "Xid 94" in node.events("SliceUnhealthy")[0]
        first, second = (slice_pod(name, "mig-3g.20gb", card=node.left) for name in "ab")
        assert given(ns, ns.create(first))[0] == well
        waiting = ns.create(second)
        ns.wait_refused(waiting)
    assert given(ns, waiting)[0] == sick


def test_a_mode_change_gets_past_persistenced_and_names_any_other_holder(cluster, ns, node):
    """An A100 is reset for it."""
    holder = hold_open(ns, "node1", node.left)
    node.label("mig")
    wait_for(lambda: node.modes() == {node.right}, "the free card to change")
    [said] = wait_for(lambda: [e for e in node.events("CardNotCut") if "held" in e], "the event")
    assert re.match(rf"card {node.left}: it is {HELD_BY_MONITOR}", said)
    assert node.left in wait_trouble(cluster, "node1", "CardNotCut")["text"]
    ns.delete(holder)
    node.wait_settled([node.left, node.right])
    wait_no_trouble(cluster, "node1", "CardNotCut")
    assert all("persistent=1" in line for line in node.sim("list"))


def test_mps_slices_add_up_and_outlast_the_agent(cluster, ns, node):
    """Pitfall P3."""
    node.annotate({"hami.io/device-cordon": f"{node.a10},{node.t4},{node.right}"})
    try:
        node.label("mps")
        wait_for(lambda: len(node.layouts()) == 4, "the daemons")
        assert not node.shared() and len(node.modes()) == 4
        assert node.layouts()[node.left]["memory"] == 40960 - 620 - 256, (
            "less the reserve and the server's"
        )
        fill = "exec gpu-probe --alloc 20000 --alloc 19900 --loop"
        pods = [
            slice_pod(f"p{n}", "gpu-20gb", fill, securityContext={"runAsUser": 1000 * n})
            for n in (0, 1)
        ]
        # As for PyTorch. The volume would hide the server's shared memory.
        pods[0]["spec"]["volumes"] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
        mounts = [{"name": "shm", "mountPath": "/dev/shm"}]
        pods[0]["spec"]["containers"][0]["volumeMounts"] = mounts
        pods = ns.create_all(pods)
        applied_again = [pods[0]["spec"]["containers"][0] | {"volumeMounts": mounts}]
        cluster.api.patch(ns.pod_path(pods[0]), {"spec": {"containers": applied_again}})
        for client in pods:
            log = ns.wait_log(client, "main", "loop 1: ok")
            assert "20000 MiB: CUDA_ERROR_OUT_OF_MEMORY" in log and "19900 MiB: ok" in log
            env, [(uuid, _)] = ns.report(client)
            assert (uuid, env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"]) == (node.left, "50")
        third = ns.create(slice_pod("third", "gpu-1gb"))
        shortfall = "1000 MiB, and a card has at most 84 MiB left"
        wait_for(lambda: shortfall in str(cluster.events(third, "FilteringFailed")), shortfall)

        cluster.replace_agent("node1")
        for client in pods:
            assert_undisturbed(ns, client)

        log = f"/run/kerf/mps/{node.left}/log/control.log"
        cluster.on_node("node1", "sh", "-c", f"test -s {log} && head -c 2M /dev/zero >>{log}")
        wait_for(lambda: int(cluster.on_node("node1", "stat", "-c%s", log)) < 10_000, "a short log")

        # A daemon that dies takes its clients with it, and is started again for the next.
        pid_file = f"/run/kerf/mps/{node.left}/nvidia-mps/nvidia-cuda-mps-control.pid"
        first = int(cluster.on_node("node1", "cat", pid_file))
        cluster.on_node("node1", "sh", "-c", f"rm {pid_file}; mkdir {pid_file}; kill -KILL {first}")
        assert node.left in wait_trouble(cluster, "node1", "MpsDaemonFailing")["text"]
        cluster.on_node("node1", "rmdir", pid_file)
        wait_no_trouble(cluster, "node1", "MpsDaemonFailing")
        for client in pods:
            assert "have lost it" in ns.wait_event(client, "MpsDaemonRestarted")
            ns.delete(client)
        wait_no_trouble(cluster, "node1", "MpsDaemonRestarted")
        ns.wait_log(third, "main", "loop 1: ok")
        assert ns.report(third)[0]["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == "0=1000M"

        # For a driver upgrade the daemons go too, but only after their clients.
        node.label("true", UPGRADE)
        wait_for(
            lambda: "being upgraded" in cluster.log(cluster.agent("node1"), "agent"), "a pause"
        )
        assert_undisturbed(ns, third)
        ns.delete(third)
        wait_for(
            lambda: not cluster.on_node("node1", "find", "/run/kerf/mps", "-name", "*.pid"),
            "the daemons to end",
        )
        node.label(None, UPGRADE)
        ns.wait_log(ns.create(slice_pod("after", "gpu-1gb")), "main", "loop 1: ok")
    finally:
        node.label(None, UPGRADE)
        node.annotate({"hami.io/device-cordon": None})
    ns.empty()
    node.restore()
    assert not cluster.on_node("node1", "ls", "/run/kerf/mps")


def test_silent_mps_daemons_are_named_and_do_not_hold_up_the_agent(cluster, node, kerf):
    node.label("both")
    assert "both" in wait_trouble(cluster, "node1", "UnknownPartitioning")["text"]
    node.label("mps")
    wait_for(lambda: len(node.layouts()) == 4, "the daemons")
    files = [f"/run/kerf/mps/{card}/nvidia-mps/*.pid" for card in (node.a10, node.t4)]
    pids = cluster.on_node("node1", "sh", "-c", f"cat {' '.join(files)}").split()
    agent = cluster.agent("node1")
    pauses = cluster.log(agent, "agent").count("being upgraded")

    def both_are_named():
        start = time.monotonic()
        cluster.metrics(agent)
        assert time.monotonic() - start < 8, "a question to a daemon takes 10 s"
        return len(cases_of(cluster, "node1", "MpsDaemonNotStopped")) == 2

    cluster.on_node("node1", "kill", "-STOP", *pids)
    try:
        node.label("true", UPGRADE)
        wait_for(lambda: cluster.log(agent, "agent").count("being upgraded") > pauses, "a pause")
        wait_for(both_are_named, "the daemons to be named", period=0.5)
        assert f"node1: the MPS daemon of card {node.t4}" in kerf("doctor", status=1)
    finally:
        cluster.on_node("node1", "kill", "-CONT", *pids)
        node.label(None, UPGRADE)
    wait_no_trouble(cluster, "node1", "MpsDaemonNotStopped")


class OwnAgent:
    """Serves node1 in place of its pod's agent, so that it can be killed and started at once."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.process = cluster, folder, None
        self.home = cluster.dir / "node1"
        shutil.copy(cluster.binary, folder)
        shutil.copy(ROOT / "build/libkerf-limit.so", folder)
        self.node_root = f"/proc/{cluster.pid_of_node('node1')}/root"
        (folder / "settings.yaml").write_text("nvidia: {deviceListStrategy: [envvar, cdi-cri]}")
        (folder / "proc/driver/nvidia-caps").mkdir(parents=True)
        minors = cluster.on_node("node1", "kerf-sim", "mig-minors")
        (folder / "proc/driver/nvidia-caps/mig-minors").write_text(minors)
        (folder / "proc/devices").write_text("Character devices:\n  1 mem\n122 nvidia-caps\n")
        self.minors = dict(line.split() for line in minors.splitlines())

    def start(self):
        flags = {f"{name}-dir": self.folder / name for name in ("state", "cdi-static")}
        flags |= {"cdi-dir": self.home / "cdi", "driver-root": "/run/nvidia/driver"}
        flags |= {"host-mount": self.node_root}
        flags |= {"kubeconfig": self.cluster.dir / "kubeconfig", "node-name": "node1"}
        flags |= {"kubelet-dir": self.home / "kubelet", "host-root": self.folder, "listen": ""}
        flags |= {"config": self.folder / "settings.yaml", "namespace": "kerf"}
        command = [self.folder / "kerf", "agent", *(f"--{k}={v}" for k, v in flags.items())]
        # As in its pod, it has an empty folder for its link to nvidia-persistenced.
        private = 'mount -t tmpfs tmpfs /run && mkdir /run/nvidia-persistenced && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", private, "sh", *command]
        env = {"PATH": os.environ["PATH"], "KERF_SIM_STATE": self.home / "sim"}
        with open(self.folder / "log", "ab") as log, self.cluster.api.network():
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=env)

    def log(self):
        return (self.folder / "log").read_text()

    def stop(self):
        self.process.terminate()
        code = self.process.wait(30)
        print(self.log()[-6000:])
        assert code == 0 and not re.search("Sanitizer|runtime error", self.log())


@pytest.fixture
def own_agent(cluster, ns, node, tmp_path):
    """A taint keeps the pod's agent away meanwhile: a standby would hold the cards open.

    The node has two more cards, and no capability nodes, which the driver makes only on demand.
    """
    with ExitStack() as stack:
        agent = OwnAgent(cluster, tmp_path)
        old = cluster.agent("node1")
        cluster.api.patch(node.path, {"spec": {"taints": [{"key": "own", "effect": "NoSchedule"}]}})
        stack.callback(cluster.api.patch, node.path, {"spec": {"taints": None}})
        cluster.api.delete(f"/api/v1/namespaces/kerf/pods/{name_of(old)}")
        cluster.wait_gone(old)
        caps = "/run/nvidia/driver/dev/nvidia-caps"
        cluster.on_node("node1", "mv", caps, f"{caps}~")
        stack.callback(cluster.on_node, "node1", "mv", f"{caps}~", caps)
        for model, uuid in ("a100-80gb", EIGHTY), ("rtx-pro-6000", UNLISTED):
            node.sim("plug", model, uuid)
            stack.callback(node.sim, "unplug", uuid)
        agent.start()
        stack.callback(agent.stop)
        stack.callback(node.restore)
        stack.callback(ns.empty)
        node.label("mig")
        node.wait_settled([node.left, node.right, EIGHTY, UNLISTED])
        yield agent


def kill_at_each_call(node, agent, busy):
    """Every call that changes the card, and some that read it; with KERF_THOROUGH=1, every one."""
    far = 0 if busy[1] >= 4 else 4
    first = [busy, ("2g.10gb", far), ("1g.10gb", far + 2)]
    second = [busy, ("3g.20gb", far), ("1g.5gb", busy[1] ^ 1 if busy[1] != 6 else 5)]
    step = 1 if os.environ.get("KERF_THOROUGH") else 47
    kills = {}
    for trap, numbers in (
        ("kill-change", itertools.count(1)),
        ("kill-call", itertools.count(1, step)),
    ):
        for number in numbers:
            assert node.apply(node.left, first) == APPLIED
            uuid = node.hardware(node.left)[busy]
            node.sim(trap, node.left, number)
            plan = node.plan(node.left, second)
            wait_for(
                lambda plan=plan: agent.process.poll() or node.outcome(plan), "a kill", period=0.02
            )
            node.sim(trap, node.left, 0)
            killed = agent.process.poll() == -signal.SIGKILL
            if killed:
                agent.start()
            assert (
                wait_for(lambda plan=plan: node.outcome(plan), "the plan", period=0.02) == APPLIED
            )
            held = node.hardware(node.left)
            assert held.keys() == set(second) and held[busy] == uuid
            wait_for(lambda held=held: node.offered(node.left) == held, "the offer", period=0.02)
            if not killed:
                break
            kills[trap] = number
    print(f"killed up to {kills}")
    assert kills["kill-change"] == 8 and kills["kill-call"] > 90


def test_slices_come_from_the_driver_and_survive_kills_and_a_reboot(cluster, ns, node, own_agent):
    """Pitfalls P1, P2 with CDI, and D6."""
    asked = {"7g.80gb": EIGHTY, "1g.24gb.me.all": UNLISTED, "1g.5gb": node.left}
    node.annotate({"hami.io/device-cordon": node.right})
    pods = ns.create_all(
        [slice_pod(f"p{n}", f"mig-{name}", **TOLERANT) for n, name in enumerate(asked)]
    )
    ns.wait_bound(pods)
    node.annotate({"hami.io/device-cordon": None})
    for (profile, card), running in zip(asked.items(), pods, strict=True):
        uuid, _ = given(ns, running)
        [place] = [key for key, value in node.offered(card).items() if value == uuid]
        assert place[0] == profile

        [slot, minor] = re.search(
            rf"(\d+) {card} .* minor=(\d+)", "\n".join(node.sim("list"))
        ).groups()
        [instance] = re.findall(
            rf"(?m)^{slot} .* id=(\d+) {uuid}", "\n".join(node.sim("instances"))
        )
        caps = [
            own_agent.minors[f"gpu{minor}/gi{instance}/{part}"] for part in ("access", "ci0/access")
        ]
        spec = json.loads((own_agent.home / "cdi/kerf-slices.json").read_text())
        [nodes] = [d["containerEdits"]["deviceNodes"] for d in spec["devices"] if d["name"] == uuid]
        assert [(n["path"], n.get("major")) for n in nodes] == [
            (f"/dev/nvidia{minor}", None if card == node.left else 120),
            *((f"/dev/nvidia-caps/nvidia-cap{cap}", 122) for cap in caps),
        ]
        [entry] = [
            e for e in cluster.checkpoint("node1") if e["PodUID"] == running["metadata"]["uid"]
        ]
        assert f"{spec['kind']}={uuid}".encode() in base64.b64decode(entry["AllocResp"])

    ns.wait_log(pods[-1], "main", "loop 1: ok")
    kill_at_each_call(node, own_agent, place)
    assert_undisturbed(ns, pods[-1])

    # A reboot. The Node still shows the old slices, and the driver comes after the agent.
    cards = node.left, node.right, EIGHTY, UNLISTED
    before = {card: node.hardware(card) for card in cards}
    ns.empty()
    own_agent.process.kill()
    own_agent.process.wait()
    node.sim("reboot")
    try:
        assert not node.sim("instances") and UNLISTED not in node.modes()
        cluster.kill_daemon("node1/kubelet")
        own_agent.start()
        wait_for(lambda: "waiting for NVIDIA's driver" in own_agent.log(), "the agent to wait")
        wait_for(lambda: not holds_lease(cluster), "the Lease to be released")
        small = ns.create(slice_pod("small", "mig-3g.20gb", **TOLERANT))
        share = ns.create(pod("share", container(gpu=1, gpumem=1000), card=node.t4, **TOLERANT))
        for waiting in small, share:
            ns.wait_refused(waiting)
    finally:
        node.sim("load")
    ns.wait_granted([share])
    assert given(ns, small)[1] == 20224 and node_of(ns.latest(small)) == "node1"
    for card in cards:
        wait_for(lambda card=card: node.offered(card).keys() == before[card].keys(), "the rebuild")
        assert not set(node.offered(card).values()) & set(before[card].values())


def holds_lease(cluster):
    lease = cluster.api.get("/apis/coordination.k8s.io/v1/namespaces/kerf/leases/kerf-agent-node1")
    return lease["spec"].get("holderIdentity")


def test_a_gang_gets_its_recuts_as_one(cluster, ns, node):
    """The two A100 cards have room for four such slices."""
    node.label("mig")
    node.wait_settled([node.left, node.right])
    plan = node.annotations()[PLAN]

    def members(gang):
        manifests = (slice_pod(f"{gang.name}-{i}", "mig-3g.20gb") for i in range(gang.minimum))
        return [ns.create(gang.marked(manifest)) for manifest in manifests]

    five = Gang(ns, "five", 5)
    waiting = members(five)
    wait_for(lambda: cluster.events(five.group, "GangWaiting"), "the larger gang's try")
    assert node.annotations()[PLAN] == plan
    three = ns.wait_admitted(members(Gang(ns, "three", 3)))
    assert {given(ns, one)[1] for one in three} == {20224}
    assert not any(node_of(ns.latest(one)) for one in waiting)
