"""Kubelet does not say which container it is admitting. These are the hard cases for the agent."""

import random
import signal
import statistics
import time

import pytest

from e2e import grpc
from e2e.api import wait_for
from e2e.pods import container, has_ended, phase, pod, sidecar, statuses_of, varied

NODE = "node2"


@pytest.fixture
def card(cluster):
    return cluster.cards(NODE)[0]["id"]


def more_pods_get_their_own_grants(ns, count=3):
    ns.run(*varied("later", count, on=NODE))


def wait_served(cluster, pods, containers):
    """Return as soon as kubelet has recorded a grant for so many containers of these pods."""
    uids = {one["metadata"]["uid"] for one in pods}

    def served():
        return sum(entry["PodUID"] in uids for entry in cluster.checkpoint(NODE)) >= containers

    wait_for(served, "the first grants", period=0.002)


def test_a_hundred_pods_bound_at_once_in_random_order(ns):
    manifests = varied("p", 101, on=NODE)
    random.Random(1).shuffle(manifests)
    # One more goes between its bind and its start, and must hold up no other.
    ns.delete(*ns.wait_bound([ns.create(manifests.pop())]))
    ns.run(*manifests)


def test_pods_that_reach_kubelet_in_the_reverse_of_bind_order(cluster, ns):
    # A kubelet that has just started admits pods by creation time, which counts whole seconds.
    pods = []
    for manifest in varied("p", 10, on=NODE, schedulingGates=[{"name": "example.com/gate"}]):
        time.sleep(1.02 - time.time() % 1)
        pods.append(ns.create(manifest))
    with cluster.kubelet_down(NODE):
        for one in reversed(pods):
            cluster.api.patch(ns.pod_path(one), {"spec": {"schedulingGates": None}})
            ns.wait_bound([one])
    ns.wait_granted(pods)


def test_several_containers_after_an_init_container(ns):
    manifests = varied("p", 4, containers=3, on=NODE)
    for i, manifest in enumerate(manifests[:2]):
        manifest["spec"]["initContainers"] = [container("init", "true", gpu=1, gpumem=3001 + i)]
    ns.run(*manifests)


def test_a_running_init_container_is_not_taken_for_the_next_pod(ns):
    for i in range(2):
        init = container("init", gpu=1, gpumem=3001 + i)
        ns.check_grant(ns.create(pod(f"p{i}", container(), init=[init], on=NODE)), "init")
    more_pods_get_their_own_grants(ns)


def test_sidecars_with_and_without_an_init_container(ns):
    manifests = varied("p", 4, on=NODE)
    for i, manifest in enumerate(manifests):
        init = [container("init", "true", gpu=1, gpumem=3001 + i)] * (i % 2)
        manifest["spec"]["initContainers"] = [*init, sidecar("side", gpu=1, gpumem=4001 + i)]
    ns.run(*manifests)


def test_beside_pods_that_kubelet_rejects_after_allocating(ns, card):
    greedy = container(gpu=1, gpumem=2001)
    greedy["resources"]["requests"] = {"cpu": 10000}
    rejected = [ns.bind(pod(f"p{i}", greedy), NODE, f"{card},NVIDIA,2001,0:;") for i in range(6)]
    more_pods_get_their_own_grants(ns)
    assert {one["status"]["reason"] for one in ns.wait_failed(rejected)} == {"OutOfcpu"}


@pytest.mark.parametrize("count", [6, 40])
def test_beside_pods_that_kubelet_rejects_before_allocating(ns, count):
    forbidden = {"sysctls": [{"name": "kernel.msgmax", "value": "65536"}]}
    rejected = ns.create_all(varied("p", count, on=NODE, securityContext=forbidden))
    more_pods_get_their_own_grants(ns)
    assert {one["status"]["reason"] for one in ns.wait_failed(rejected)} == {"SysctlForbidden"}


def test_beside_pods_that_fail_at_their_first_or_second_container(ns, card):
    good, unknown = f"{card},NVIDIA,2001,0:;", "GPU-not-here,NVIDIA,2001,0:;"
    two = [container(name, gpu=1, gpumem=2001) for name in "ab"]
    bookings = [unknown + good, good + unknown] * 3
    failed = [ns.bind(pod(f"p{i}", *two), NODE, text) for i, text in enumerate(bookings)]
    more_pods_get_their_own_grants(ns)
    for one in ns.wait_failed(failed):
        assert one["status"]["reason"] == "UnexpectedAdmissionError"
    assert "GPU-not-here" in ns.wait_event(failed[0], "AllocateFailed")


def test_beside_finished_pods(ns):
    jobs = [pod(f"p{i}", container(then="true", gpu=1, gpumem=2001 + i), on=NODE) for i in range(4)]
    ns.wait(ns.run(*jobs), lambda one: phase(one) == "Succeeded", "the jobs to finish")
    more_pods_get_their_own_grants(ns)


def test_shares_with_no_booking_are_refused(ns):
    unbooked = ns.create_all(varied("p", 3, nodeName=NODE, labels={"hami.io/webhook": "ignore"}))
    more_pods_get_their_own_grants(ns)
    for one in ns.wait_failed(unbooked):
        assert one["status"]["reason"] == "UnexpectedAdmissionError"


def test_a_booking_that_overfills_a_card_is_refused(ns, card):
    [owner] = ns.run(pod("owner", container(gpu=1, gpumem=100_001), card=card))
    extra = pod("extra", container(gpu=1, gpumem=100_001))
    [extra] = ns.wait_failed([ns.bind(extra, NODE, f"{card},NVIDIA,100001,0:;")])
    assert card in extra["status"]["message"]
    assert phase(ns.latest(owner)) == "Running"


