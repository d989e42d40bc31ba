"""Koordinator's examples, on a cluster that has kerf and no part of Koordinator.

koordinator_set.py says which they are. An example behaves as on Koordinator if its objects are
accepted or refused as there, and its pods are placed, limited and evicted as the manual says. The
means may differ: kerf stores a booking in its own annotation, and suppresses by quota, not cpuset.
"""

import json

import pytest

from e2e.api import wait_for
from e2e.checkouts import needs_checkout
from e2e.cluster import Cluster
from e2e.conftest import BINARY
from e2e.examples import koordinator_set
from e2e.examples.manifests import with_probe
from e2e.lending import BATCH_CPU, BATCH_MEMORY, CONFIG, METRICS, QOS, configure
from e2e.pods import booking, container, name_of, node_of, phase
from e2e.test_lending import BATCH, MIB, SPIN, Group, asking, offer

pytestmark = needs_checkout("koordinator", "koordinator-site")
NODE = "node1"
POD = {"apiVersion": "v1", "kind": "Pod"}
GROUPS = "/apis/scheduling.sigs.k8s.io/v1alpha1/namespaces/default/podgroups"
QUOTAS = "/apis/scheduling.sigs.k8s.io/v1alpha1/namespaces/%s/elasticquotas"
tested = set()


def case(source, *parts, differs=None):
    """The parameter `parts`, for these blocks of a page or these files of a folder."""
    names = [f"{source}{':' if isinstance(part, int) else '/'}{part}" for part in parts]
    tested.update(names)
    mark = pytest.mark.example("Koordinator", differs=differs)
    return pytest.param(names, id=names[0].rpartition("/")[2], marks=mark)


def examples(*cases):
    return pytest.mark.parametrize("parts", cases, indirect=True)


@pytest.fixture
def parts(request):
    """The documents of each of the example's manifests."""
    return [with_probe(koordinator_set.read(name)) for name in request.param]


@pytest.fixture(scope="module")
def example_cluster(can_run_clusters):
    with Cluster(["t4:2"], BINARY, {"control": {"replicas": 1}}) as cluster:
        yield cluster


def guard(api):
    metrics = [m["metadata"] for m in api.items(METRICS) if name_of(m) == NODE]
    return json.loads(metrics[0].get("annotations", {}).get("kerf.io/guard", "null"))


def reserve(api, text):
    annotations = {"node.koordinator.sh/reservation": text}
    api.patch(f"/api/v1/nodes/{NODE}", {"metadata": {"annotations": annotations}})


@pytest.fixture
def lending(example_cluster):
    """Colocation is on, as the examples assume, with thresholds that ignore the machine's load."""
    api = example_cluster.api
    roomy = {"cpuReclaimThresholdPercent": 600, "memoryReclaimThresholdPercent": 300}
    thresholds = {"cpuSuppressMinPercent": 50, "memoryEvictThresholdPercent": 100}
    configure(api, NODE, thresholds, metricReportIntervalSeconds=2, **roomy)
    wait_for(lambda: "batch-cpu" in offer(api, NODE), "the offer")
    yield api
    api.accepts("DELETE", CONFIG)
    reserve(api, None)
    wait_for(lambda: not guard(api) and "batch-cpu" not in offer(api, NODE), "lending to end")


def take_the_processors(api):
    """Stands for the load that the manual puts on the host."""
    cores = int(api.get(f"/api/v1/nodes/{NODE}")["status"]["capacity"]["cpu"])
    reserve(api, json.dumps({"resources": {"cpu": str(cores)}}))


def run(applier, documents):
    """All pods so far, once they run."""
    pods = [ns.wait_admitted([pod])[0] for ns, pod in applier.apply(documents)]
    assert {phase(pod) for pod in pods} == {"Running"}
    return pods


def ignored_settings(applier):
    config_map = applier.api.get(CONFIG)
    return wait_for(lambda: applier.cluster.events(config_map, "SettingsIgnored"), "an event")[-1]


# Colocation


@examples(case("examples/nginx", "nginx.yaml"))
def test_a_latency_sensitive_service(applier, lending, parts):
    pods = run(applier, parts[0])
    assert [pod["status"]["qosClass"] for pod in pods] == ["Guaranteed"] * 2


@examples(case("architecture/priority", 30, 66))
def test_priorities(applier, parts):
    classes, documents = parts
    done = applier.kubectl(classes, "apply")  # They stay, as kerf would make them again.
    assert done.returncode == 0, done.stderr
    [pod] = run(applier, documents)
    assert pod["spec"]["priority"] == 5000


