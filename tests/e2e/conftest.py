"""One cluster serves each lane. Each test finds kerf whole, and gets a namespace of its own."""

import itertools
import os
import subprocess

import pytest

pytest.register_assert_rewrite("e2e.namespace", "e2e.soak")

from e2e.claims import Claims  # noqa: E402
from e2e.cluster import REGISTER, ROOT, Cluster, read_log  # noqa: E402
from e2e.driver import Driver  # noqa: E402
from e2e.namespace import Namespace  # noqa: E402

BINARY = ROOT / "build/asan/kerf"
CARDS = ["a10,t4,a100-40gb:2", "h200-141gb:8"]
VALUES = {
    "autoscale": {"enabled": True},
    "control": {"replicas": 1},
    "dra": {"enabled": True},
    "settings": {
        "nvidia": {
            "xidRecoverySeconds": 6,
            "overwriteEnv": True,
            "overwriteEnvExemptNamespaces": ["monitoring"],
        },
        "nodeconfig": [{"name": "node2", "devicesplitcount": 16}],
    },
}
numbers = itertools.count(1)


@pytest.fixture(scope="session")
def can_run_clusters():
    if os.geteuid() != 0:
        pytest.skip("a cluster needs root")
    trial = subprocess.run(["unshare", "--net", "--mount", "--pid", "true"], capture_output=True)
    if trial.returncode != 0:
        pytest.skip(f"a cluster needs namespaces: {trial.stderr.decode().strip()}")


@pytest.fixture(scope="session")
def shared_cluster(can_run_clusters):
    with Cluster(CARDS, BINARY, VALUES) as cluster:
        cluster.broken = False
        yield cluster
        if not cluster.broken:
            cluster.uninstall()
            cluster.check_kerf_was_sound()


def prepare(cluster, values):
    """If kerf does not become whole, this test fails, and the next gets a new cluster."""
    if cluster.broken:
        cluster.stop()
        cluster.start()
    cluster.broken = True
    with cluster.explained():
        cluster.configure(**values)
    cluster.broken = False


@pytest.fixture
def cluster(shared_cluster, request):
    """Fails the test if kerf crashes, trips a sanitizer, lacks a right or overbooks a card."""
    cluster = shared_cluster
    marker = request.node.get_closest_marker("chart")
    prepare(cluster, marker.kwargs if marker else {})
    cluster.audit_start = (cluster.dir / "audit.log").stat().st_size
    printed = {file: len(read_log(file)) for file in cluster.kept_logs.iterdir()}
    yield cluster
    for file in sorted(cluster.kept_logs.iterdir()):
        if news := read_log(file)[printed.get(file, 0) :]:
            print(f"--- {file.name}\n{news[-3000:]}")
    if not request.node.get_closest_marker("lacks_rights"):
        for call in cluster.audit(cluster.audit_start):
            if call.get("annotations", {}).get("authorization.k8s.io/decision") == "forbid":
                user, uri = call["user"]["username"], call["requestURI"].partition("?")[0]
                cluster.problems.add(f"{user} may not {call['verb']} {uri}")
    cluster.check_kerf_was_sound()


@pytest.fixture
def make_namespace(cluster):
    made = []

    def make(name=None, labels=()):
        made.append(Namespace(cluster, name or f"test-{next(numbers)}", labels))
        return made[-1]

    yield make
    cluster.broken = True  # if pods are left behind
    for namespace in made:
        print(namespace.describe())
        namespace.empty()
    cluster.broken = False


@pytest.fixture
def ns(make_namespace):
    return make_namespace()


@pytest.fixture
def claims(ns):
    """Once the pods have gone, Kubernetes must be able to release all that kerf allocated."""
    yield (claims := Claims(ns))
    ns.empty()
    claims.wait_released()


@pytest.fixture
def driver(cluster, ns):
    """node1's driver. It is put back as it was."""
    driver = Driver(cluster, "node1")
    yield driver
    ns.empty()
    cluster.broken = True
    driver.restore()
    cluster.broken = False


@pytest.fixture
def nvidia_runtime(create_object):
    """The name of a RuntimeClass for the stand-in for NVIDIA's runtime."""
    body = {"metadata": {"name": "stand-in"}, "handler": "nvidia"}
    return create_object("/apis/node.k8s.io/v1/runtimeclasses", body)["metadata"]["name"]


@pytest.fixture
def kerf(cluster):
    """Runs the command as the cluster's administrator, and returns all that it printed."""

    def run(*args, status=0, stdout=subprocess.PIPE, **env):
        env = os.environ | {"KUBECONFIG": str(cluster.dir / "kubeconfig")} | env
        with cluster.api.network():
            done = subprocess.run(
                [BINARY, *args], env=env, stdout=stdout, stderr=subprocess.PIPE, text=True
            )
        assert status in (done.returncode, None), f"{done.stdout}{done.stderr}"
        return (done.stdout or "") + done.stderr

    return run


@pytest.fixture
def create_object(cluster):
    """Creates an object that is deleted after the test."""
    paths = []

    def create(collection, body):
        created = cluster.api.create(collection, body)
        paths.append(f"{collection}/{body['metadata']['name']}")
        return created

    yield create
    for path in paths:
        cluster.api.delete(path)


@pytest.fixture
def make_node(cluster, create_object):
    """Creates a Node with no kubelet, from the text of its card annotation."""

    def make(name, cards):
        room = {"cpu": "8", "memory": "8Gi", "pods": "100", "nvidia.com/gpu": "80"}
        metadata = {
            "name": name,
            "labels": {"kubernetes.io/hostname": name},
            "annotations": {REGISTER: cards, "kerf.io/agent": "0.1.0"},
        }
        status = {"capacity": room, "allocatable": room}
        create_object("/api/v1/nodes", {"metadata": metadata, "status": status})
        return cluster.api.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None}})

    return make
