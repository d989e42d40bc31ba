"""Gangs beside a stock kube-scheduler. Most nodes here have no kubelet, and run no pod."""

import json
import os
import re
import socket
import time

import pytest

from e2e.api import wait_for
from e2e.gangs import KOORD, Gang
from e2e.pods import container, name_of, node_of, pod

PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
HOST = "kubernetes.io/hostname"
ON_FAKES = {"nodeSelector": {"fake": "yes"}}
OTHER_SCHEDULERS = ["volcano", "scheduler-plugins-scheduler"]

pytestmark = pytest.mark.chart(
    settings={"nvidia": {"holdRoomAfterSeconds": 8, "otherSchedulerNames": OTHER_SCHEDULERS}}
)


@pytest.fixture
def fakes(cluster, make_node):
    """Makes nodes with 8 CPUs, and these numbers of cards."""

    def make(*counts):
        card = {"type": "NVIDIA T4", "count": 10, "devmem": 16000, "devcore": 100, "health": True}
        for n, count in enumerate(counts):
            cards = [card | {"id": f"GPU-fake{n}-{i}", "index": i} for i in range(count)]
            make_node(f"fake{n}", json.dumps(cards))
            cluster.api.patch(f"/api/v1/nodes/fake{n}", {"metadata": {"labels": {"fake": "yes"}}})

    return make


def with_cpu(cpu, **limits):
    spec = container(**limits)
    spec["resources"]["requests"] = {"cpu": cpu}
    return spec


def bound(ns, pods):
    return [name_of(one) for one in pods if node_of(ns.api.get(ns.pod_path(one)))]


def leaving(ns, pods):
    return [one for one in pods if "deletionTimestamp" in ns.latest(one)["metadata"]]


def remove(ns, pods):
    for one in pods:
        ns.delete(one, force=True)


def wait_said(cluster, thing, reason, text):
    def said():
        return any(text in message for message in cluster.events(thing, reason))

    wait_for(said, f"a {reason} event with {text!r}")


def metric(cluster, name):
    return float(re.search(rf"(?m)^{re.escape(name)} (\S+)", cluster.metrics(cluster.leader()))[1])


@pytest.mark.parametrize("spelling", ["plugins", "koordinator", "labels", "annotations", "volcano"])
def test_of_two_interleaved_gangs_one_runs_and_then_the_other(ns, fakes, spelling):
    fakes(2, 2)
    gangs = [Gang(ns, name, 4, spelling) for name in "ab"]
    pods = [ns.create(gang.member(i, **ON_FAKES)) for i in range(4) for gang in gangs]
    first, second = pods[::2], pods[1::2]
    ns.wait_bound(first)
    for one in second:
        assert "must wait for the rest of its gang" in ns.wait_refused(one)
    assert not bound(ns, second)
    remove(ns, first)
    ns.wait_bound(second)
    if spelling == "volcano":
        wait_for(lambda: gangs[1].status().get("phase") == "Running", "Volcano's status")


def test_a_gang_that_cannot_fit_holds_nothing_and_says_why(cluster, ns, fakes, kerf):
    fakes(4)
    gang = Gang(ns, "train", 5, minResources={"nvidia.com/gpumem": "1"})
    members = gang.create(**ON_FAKES)
    wait_said(cluster, gang.group, "GangWaiting", "4 of 5 fit; for train-4, container main wants")
    assert "gang train: 4 of 5 fit" in kerf("why", f"{ns.name}/train-0")
    assert re.search(rf"{ns.name}/train +waiting +5 +0 +5 +0 +train-", kerf("status"))
    assert metric(cluster, 'kerf_gangs{state="waiting"}') == 1
    ns.wait_bound([ns.create(pod("lone", container(gpu=4), **ON_FAKES))])
    assert not bound(ns, members)
    assert gang.status()["phase"] == "Scheduling"


