"""Running shares that are resized, and idle ones that are reclaimed."""

import json
import os
import signal
import time

import pytest

from e2e.api import ApiError, patient_clock, wait_for
from e2e.pods import ALLOCATED, booking, container, node_of, pod, statuses_of
from e2e.test_usage import files_of, probe, probe_inside

REQUEST, ORDER, NOTICE = "kerf.io/resize", "kerf.io/resizing", "kerf.io/reclaim-notice"
REFUSED = "CUDA_ERROR_OUT_OF_MEMORY"
thorough = pytest.mark.skipif(not os.environ.get("KERF_THOROUGH"), reason="needs KERF_THOROUGH")


def annotate(ns, thing, annotations):
    return ns.api.patch(ns.pod_path(thing), {"metadata": {"annotations": annotations}})


def annotations_of(ns, thing):
    return ns.api.get(ns.pod_path(thing))["metadata"]["annotations"]


def booked(ns, thing):
    [share] = booking(ns.api.get(ns.pod_path(thing)))["main"]
    return share.mib, share.cores


def asking(name, card, mib):
    return pod(name, container(gpu=1, gpumem=mib), card=card)


def test_a_running_process_grows_and_shrinks_and_its_room_is_sold_again(cluster, ns, kerf):
    card = cluster.card("node1", "T4")
    options = "--insist 6000 --hold"
    [app] = ns.run(probe("app", card["id"], options, gpumem=4000, gpucores=10))
    ns.wait_log(app, "main", f"alloc 6000 MiB: {REFUSED}")

    started, patient = time.monotonic(), patient_clock()
    annotate(ns, app, {REQUEST: "main=12000,30"})
    wait_for(lambda: "6000 MiB: ok" in cluster.log(app, "main"), "the memory", period=0.005)
    print(f"the process had the memory after {time.monotonic() - started:.3f} s")
    assert patient_clock() - patient < 2
    assert "to 12000 MiB and 30 cores" in ns.wait_event(app, "Resized")
    assert booked(ns, app) == (12000, 30)
    assert not {REQUEST, ORDER} & set(annotations_of(ns, app))

    def resize(*flags, status=0):
        return kerf("resize", "app", "-n", ns.name, *flags, status=status)

    ns.wait_refused(waiter := ns.create(asking("waiter", card["id"], 7000)))
    assert "it uses 6032 MiB, which is more than 6000" in resize("--memory=6000", status=1)
    assert "6032 MiB" in ns.wait_event(app, "ResizeRefused")
    assert "8000 MiB more are needed" in resize("--memory=20000", status=1)
    assert "with a share: main" in resize("--memory=7000", "-c", "other", status=1)
    assert "plain number" in resize("--memory=7Gi", status=1)
    assert booked(ns, app) == (12000, 30) and not node_of(ns.latest(waiter))

    assert json.loads(resize("--memory=7000", "-ojson"))["result"] == "done"
    assert probe_inside(cluster, app, "--alloc", "2000") == [f"alloc 2000 MiB: {REFUSED}"]
    ns.wait_bound([waiter])
    assert statuses_of(ns.latest(app))[0]["restartCount"] == 0

    order = f"1 main=1 {card['id']},NVIDIA,7000,30:; {card['id']},NVIDIA,1,0:;"
    for forged in {ORDER: order}, {NOTICE: "1 2 evict"}, {ALLOCATED: "", ORDER: order}:
        with pytest.raises(ApiError, match="is written by kerf"):
            annotate(ns, app, forged)

    # An agent of an earlier release left no such file.
    (files_of(cluster, app) / "mounted").unlink()
    assert "earlier release" in resize("--memory=7500", status=1)
    assert booked(ns, app) == (7000, 30)
    assert 'kerf_resizes_total{result="done"}' in cluster.metrics(cluster.leader())


