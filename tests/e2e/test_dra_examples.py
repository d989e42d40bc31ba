"""NVIDIA's and HAMi's example manifests, with nothing changed but images and commands.

KERF_NVIDIA_DRA_CHECKOUT names a checkout of kubernetes-sigs/dra-driver-nvidia-gpu, and
KERF_HAMI_DRA_CHECKOUT one of Project-HAMi/k8s-dra-driver. The tables are for their commits 9593204
and ebeaad9. The examples want more A100 cards than the shared cluster has, so they get their own.
"""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml

from e2e.api import wait_for
from e2e.cluster import ROOT, Cluster
from e2e.conftest import BINARY
from e2e.namespace import Namespace
from e2e.pods import container, name_of, phase
from e2e.slices import CutNode

RESOURCES = "/apis/resource.k8s.io/v1"
NVIDIA, HAMI = "KERF_NVIDIA_DRA_CHECKOUT", "KERF_HAMI_DRA_CHECKOUT"
FOLDERS = {
    "demo": (NVIDIA, "demo/specs"),
    "bats": (NVIDIA, "tests/bats/specs"),
    "hami": (HAMI, "demo/yaml"),
}

RUN = """
    demo/quickstart/v1/gpu-test[1-6].yaml demo/quickstart/v1/gpu-test-mps.yaml
    demo/consumable-shares/*.yaml demo/extended-resources/gpu-full.yaml
    bats/gpu-[12]*.yaml bats/gpu-anymig.yaml bats/gpu-consumable-shares-memory.yaml
    bats/gpu-cuda-*.yaml bats/gpu-job-*.yaml bats/gpu-m*.yaml bats/gpu-pod-fail-restart.yaml
    bats/gpu-simple-*.yaml bats/gpu-t*.yaml hami/pod-*.yaml
""".split()
# They have claims and no pods.
ACCEPTED = [
    "demo/fabric-manager-partitioning/resourceClaimTemplates.yaml",
    "bats/rc-shared-gpu.yaml",
    "hami/setup.yaml",
]
# What each pod's event says.
WAIT = {
    "demo/quickstart/v1/gpu-test-vfiopci.yaml": "device class vfio.gpu.nvidia.com does not exist",
    "demo/fabric-manager-partitioning/pod.yaml": "device class vfio.gpu.nvidia.com does not exist",
    "demo/quickstart/v1/imex-test1.yaml": "device class imex.nvidia.com does not exist",
    "demo/extended-resources/mig-1g-12gb.yaml": "no card that the pod may use can be cut to that",
    "bats/gpu-cel-nomatch.yaml": "no node has a card that its claim selects",
    "bats/gpu-consumable-shares-integer.yaml": "capacity shares: a card has only memory",
}
# What kubectl says.
NOT_SERVED = 'no matches for kind "ResourceClaim(Template)?" in version "resource.k8s.io/{}"'
REFUSED = {
    "demo/quickstart/v1beta1/*[0-9s].yaml": NOT_SERVED.format("v1beta1"),
    "demo/quickstart/v1beta1/gpu-test-vfiopci.yaml": NOT_SERVED.format("v1alpha3"),
    "demo/quickstart/gpu-test[78].yaml": NOT_SERVED.format("v1beta1"),
    "demo/selectors/claims.yaml": NOT_SERVED.format("v1alpha2"),
    "demo/mig+mps/*-claims*.yaml": NOT_SERVED.format("v1alpha2"),
    "demo/selectors/parameters.yaml": 'no matches for kind "GpuClaimParameters"',
    "demo/mig+mps/*-parameters*.yaml": 'no matches for kind "MigDeviceClaimParameters"',
    "demo/selectors/pods.yaml": r'unknown field "spec.resourceClaims\[0\].source"',
    "demo/mig+mps/*-job*.yaml": r'unknown field "spec.template.spec.resourceClaims\[0\].source"',
    "demo/imex/channel-*.yaml": 'no matches for kind "ComputeDomain"',
    "demo/imex/nvbandwidth-*.yaml": 'no matches for kind "MPIJob"',
    "demo/quickstart/v1/gpu-test-vfio-config.yaml": 'namespaces "gpu-test-vfiopci" not found',
}
# Settings of nvidia-mig-parted, texts that a script fills in, and the install of HAMi's own driver.
NO_EXAMPLES = """
    demo/*/*mig-parted-config.yaml bats/*.tmpl* bats/pods-shared-gpu.yaml
    hami/ds.yaml hami/rbac.yaml
""".split()
# The file that is applied first.
NEEDS = {
    "demo/fabric-manager-partitioning/pod.yaml": "resourceClaimTemplates.yaml",
    "hami/pod-*.yaml": "setup.yaml",
}
# The examples' instructions have these made by hand.
NAMESPACES = ["kubecon-demo", "sharing-demo"]