def test_a_head_with_no_card_runs_with_its_workers_or_keeps_them_unbound(cluster, ns, kerf):
    """The pods are as KubeRay writes them, and run on a real kubelet."""
    ray = {"schedulerName": "scheduler-plugins-scheduler"}
    gang, share = Gang(ns, "ray", 4), container(gpu=1, gpumem=1000, then="true")
    head = ns.create(gang.member("head", container(then="true"), **ray))
    pods = [head, *gang.create(3, share, **ray)]
    ns.wait_granted(pods)
    done = {"phase": "Finished", "succeeded": 4}
    wait_for(lambda: done.items() <= gang.status().items(), "the PodGroup to be finished")

    stuck = Gang(ns, "stuck", 4)
    workers = stuck.create(3, share)
    head = ns.create(stuck.member("head", container(), on="nowhere"))
    assert head["spec"]["schedulerName"] == "kerf-scheduler"
    wait_said(cluster, stuck.group, "GangWaiting", "kube-scheduler finds no node for stuck-head")
    assert "3 of 4 fit; for stuck-head" in kerf("why", f"{ns.name}/stuck-0")
    assert not bound(ns, workers)
    assert metric(cluster, "kerf_gang_parked_pods") == 0


def test_members_that_exit_well_when_they_are_stopped_have_not_succeeded(cluster, ns):
    gang, finalizer = Gang(ns, "g", 2), {"finalizers": ["example.com/keep"]}
    manifests = [gang.member(i, container()) for i in range(2)]
    old = ns.run(*(one | {"metadata": one["metadata"] | finalizer} for one in manifests))
    try:
        for one in old:
            ns.delete(one)
        ns.wait(old, lambda one: one["status"]["phase"] == "Succeeded", "the pods to stop")
        new = ns.create(gang.member("new", container()))
        wait_said(cluster, new, "GangWaiting", "only 1 of 2 pods exist")
    finally:
        for one in old:
            cluster.api.patch(ns.pod_path(one), {"metadata": {"finalizers": None}})


def test_nothing_is_held_while_a_member_is_gated_or_the_group_is_missing(cluster, ns, fakes, kerf):
    fakes(2)
    gang = Gang(ns, "g", 2)
    ready = ns.create(gang.member(0, **ON_FAKES))
    gated = ns.create(gang.member(1, schedulingGates=[{"name": "kueue"}], **ON_FAKES))
    ns.wait_refused(ready)
    assert "only 1 of 2 pods exist" in kerf("why", f"{ns.name}/g-0")
    remove(ns, ns.wait_bound([ns.create(pod("lone", container(gpu=2), **ON_FAKES))]))
    cluster.api.patch(ns.pod_path(gated), {"spec": {"schedulingGates": None}})
    ns.wait_bound([ready, gated])

    # Once it has run, a replacement goes alone.
    remove(ns, [gated])
    ns.wait_bound([ns.create(gang.member(2, **ON_FAKES))])

    label = {"scheduling.x-k8s.io/pod-group": "late"}
    early = ns.create(pod("early", container(), labels=label, **ON_FAKES))
    wait_said(cluster, early, "GangWaiting", "gang late: there is no PodGroup of that name")
    Gang(ns, "late", 1)
    ns.wait_bound([early])


def test_nobody_is_evicted_unless_the_whole_gang_then_fits(cluster, ns, fakes, create_object):
    fakes(2, 2)
    create_object(PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 100})
    urgent = {"priorityClassName": "urgent", **ON_FAKES}
    low = [ns.create(pod(f"low-{i}", container(gpu=1), **ON_FAKES)) for i in range(3)]
    equal = ns.create(pod("equal", container(gpu=1), **urgent))
    ns.wait_bound([*low, equal])
    gang = Gang(ns, "g", 4)
    members = gang.create(**urgent)
    wait_said(cluster, gang.group, "GangWaiting", "3 of 4 fit")
    assert not leaving(ns, low)

    remove(ns, [equal])
    wait_for(lambda: len(leaving(ns, low)) == 3, "the evictions")
    remove(ns, low[:2])
    assert metric(cluster, "kerf_gang_parked_pods") == 4 and not bound(ns, members)
    remove(ns, low[2:])
    ns.wait_bound(members)


