"""Calls that kubelet and kube-scheduler may make, but cannot be made to."""

import json
import urllib.error
import urllib.request

import pytest

from e2e import grpc
from e2e.api import wait_for
from e2e.cluster import ROOT
from e2e.grpc import field, values
from e2e.pods import booking, container, pod
from e2e.standalone import metric, running


def test_one_allocate_call_for_two_containers(cluster, ns):
    """A running pod is struck from kubelet's checkpoint, so that it is the one that waits."""
    containers = container("a", gpu=1, gpumem=1100), container("b", gpu=2, gpumem=1200)
    [running_pod] = ns.run(pod("p", containers[0], container("none"), containers[1], on="node1"))
    folder = cluster.dir / "node1/kubelet/device-plugins"
    checkpoint = folder / "kubelet_internal_checkpoint"
    saved = checkpoint.read_text()
    request = field(1, field(1, b"x")) + field(1, field(1, b"y") + field(1, b"z"))
    checkpoint.write_text('{"Data": {"PodDeviceEntries": null}}')
    try:
        reply = grpc.call(folder / "nvidia-gpu.sock", "DevicePlugin/Allocate", request)
    finally:
        checkpoint.write_text(saved)
    for name, answer in zip("ab", values(reply, 1), strict=True):
        env = {values(p, 1)[0].decode(): values(p, 2)[0].decode() for p in values(answer, 1)}
        shares = booking(running_pod)[name]
        assert env["KERF_GRANT"] == f"{running_pod['metadata']['uid']}/{name}"
        assert env["NVIDIA_VISIBLE_DEVICES"] == ",".join(share.uuid for share in shares)
        assert env["CUDA_DEVICE_MEMORY_LIMIT_0"] == f"{shares[0].mib}m"


@pytest.fixture
def extender(cluster, make_node):
    """Calls a control of its own, which runs outside any pod and knows two more nodes."""
    for name in "left", "right":
        card = {"id": f"GPU-{name}", "count": 10, "devmem": 9000, "devcore": 100, "health": True}
        make_node(name, json.dumps([card]))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(verb, body):
        url = f"http://127.0.0.1:9396/{verb}"
        with cluster.api.network(), direct.open(url, json.dumps(body).encode()) as response:
            return json.load(response)

    command = ROOT / "build/asan/kerf", "control", f"--kubeconfig={cluster.dir}/kubeconfig"
    log = cluster.dir / "standalone.log"
    with running(cluster.api.network(), log, *command, "--webhook-listen=") as control:
        wait_for(lambda: metric(cluster.api.network(), "127.0.0.1:9395", "kerf_leading"), "control")
        yield call
    assert control.returncode == 0, log.read_text()


def unscheduled(ns, name, **spec):
    return ns.create(pod(name, container(gpu=1, gpumem=6000), schedulerName="by-hand", **spec))


def bind(extender, one, node):
    names = {f"Pod{key}": one["metadata"][key.lower()] for key in ("Name", "Namespace", "UID")}
    return extender("bind", names | {"Node": node}).get("Error")


def test_a_slow_choice_holds_room_on_each_node_until_the_bind(ns, extender):
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    choosy = unscheduled(ns, "choosy", topologySpreadConstraints=[spread])
    following = unscheduled(ns, "following")

    def fits(one):
        return extender("filter", {"Pod": one, "NodeNames": ["left", "right", "x"]})["NodeNames"]

    assert fits(choosy) == ["left", "right"]
    assert fits(following) == []
    assert bind(extender, choosy, "right") is None
    assert fits(following) == fits(following) == ["left"]


def test_a_bind_with_no_hold_is_fitted_or_refused(ns, extender):
    first, second = unscheduled(ns, "first"), unscheduled(ns, "second")
    wait_for(lambda: bind(extender, first, "left") is None, "control to see the pod")
    wait_for(lambda: "no longer fits" in bind(extender, second, "left"), "a refusal")
    assert booking(ns.wait_bound([first])[0])["main"] == [("GPU-left", 6000, 0)]


def test_a_malformed_call_gets_an_error_and_stops_nothing(ns, extender):
    for verb in "filter", "prioritize", "preempt", "bind":
        for body in 7, {}, {"Pod": {"metadata": {"name": "../x"}}, "NodeNames": [1]}:
            assert extender(verb, body)["Error"].startswith("kerf: expected")
    with pytest.raises(urllib.error.HTTPError, match="400"):
        extender("filter", json.loads("[" * 200 + "]" * 200))
    reply = extender("filter", {"Pod": unscheduled(ns, "p"), "NodeNames": [1, None, "left"]})
    assert reply["NodeNames"] == ["left"]