def files(pattern):
    """None if the checkout is not given."""
    key, _, rest = pattern.partition("/")
    variable, folder = FOLDERS[key]
    if not os.environ.get(variable):
        return None
    return sorted(Path(os.environ[variable], folder).glob(rest))


def unset(pattern):
    return f"{FOLDERS[pattern.partition('/')[0]][0]} does not name a checkout"


def each(patterns):
    """A parameter for each file, with its value if `patterns` has one."""
    for pattern in patterns:
        values = [patterns[pattern]] if isinstance(patterns, dict) else []
        if files(pattern) is None:
            skip = pytest.mark.skip(reason=unset(pattern))
            yield pytest.param(None, *values, id=pattern, marks=skip)
        for file in files(pattern) or []:
            yield pytest.param(file, *values, id=f"{file.parent.name}/{file.name}")


def pod_spec(document):
    if document["kind"] in ("Deployment", "Job"):
        return document["spec"]["template"]["spec"]
    return document["spec"] if document["kind"] == "Pod" else None


def pods_of(document):
    spec = document.get("spec", {})
    return spec.get("replicas", spec.get("parallelism", 1)) if pod_spec(document) else 0


def read(file):
    documents = [document for document in yaml.safe_load_all(file.read_text()) if document]
    probe = {key: container()[key] for key in ("image", "command")}
    for spec in filter(None, map(pod_spec, documents)):
        for one in spec["containers"]:
            one.update(probe, args=[])
    return documents


class Examples:
    def __init__(self, cluster):
        self.cluster, self.api = cluster, cluster.api
        self.namespaces = {name: Namespace(cluster, name) for name in ["examples", *NAMESPACES]}
        self.used = set()

    def kubectl_apply(self, documents):
        """Returns what it printed if it failed."""
        for document in documents:
            metadata = document["metadata"]
            if document["kind"] == "Namespace" and name_of(document) not in self.namespaces:
                self.namespaces[name_of(document)] = Namespace(self.cluster, name_of(document))
            self.used.add(metadata.get("namespace", "examples"))
        command = [ROOT / "scripts/cluster", "exec", self.cluster.dir, "kubectl", "apply", "-f-"]
        if not any("namespace" in document["metadata"] for document in documents):
            command.append("--namespace=examples")
        text = "\n".join(map(json.dumps, documents))
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        return done.stderr if done.returncode else ""

    def in_use(self):
        return [ns for name, ns in self.namespaces.items() if name in self.used]

    def apply(self, file):
        """Returns each pod of the file, with its namespace."""
        for pattern, name in NEEDS.items():
            if file in (files(pattern) or []):
                assert self.kubectl_apply(read(file.with_name(name))) == ""
        documents = read(file)
        assert self.kubectl_apply(documents) == ""
        count = sum(map(pods_of, documents))

        def pods():
            return [(ns, pod) for ns in self.in_use() for pod in ns.pods()]

        wait_for(lambda: len(pods()) == count, f"{count} pods")
        return pods()

    def clear(self):
        for ns in self.in_use():
            print(ns.describe())
            self.api.delete(f"/apis/batch/v1/namespaces/{ns.name}/jobs")
            ns.empty()
            path = f"{RESOURCES}/namespaces/{ns.name}"
            self.api.delete(f"{path}/resourceclaimtemplates")
            self.api.delete(f"{path}/resourceclaims")
            self.api.delete(f"{ns.path}/events")  # The next example may have the same names.
        self.used.clear()
        wait_for(lambda: not self.api.items(f"{RESOURCES}/resourceclaims"), "the claims to go")