def test_kube_schedulers_own_rules_hold_for_the_whole_gang(cluster, ns, fakes, create_object):
    """The plan would put both members on one node, and evict for them there."""
    fakes(2, 1)
    create_object(PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 100})

    def apart(name):
        term = {"labelSelector": {"matchLabels": {"scheduling.x-k8s.io/pod-group": name}}}
        terms = {"requiredDuringSchedulingIgnoredDuringExecution": [term | {"topologyKey": HOST}]}
        return {"affinity": {"podAntiAffinity": terms}, **ON_FAKES}

    low = Gang(ns, "low", 2).create(**apart("low"))
    assert {node_of(one) for one in ns.wait_bound(low)} == {"fake0", "fake1"}
    three = Gang(ns, "three", 3)
    members = three.create(priorityClassName="urgent", **apart("three"))
    wait_said(cluster, three.group, "GangReleased", "anti-affinity")
    assert not bound(ns, members) and not leaving(ns, low)
    remove(ns, members)

    # A victim takes its gang with it, also from another node.
    ns.create(pod("pair", container(gpu=2), priorityClassName="urgent", **ON_FAKES))
    wait_for(lambda: len(leaving(ns, low)) == 2, "the whole gang to be evicted")


def test_more_members_are_parked_than_a_listener_takes_connections(cluster, ns, fakes):
    fakes(0, 0, 0)
    gang = Gang(ns, "wide", 280)
    pods = ns.create_all([gang.member(i, container(), **ON_FAKES) for i in range(gang.minimum)])
    ns.wait_bound(pods)
    assert not cluster.events(gang.group, "GangReleased")
    cluster.api.delete(f"{ns.path}/pods?gracePeriodSeconds=0")


def test_cpu_counts_for_the_whole_gang(ns, fakes):
    fakes(8)
    gangs = [Gang(ns, name, 3) for name in "ab"]
    main = with_cpu("2", gpu=1)
    pods = [ns.create(gang.member(i, main, **ON_FAKES)) for i in range(3) for gang in gangs]
    ns.wait_bound(pods[::2])
    ns.wait_refused(pods[-1])
    assert not bound(ns, pods[1::2])
    remove(ns, pods[::2])
    ns.wait_bound(pods[1::2])


@pytest.mark.skipif(
    not os.environ.get("KERF_THOROUGH"), reason="it takes minutes; set KERF_THOROUGH"
)
def test_members_that_need_each_other_and_slow_victims_are_waited_for(
    cluster, ns, fakes, create_object
):
    """A parked call outlasts the timeouts of kerf's server and of kube-scheduler's other calls."""
    fakes(2)
    create_object(PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 100})
    low = ns.wait_bound([ns.create(pod("low", container(gpu=2), **ON_FAKES))])
    term = {"labelSelector": {"matchLabels": {"role": "head"}}, "topologyKey": HOST}
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    gang, urgent = Gang(ns, "g", 2), {"priorityClassName": "urgent", **ON_FAKES}
    worker = ns.create(gang.member("worker", affinity=near, **urgent))
    assert "affinity" in ns.wait_refused(worker)
    head = ns.create(gang.member("head", labels={"role": "head"}, **urgent))
    wait_for(lambda: leaving(ns, low), "the eviction")
    time.sleep(130)
    assert metric(cluster, "kerf_gang_parked_pods") == 2
    assert not cluster.events(gang.group, "GangReleased")
    remove(ns, low)
    ns.wait_bound([head, worker])