def check_borrower(applier, namespace, documents):
    wait_for(lambda: QOS in namespace.dry_run(documents[0])["metadata"]["labels"], "the profile")
    [pod] = run(applier, documents)
    labels = {QOS: "BE", "koordinator.sh/priority": "1000"}
    assert labels.items() <= pod["metadata"]["labels"].items()
    assert (pod["spec"]["priorityClassName"], pod["spec"]["priority"]) == ("koord-batch", 5000)
    amounts = {BATCH_CPU: "100", BATCH_MEMORY: "256Mi"}
    assert pod["spec"]["containers"][0]["resources"] == {"limits": amounts, "requests": amounts}
    cgroup = Group.of_container(applier.cluster, pod)
    wait_for(lambda: cgroup.limits() == (100, 256 * MIB), "the limits")
    return pod


@examples(case("user-manuals/colocation-profile", 55, 88))
def test_a_profile(applier, lending, parts):
    profile, documents = parts
    namespace = applier.namespace("colocated")
    labels = {"koordinator.sh/enable-colocation": "true"}
    applier.api.patch(namespace.path, {"metadata": {"labels": labels}})
    applier.apply(profile)
    documents[0]["metadata"]["namespace"] = namespace.name
    documents[0]["spec"]["containers"][0]["name"] = "main"
    metadata = check_borrower(applier, namespace, documents)["metadata"]
    assert metadata["labels"]["koordinator.sh/mutated"] == "true"
    assert metadata["annotations"]["koordinator.sh/intercepted"] == "true"


@examples(case("examples/spark-jobs", "service-account.yaml", "cluster-colocation-profile.yaml"))
def test_the_profile_for_spark(applier, lending, parts):
    """The pod stands for the driver that Spark's operator would make."""
    for documents in parts:
        applier.apply(documents)
    labels = {"sparkoperator.k8s.io/launched-by-spark-operator": "true"}
    limits = {"cpu": "100m", "memory": "256Mi"}
    driver = POD | asking("driver", {"limits": limits}, labels=labels, serviceAccountName="spark")
    driver["metadata"]["namespace"] = "spark-demo"
    check_borrower(applier, applier.namespace("spark-demo"), [driver])


@examples(case("user-manuals/slo-config", 71))
def test_the_config_in_which_all_is_off(applier, lending, parts):
    applier.apply(parts[0])
    wait_for(lambda: not guard(lending) and "batch-cpu" not in offer(lending, NODE), "all to end")
    assert "cpu-burst-config" in ignored_settings(applier)


@examples(
    case(
        "best-practices/colocation-of-hadoop-yarn",
        105,
        differs="the node lends, but kerf has no host applications and no CPU QoS",
    )
)
def test_the_config_for_yarn(applier, parts):
    applier.apply(parts[0])
    wait_for(lambda: "batch-cpu" in offer(applier.api, NODE), "the offer")
    said = ignored_settings(applier)
    assert "host-application-config" in said and "resource-qos-config" in said


@examples(case("user-manuals/cpu-suppress", 70))
def test_cpu_suppression(applier, lending, parts):
    [pod] = run(applier, [POD | asking("busy", {}, SPIN, labels=BATCH)])
    cgroup = Group(Group.of_container(applier.cluster, pod).path.parent)
    wait_for(lambda: (cgroup.limits()[0] or 0) >= 500, "the quota from before")
    applier.apply(parts[0])
    wait_for(lambda: guard(lending)["cpuSuppressThresholdPercent"] == 65, "the threshold")
    take_the_processors(lending)
    wait_for(lambda: cgroup.limits()[0] == 20 and cgroup.use(1) < 40, "the suppression")


def wait_evicted(applier, pod, timeout):
    uid = pod["metadata"]["uid"]
    wait_for(lambda: uid not in applier.cluster.watch.by_uid, "the eviction", timeout)
    events = applier.api.items(f"/api/v1/events?fieldSelector=involvedObject.uid={uid}")
    return [event["reason"] for event in events]


@examples(case("user-manuals/cpu-evict", 36, 80))
def test_eviction_for_cpu(applier, lending, parts):
    config, documents = parts
    documents[0]["spec"]["containers"][0]["command"] = container(then=SPIN)["command"]
    [pod] = run(applier, documents)
    applier.apply(config)
    take_the_processors(lending)
    assert "CPUPressure" in wait_evicted(applier, pod, 150)