def test_names_that_are_deleted_and_reused_at_once(ns):
    def generation(n):
        mib = 2001 + 10 * n
        return [pod(f"p{i}", container(gpu=1, gpumem=mib + i), on=NODE) for i in range(4)]

    for n in range(2):
        for one in ns.wait_bound(ns.create_all(generation(n))):
            ns.delete(one, force=True)
    ns.run(*generation(2))


def test_the_agent_killed_in_a_burst(cluster, ns):
    send = cluster.signaller(cluster.agent(NODE), "agent")
    pods = ns.create_all(varied("p", 12, on=NODE))
    wait_served(cluster, pods, 3)
    send(signal.SIGKILL)
    cluster.wait_noticed(cluster.agent(NODE))
    # Kubelet may fail a pod while the agent is away, but none may start with a wrong grant.
    ns.wait_granted([one for one in ns.wait_admitted(pods) if phase(one) != "Failed"])
    more_pods_get_their_own_grants(ns, 4)


def test_the_agent_killed_between_two_containers(cluster, ns):
    send = cluster.signaller(cluster.agent(NODE), "agent")
    # So many containers that the kill cannot miss the gap between the first and the last.
    wide = ns.create(
        pod("wide", *(container(f"c{i}", gpu=1, gpumem=1001) for i in range(60)), on=NODE)
    )
    wait_served(cluster, [wide], 1)
    send(signal.SIGKILL)
    cluster.wait_noticed(cluster.agent(NODE))
    ns.wait_failed([wide])
    more_pods_get_their_own_grants(ns)


def test_kubelet_killed_in_a_burst(cluster, ns):
    pods = ns.create_all(varied("p", 12, containers=2, on=NODE, restartPolicy="Always"))
    wait_served(cluster, pods, 3)
    cluster.restart_kubelet(NODE)
    ns.wait_granted(pods)


def test_the_agent_registers_with_a_new_kubelet_at_once(cluster, ns):
    delays = [cluster.restart_kubelet(NODE) for _ in range(3)]
    assert statistics.median(delays) < 0.25
    more_pods_get_their_own_grants(ns, 1)


def test_pods_bound_while_kubelet_is_down(cluster, ns):
    with cluster.kubelet_down(NODE):
        pods = ns.wait_bound(ns.create_all(varied("p", 12, on=NODE)))
    ns.wait_granted(pods)


def check_never_restarted(ns, pods):
    for one in map(ns.latest, pods):
        assert phase(one) == "Running"
        assert [status["restartCount"] for status in statuses_of(one)] == [0]


def test_pods_bound_while_kubelet_is_down_beside_running_finished_and_failed_ones(cluster, ns):
    running = ns.run(*varied("running", 2, on=NODE))
    ended = [
        pod(end, container(then=end, gpu=1, gpumem=2001), on=NODE) for end in ("true", "false")
    ]
    ns.wait(ns.create_all(ended), has_ended, "two to end")
    ns.wait_failed([ns.bind(pod("unbooked", container(gpu=1, gpumem=2001)), NODE)])
    with cluster.kubelet_down(NODE):
        pods = ns.wait_bound(ns.create_all(varied("p", 4, on=NODE)))
    ns.wait_granted(pods)
    check_never_restarted(ns, running)


def test_an_agent_that_registers_late_costs_only_the_pods_that_were_waiting(cluster, ns):
    running = ns.run(*varied("running", 2, on=NODE))
    send = cluster.signaller(cluster.agent(NODE), "agent")
    cluster.kill_daemon(f"{NODE}/kubelet", "STOP")
    try:
        waiting = ns.wait_bound(ns.create_all(varied("p", 4, on=NODE)))
        send(signal.SIGSTOP)
    finally:
        cluster.kill_daemon(f"{NODE}/kubelet")
    try:
        ns.wait_failed(waiting)
    finally:
        send(signal.SIGCONT)
    more_pods_get_their_own_grants(ns)
    check_never_restarted(ns, running)


def test_beside_running_pods_that_kubelets_checkpoint_has_lost(cluster, ns):
    running = ns.run(*varied("old", 2, on=NODE))
    with cluster.kubelet_down(NODE):
        (cluster.dir / NODE / "kubelet/device-plugins/kubelet_internal_checkpoint").unlink()
    more_pods_get_their_own_grants(ns, 1)
    check_never_restarted(ns, running)

    # With a second call, either might be about a lost pod. The agent must not guess.
    doubtful = ns.create(pod("doubtful", container(gpu=1, gpumem=2001), on=NODE))

    def call_and_look():
        socket = cluster.dir / NODE / "kubelet/device-plugins/nvidia-gpu.sock"
        grpc.call(socket, "DevicePlugin/Allocate", grpc.field(1, grpc.field(1, b"x") * 7))
        return phase(ns.latest(doubtful)) != "Pending"

    wait_for(call_and_look, "the pod to start or fail", period=0.5)
    assert "3 live pods" in ns.latest(doubtful)["status"].get("message", "")


def test_beside_pods_deleted_while_kubelet_is_down(cluster, ns):
    running = ns.run(*varied("old", 2, on=NODE))
    with cluster.kubelet_down(NODE):
        unseen = ns.wait_bound(ns.create_all(varied("unseen", 3, on=NODE)))
        for one in running + unseen:
            ns.delete(one)
        later = ns.wait_bound(ns.create_all(varied("later", 3, on=NODE)))
    ns.wait_granted(later)