def test_a_parked_member_is_released_and_not_deleted_for_an_urgent_pod(
    cluster, ns, fakes, create_object
):
    fakes(2)
    for name, value in ("high", 10), ("urgent", 100):
        create_object(PRIORITY_CLASSES, {"metadata": {"name": name}, "value": value})
    low = ns.wait_bound([ns.create(pod("low", container(gpu=2), **ON_FAKES))])
    gang = Gang(ns, "g", 2)
    members = gang.create(main=with_cpu("4", gpu=1), priorityClassName="high", **ON_FAKES)
    wait_for(lambda: leaving(ns, low), "the eviction")
    options = {"priorityClassName": "urgent", "schedulerName": "kerf-scheduler", **ON_FAKES}
    hopeless = ns.create(pod("hopeless", with_cpu("6", gpu=3), **options))
    ns.wait_refused(hopeless)
    time.sleep(0.5)
    assert metric(cluster, "kerf_gang_parked_pods") == 2
    ns.wait_bound([ns.create(pod("urgent", with_cpu("6"), **options))])
    wait_said(cluster, gang.group, "GangReleased", "a pod of higher priority needs")
    assert not bound(ns, members)


def test_a_gang_that_control_left_half_bound_is_finished_first(cluster, ns, fakes, create_object):
    fakes(4)
    with cluster.api.network():
        silent = socket.create_server(("127.0.0.1", 0))
    hook = {
        "name": "silent.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{silent.getsockname()[1]}"},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods/binding"],
                "operations": ["CREATE"],
            }
        ],
        "matchConditions": [{"name": "last", "expression": "request.name in ['b-2', 'b-3']"}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    }
    rival, gang = Gang(ns, "a", 2), Gang(ns, "b", 4)
    with silent:
        create_object(WEBHOOKS, {"metadata": {"name": "silent"}, "webhooks": [hook]})
        time.sleep(1)  # the API server tells nobody when it has taken a webhook in
        members = gang.create(**ON_FAKES)
        ns.wait_bound(members[:2])
        others = [*rival.create(**ON_FAKES), ns.create(pod("lone", container(gpu=1), **ON_FAKES))]
        ns.wait_refused(others[-1])
        assert bound(ns, members) == ["b-0", "b-1"]
        cluster.kill(cluster.leader(), "control")
    cluster.api.patch(f"{WEBHOOKS}/silent", {"webhooks": []})
    ns.wait_bound(members)
    assert not bound(ns, others)


@pytest.mark.parametrize("large", ["gang", "pod"])
def test_an_endless_stream_of_shares_does_not_starve(cluster, ns, fakes, large):
    """Each share lives for three steps, so that without held room no card would ever be empty."""
    fakes(2)
    step, wait = 0.5, 8

    def share(number):
        card = f"GPU-fake0-{number % 2}"
        return ns.create(pod(f"share-{number}", container(gpu=1, gpumem=1000), card=card))

    shares = ns.wait_bound([share(number) for number in range(3)])
    if large == "gang":
        waiting = Gang(ns, "g", 2).create(**ON_FAKES)
    else:
        waiting = [ns.create(pod("pair", container(gpu=2), **ON_FAKES))]
    began = time.monotonic()
    for number in range(3, 1000):
        shares.append(share(number))
        ns.wait([shares[-1]], lambda one: one["status"].get("conditions"), "the share's try")
        remove(ns, [shares.pop(0)])
        time.sleep(step)
        if bound(ns, waiting):
            break
        assert number < 3 + (wait + 6) / step
    assert time.monotonic() - began > wait - 1
    ns.wait_bound(waiting)


def test_bad_gangs_are_named_and_stop_no_other(cluster, ns, fakes, kerf):
    fakes(2)
    marks = {f"{KOORD}name": "bad", f"{KOORD}min-available": "two"}
    bad = ns.create(pod("bad", container(gpu=1), annotations=marks, **ON_FAKES))
    huge = Gang(ns, "huge", 100000)
    subgroups = Gang(ns, "parts", 2, "volcano", minTaskMember={"worker": 1})
    ns.wait_bound(subgroups.create(**ON_FAKES))
    wait_said(cluster, subgroups.group, "IgnoredField", "spec.minTaskMember is ignored")
    wait_said(cluster, huge.group, "InvalidPodGroup", "minMember must be a whole number from 1 to")
    wait_said(cluster, bad, "GangWaiting", "min-available must be a whole number")
    assert f"gang {ns.name}/huge: minMember must be" in kerf("doctor", status=None)
    cluster.api.delete(huge.path)
