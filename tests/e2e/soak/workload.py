"""The soak's cluster, and a kind of pod for each feature."""

from contextlib import contextmanager

from e2e import intel, lending
from e2e.cluster import ROOT, Cluster
from e2e.fabric import serving
from e2e.pods import STAY, container, pod, sidecar
from e2e.slices import CutNode, slice_pod

# node1 shares, lends and takes the pool's cards; node2 has MIG; node3 has MPS and Intel's devices.
CARDS = ["t4,a100-80gb:2", "a100-40gb:2", "a10:2"]
# A sanitizer would otherwise keep 256 MiB of what is freed, which looks like growth.
SMALL_QUARANTINE = [{"name": "ASAN_OPTIONS", "value": "quarantine_size_mb=1"}]
VALUES = {
    "control": {"replicas": 2, "extraEnv": SMALL_QUARANTINE},
    "agent": {"extraEnv": SMALL_QUARANTINE},
    "lending": {"idleSeconds": 2},
    "settings": {"nvidia": {"overwriteEnv": True}},
}
FABRIC = {
    "provider": "redfish",
    "endpoint": "https://192.0.2.1:5060",
    "secret": "fabric",
    "pool": {"cards": [{"model": "A30", "memory": 24576, "max": 2}], "idleSeconds": 2},
}


@contextmanager
def soak_cluster(folder):
    """Gives the cluster, with all features at work, and its fabric."""
    with (
        Cluster(CARDS, ROOT / "build/asan/kerf", VALUES) as cluster,
        cluster.explained(),
        serving(cluster, folder, "a30:3", address=("192.0.2.1", 5060)) as fabric,
        intel.simulated_devices(cluster, "node3") as (tree, mount),
    ):
        api = cluster.api
        files = {file.name: file.read_text() for file in fabric.secret_dir.iterdir()}
        secret = {"metadata": {"name": "fabric"}, "stringData": files}
        api.create("/api/v1/namespaces/kerf/secrets", secret)
        cluster.configure(fabric=FABRIC)
        cluster.capacity |= {
            (card.uuid, field): most
            for card in fabric.cards
            for field, most in (("devmem", 24576), ("devcore", 100), ("count", 10))
        }
        urgent = {"metadata": {"name": "urgent"}, "value": 1000}
        api.create("/apis/scheduling.k8s.io/v1/priorityclasses", urgent)
        lending.configure(api, "node1", metricReportIntervalSeconds=5)
        CutNode(cluster, "node2").label("mig")
        CutNode(cluster, "node3").label("mps")
        for n in range(3):
            tree.gpu(n)
        mount()
        api.create(intel.collection("gpu"), intel.resource("gpu", "a", "node3"))
        intel.wait_offered(cluster, "node3", {"gpu/i915": "3"})
        yield cluster, fabric


def on(model, **options):
    return {"on": "node1", "annotations": {"nvidia.com/use-gputype": model}, **options}


def some_share(rng, name, make=container, **options):
    """Sizes are seldom alike, so that any mix-up shows."""
    sizes = {"gpumem": rng.randrange(2000, 16000), "gpucores": rng.randrange(30)}
    return make(name, gpu=rng.choice([1, 1, 2]), **sizes, **options)


def share(rng, name):
    then = rng.choice([STAY, "exec gpu-probe --alloc 100 --loop", "sleep 10"])
    return pod(name, some_share(rng, "main", then=then), **on("A100"))


def several_containers(rng, name):
    first = some_share(rng, "first", then="true"), some_share(rng, "beside", sidecar)
    return pod(name, container("none"), some_share(rng, "main"), init=first, **on("A100"))


def urgent(rng, name):
    main = container(gpu=1, gpumem=rng.randrange(20000, 60000))
    return pod(name, main, **on("A100", priorityClassName="urgent"))


def owner(rng, name):
    """With its memory it often calls a loan in."""
    return pod(name, container(gpu=1, gpumem=rng.randrange(2000, 8000), gpucores=10), **on("T4"))


def borrower(rng, name):
    main = container(gpu=1, gpumem=rng.randrange(2000, 6000), gpucores=50)
    return pod(name, main, **on("T4", labels={lending.QOS: "BE"}))


def batch(rng, name):
    asks = {"limits": {lending.BATCH_MEMORY: f"{rng.randrange(64, 128)}Mi"}}
    labels = {lending.QOS: "BE", "koordinator.sh/priority-class": "koord-batch"}
    return pod(name, container() | {"resources": asks}, on="node1", labels=labels)


def mig(rng, name):
    return slice_pod(name, "mig-" + rng.choice(["1g.5gb", "2g.10gb", "3g.20gb", "4g.20gb"]))


def mps(rng, name):
    return slice_pod(name, f"gpu-{rng.choice([3, 6, 11])}gb")


def attached(rng, name):
    return pod(name, container(gpu=1, gpumem=rng.randrange(8000, 24000)), **on("A30"))


def intel_gpu(_, name):
    return pod(name, intel.user("main", {"gpu/i915": 1}))


def residents():
    """These must work all through. The idle one has booked the compute that borrowers use."""
    stays = {"priorityClassName": "urgent"}
    loop = "exec gpu-probe --alloc 100 --loop"
    return [
        pod("idle", container(gpu=1, gpumem=1000, gpucores=60), **on("T4", **stays)),
        pod("on-a-share", container(gpu=1, gpumem=1000, then=loop), **on("A100", **stays)),
        slice_pod("on-mig", "mig-1g.5gb", **stays),
        slice_pod("on-mps", "gpu-2gb", **stays),
    ]


KINDS = [share, several_containers, urgent, owner, borrower, batch, mig, mps, attached, intel_gpu]