@thorough
def test_a_resize_outlasts_control_the_agent_and_the_container(cluster, ns, kerf):
    card = cluster.card("node1", "T4")["id"]
    spec = probe("app", card, "--insist 6000 --hold", gpumem=4000)
    spec["spec"]["restartPolicy"] = "Always"
    [app] = ns.run(spec)
    ns.wait_log(app, "main", REFUSED)
    agent = cluster.signaller(cluster.agent("node1"), "agent")
    agent(signal.SIGSTOP)
    annotate(ns, app, {REQUEST: "main=8000"})
    wait_for(lambda: ORDER in annotations_of(ns, app), "the order")
    assert booked(ns, app) == (8000, 0) and "6000 MiB: ok" not in cluster.log(app, "main")
    cluster.kill(cluster.leader(), "control")
    agent(signal.SIGKILL)
    ns.wait_log(app, "main", "6000 MiB: ok")
    ns.wait_event(app, "Resized")

    first_run = cluster.container_id(app, "main")
    cluster.kill(app, "main")
    wait_for(lambda: cluster.container_id(app, "main") != first_run, "a restart")
    assert REFUSED not in ns.wait_log(app, "main", "6000 MiB: ok")
    kerf("resize", f"{ns.name}/app", "--memory", "6500")
    assert probe_inside(cluster, app, "--alloc", "1000") == [f"alloc 1000 MiB: {REFUSED}"]


@thorough
def test_idle_shares_are_warned_and_reclaimed_only_for_a_pod_that_waits(
    cluster, make_namespace, kerf
):
    """It takes minutes, since an agent reports a share as idle only after one."""
    t4, a10, a100 = (cluster.card("node1", model)["id"] for model in ("T4", "A10", "A100"))
    shrinking, evicting, patient, other = (make_namespace() for _ in range(4))
    policies = (shrinking, "shrink", "8s"), (evicting, "evict", "8s"), (patient, "evict", "1h")
    for namespace, action, grace in policies:
        policy = {"": action, "-after": "5s", "-grace": grace}
        annotations = {f"kerf.io/reclaim{key}": value for key, value in policy.items()}
        cluster.api.patch(namespace.path, {"metadata": {"annotations": annotations}})
    [large] = shrinking.run(probe("large", t4, "--alloc 2000 --hold", gpumem=14000, gpucores=100))
    spec = probe("guarded", a10, "--alloc 2000 --hold", gpumem=20000)
    spec["metadata"]["labels"] = {"app": "guarded"}
    [guarded] = evicting.run(spec)
    budgets = f"/apis/policy/v1/namespaces/{evicting.name}/poddisruptionbudgets"
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    cluster.api.create(budgets, {"metadata": {"name": "keep"}, "spec": budget})
    blocked = other.create(asking("blocked", a10, 8000))
    [napping] = patient.run(probe("napping", a100, "--hold", gpumem=38000))
    other.create(asking("hopeful", a100, 8000))

    time.sleep(80)
    assert NOTICE not in annotations_of(shrinking, large), "nobody waits for its room"
    assert NOTICE not in annotations_of(evicting, guarded), "its disruption budget keeps it"

    patient.wait_event(napping, "ReclaimNotice")
    probe_inside(cluster, napping, "--busy", "3")
    assert "no longer known to be idle" in patient.wait_event(napping, "ReclaimWithdrawn")

    waiter = other.create(asking("waiter", t4, 8000))
    assert "shrunk to 2304 MiB and 10 cores" in shrinking.wait_event(large, "ReclaimNotice")
    why = kerf("why", f"{other.name}/waiter")
    assert f"after shrinking the idle {shrinking.name}/large" in why, why
    assert "will be shrunk in" in kerf("why", f"{shrinking.name}/large")
    assert booked(shrinking, large) == (14000, 100)
    other.wait_bound([waiter])
    assert booked(shrinking, large) == (2304, 10) and cluster.events(large, "Reclaimed")

    cluster.api.delete(f"{budgets}/keep")
    assert "evicted in 8 s" in evicting.wait_event(guarded, "ReclaimNotice")
    assert not node_of(other.latest(blocked))
    other.wait_bound([blocked])
    assert cluster.events(guarded, "Reclaimed")
    cluster.wait_gone(guarded)