@examples(case("user-manuals/memory-evict", 36, 75))
def test_eviction_for_memory(applier, lending, parts):
    """The manual fills the host's memory. Here the threshold comes down to what is in use."""
    config, documents = parts
    [pod] = run(applier, documents)
    data = config[0]["data"]
    data["resource-threshold-config"] = data["resource-threshold-config"].replace("70", "1")
    applier.apply(config)
    assert "MemoryPressure" in wait_evicted(applier, pod, 60)


# GPUs


def check_share(applier, documents, percent):
    [pod] = run(applier, documents)
    applier.namespace("default").wait_granted([pod])
    [[share]] = booking(pod).values()
    whole = applier.cluster.card(NODE, "T4")["devmem"]
    assert (share.mib, share.cores) == (whole * percent // 100, percent)


@examples(case("user-manuals/fine-grained-device-scheduling", 146))
def test_a_whole_card(applier, parts):
    check_share(applier, parts[0], 100)


@examples(case("user-manuals/device-scheduling-gpu-share-with-hami", 101))
def test_half_a_card(applier, parts):
    check_share(applier, parts[0], 50)


# Gangs

GANGS = "user-manuals/gang-scheduling"
NO_GROUPS = "kerf has no groups of gangs, so this gang starts without the other"


@examples(case(GANGS, 30, 48, 84), case(GANGS, 141, 178))
def test_a_gang_starts_with_its_second_pod(applier, parts):
    *group, first, second = parts
    [(namespace, pod)] = applier.apply(sum(group, []) + first)
    namespace.wait_refused(pod)
    assert len(run(applier, second)) == 2

    def status():
        found = applier.api.get(f"{GROUPS}/gang-example").get("status", {})
        return found.get("phase"), found.get("running")

    if group:
        wait_for(lambda: status() == ("Running", 2), "the PodGroup's status")


@examples(case(GANGS, 275, differs=NO_GROUPS), case(GANGS, 297, differs=NO_GROUPS))
def test_a_group_of_gangs(applier, parts):
    [[document]] = parts
    applied = applier.try_apply([document])
    assert applied.accepted and "gang.scheduling.koordinator.sh/groups" in applied.printed
    if document["kind"] == "Pod":
        members = [document | {"metadata": document["metadata"] | {"name": "another"}}]
    else:
        labels = {"pod-group.scheduling.sigs.k8s.io": name_of(document)}
        members = [POD | asking(name, {}, labels=labels) for name in ("one", "another")]
        for member in members:
            member["metadata"]["namespace"] = "default"
    assert len(run(applier, members)) == 2


# Elastic quotas

QUOTA = "user-manuals/capacity-scheduling"
NO_CPU = "the pod runs, but kerf's budgets count only GPU resources, not cpu and memory"
NO_TREES = "kerf has no trees of quotas, so it warns where Koordinator refuses"


@examples(case(QUOTA, 39, 67, differs=NO_CPU), case(QUOTA, 145, 173, differs=NO_CPU))
def test_a_quota_of_cpu_and_memory(applier, parts):
    [quota], documents = parts
    applied = applier.try_apply([quota])
    assert applied.accepted and "cpu" in applied.printed
    run(applier, documents)
    stored = applier.api.get(f"{QUOTAS % quota['metadata']['namespace']}/{name_of(quota)}")
    assert "cpu" not in (stored.get("status", {}).get("used") or {})


@examples(
    *(
        case(QUOTA, *lines, differs=NO_TREES)
        for lines in [(297,), (328, 346), (371, 389), (416, 434), (471, 489), (516,)]
    )
)
def test_a_tree_of_quotas(applier, parts):
    """The first names a parent that is not there. The last is refused once `is-parent` changes."""
    if name_of(parts[-1][0]) == "quota-parent-example":
        changed = json.dumps(parts[0]).replace('is-parent": "true"', 'is-parent": "false"')
        parts = [*parts, json.loads(changed)]
    results = [applier.try_apply(documents) for documents in parts]
    assert all(applied.accepted for applied in results)
    assert "quota.scheduling.koordinator.sh/" in "".join(applied.printed for applied in results)


@examples(case(QUOTA, 657, 791, 816, differs="kerf has no ElasticQuotaProfile, and no trees"))
def test_several_trees_of_quotas(applier, parts):
    profiles, child, documents = parts
    applier.try_apply(profiles)  # Refused, unless Koordinator's CRDs are installed.
    assert "quota.scheduling.koordinator.sh/parent" in applier.try_apply(child).printed
    [(_, pod)] = applier.apply(documents)
    assert "affinity" not in pod["spec"] and not node_of(pod)
    assert [name_of(q) for q in applier.api.items(QUOTAS % "kube-system")] == ["test-child"]


def test_no_example_is_left_out():
    assert tested == koordinator_set.in_scope()