@pytest.fixture(scope="module")
def own_cluster(can_run_clusters):
    """node1's cards are whole, and node2's are cut into MIG slices."""
    values = {"control": {"replicas": 1}, "dra": {"enabled": True}}
    with Cluster(["a100-40gb:8", "a100-40gb:4"], BINARY, values) as cluster:
        node = CutNode(cluster, "node2")
        cards = node.shared()
        node.label("mig")
        node.wait_settled(cards)
        yield Examples(cluster)


@pytest.fixture
def examples(own_cluster):
    wait_for(own_cluster.cluster.rolled_out, "kerf's pods to be ready")
    yield own_cluster
    own_cluster.clear()
    own_cluster.cluster.check_kerf_was_sound()


def booked_for(ns, pod, spec):
    """MiB by the ID of each device that the container's claims hold."""
    entries = pod["spec"]["resourceClaims"] + pod["status"].get("resourceClaimStatuses", [])
    names = {e["name"]: e["resourceClaimName"] for e in entries if "resourceClaimName" in e}
    booked = Counter()
    for use in spec["resources"]["claims"]:
        path = f"{RESOURCES}/namespaces/{ns.name}/resourceclaims/{names[use['name']]}"
        devices = ns.api.get(path)["status"]["allocation"]["devices"]
        settings = [config["opaque"]["parameters"] for config in devices["config"]]
        [booking] = [setting for setting in settings if setting["kind"] == "Booking"]
        for result, device in zip(devices["results"], booking["devices"], strict=True):
            if use.get("request", result["request"]) == result["request"]:
                booked[device["id"]] += device["memory"]
    return booked


def check_container(ns, pod, spec):
    _, seen = ns.report(pod, spec["name"])
    if "claims" not in spec["resources"]:
        assert len(seen) == int(spec["resources"]["limits"]["nvidia.com/gpu"])
        return
    booked = booked_for(ns, pod, spec)
    assert booked and sorted(mib for _, mib in seen) == sorted(booked.values())
    if pod["spec"]["nodeName"] == "node1":
        assert dict(seen) == booked


@pytest.mark.parametrize("folder", FOLDERS)
def test_each_file_is_in_one_table(folder):
    if files(f"{folder}/*") is None:
        pytest.skip(unset(folder))
    patterns = [*RUN, *ACCEPTED, *WAIT, *REFUSED, *NO_EXAMPLES]
    own = [pattern for pattern in patterns if pattern.startswith(f"{folder}/")]
    assert not [pattern for pattern in own if not files(pattern)]
    assert sorted(file for pattern in own for file in files(pattern)) == files(
        f"{folder}/**/*.yaml*"
    )


@pytest.mark.parametrize("file", each(RUN))
def test_the_pods_run_with_their_cards(examples, file):
    pods = examples.apply(file)
    assert pods
    for ns, pod in pods:
        [pod] = ns.wait_admitted([pod])
        assert phase(pod) == "Running"
        for spec in pod["spec"]["containers"]:
            check_container(ns, pod, spec)


@pytest.mark.parametrize("file", each(ACCEPTED))
def test_the_claims_are_accepted(examples, file):
    assert examples.apply(file) == []


@pytest.mark.parametrize("file, reason", each(WAIT))
def test_the_pods_wait_and_say_why(examples, file, reason):
    pods = examples.apply(file)
    assert pods
    for ns, pod in pods:

        def is_explained(pod=pod):
            kinds = "FailedScheduling", "FilteringFailed"
            return any(reason in text for k in kinds for text in examples.cluster.events(pod, k))

        wait_for(is_explained, f"an event with {reason!r}", timeout=30)
        ns.wait_refused(pod)


@pytest.mark.parametrize("file, reason", each(REFUSED))
def test_the_api_server_refuses_it(examples, file, reason):
    printed = examples.kubectl_apply(read(file))
    assert re.search(reason, printed), printed
