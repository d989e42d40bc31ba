"""Bad settings stop start-up. A malformed annotation harms only the object that has it."""

import re

import pytest

from e2e.api import wait_for
from e2e.pods import container, phase, pod


@pytest.mark.parametrize(
    "command", [["control"], ["agent", "--node-name=node1"]], ids=lambda c: c[0]
)
def test_a_bad_setting_stops_the_pod_with_its_file_line_and_key(cluster, ns, command):
    settings = "nvidia:\n  overwriteEnv: true\n  deviceSplitCount: many\n"
    cluster.api.create(
        f"{ns.path}/configmaps", {"metadata": {"name": "bad"}, "data": {"bad.yaml": settings}}
    )
    kerf = {
        "name": "kerf",
        "image": "kerf.local/kerf:dev",
        "args": [*command, "--config=/etc/kerf/bad.yaml"],
        "volumeMounts": [{"name": "bad", "mountPath": "/etc/kerf"}],
    }
    stopped = ns.create(pod("kerf", kerf, volumes=[{"name": "bad", "configMap": {"name": "bad"}}]))
    [stopped] = ns.wait([stopped], lambda one: phase(one) == "Failed", "kerf to stop")
    [line] = cluster.log(stopped, "kerf").splitlines()
    assert re.search(r"/etc/kerf/bad.yaml:3: \S*deviceSplitCount: .*many.*integer", line)


def test_a_node_with_malformed_cards_gets_an_event_and_no_pods(cluster, ns, make_node):
    broken = make_node("broken", '[{"id": "GPU-broken", "count": ')
    wait_for(lambda: cluster.events(broken, "MalformedAnnotation"), "an event on the node")
    ns.wait_refused(ns.create(pod("there", container(gpu=1, gpumem=1000), on="broken")))
    ns.run(pod("elsewhere", container(gpu=1, gpumem=1000)))


def test_a_pod_with_a_malformed_booking_fails_alone(ns):
    broken = ns.bind(pod("broken", container(gpu=1, gpumem=1000)), "node1", "GPU-a,NVIDIA,lots:;")
    assert "vgpu-devices-allocated" in ns.wait_event(broken, "MalformedAnnotation")
    ns.wait_failed([broken])
    ns.run(pod("neighbour", container(gpu=1, gpumem=1000), on="node1"))
