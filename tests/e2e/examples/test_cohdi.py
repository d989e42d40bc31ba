"""The composable resource operator's examples, at its commit 38251b7.

They are each manifest in config/samples and examples, and each block of its Markdown that has
one. The fabric speaks the operator's Sunfish request, and has the examples' model.
"""

import pytest

from e2e.api import wait_for
from e2e.checkouts import checkout, needs_checkout
from e2e.cluster import Cluster
from e2e.conftest import BINARY
from e2e.examples.manifests import from_file, from_markdown
from e2e.examples.tally import example
from e2e.fabric import API, GROUP, Request, serving
from e2e.pods import booking, container, name_of, pod

pytestmark = needs_checkout("cohdi")
COHDI = checkout("cohdi")
ADDRESS = "192.0.2.1", 5060
FINALIZER = "com.ie.ibm.hpsys/finalizer"


def is_of_the_operator(document):
    return document.get("apiVersion", "").startswith(GROUP)


def manifests():
    """By name. Each has one object."""
    if not COHDI:
        return {}
    files = [*COHDI.glob("config/samples/*.yaml"), *COHDI.glob("examples/*")]
    found = {file.name: from_file(file) for file in sorted(files)}
    for file in sorted(COHDI.rglob("*.md")):
        found |= {f"{file.name}:{line}": block for line, block in from_markdown(file).items()}
    return {name: block for name, block in found.items() if any(map(is_of_the_operator, block))}


@pytest.fixture(scope="module")
def example_cluster(can_run_clusters):
    """It has the operator's own variables, and the chart's value for today's CRDs."""
    variables = {
        "CDI_PROVIDER_TYPE": "SUNFISH",
        "SUNFISH_ENDPOINT": "{}:{}".format(*ADDRESS),
        "DEVICE_RESOURCE_TYPE": "DEVICE_PLUGIN",
    }
    environment = [{"name": name, "value": value} for name, value in variables.items()]
    values = {"control": {"replicas": 1, "extraEnv": environment}, "fabric": {"generation": 2}}
    with Cluster(["t4"], BINARY, values) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def fabric(example_cluster, tmp_path_factory):
    """One for all examples, since control keeps its connection."""
    cards, folder = "a100-40gb,a100-pcie-40gb:3", tmp_path_factory.mktemp("fabric")
    with serving(example_cluster, folder, cards, True, ADDRESS) as served:
        yield served


def check_served(applier, fabric, document):
    """The operator makes a labelled child for each card, and lists them in a Running request."""
    cluster, wanted = applier.cluster, document["spec"]["resource"]
    request = Request.existing(cluster, None, name_of(document))
    cards = request.wait_online(wanted["size"])
    status = request.status()
    assert status["state"] == "Running" and status["scalarResource"] == wanted
    assert not status.get("error")
    attached = {card.uuid: card.node for card in fabric.cards if card.node}
    assert attached == dict.fromkeys(cards, wanted["target_node"])

    children = cluster.api.items(f"{API}/composableresources")
    assert {name_of(child) for child in children} == set(status["resources"])
    for child in children:
        assert child["metadata"]["labels"] == {"app.kubernetes.io/managed-by": name_of(document)}
        assert child["metadata"]["finalizers"] == [FINALIZER]
        assert child["spec"] == {key: wanted[key] for key in child["spec"]}
        assert len(child["spec"]) == 4 and child["status"]["state"] == "Online"

    only = {"nvidia.com/use-gputype": "A100"}
    [user] = applier.namespace("examples").run(
        pod("user", container(gpu=wanted["size"]), annotations=only)
    )
    assert {card for card, *_ in booking(user)["main"]} == set(cards)
    request.delete()
    assert cluster.api.items(f"{API}/composableresources") == []
    assert [how for *_, how in fabric.history] == ["plugged"] * len(cards) + ["clean"] * len(cards)


def check_idle(applier, fabric, document):
    """The operator's scaffold has no spec. It is stored, attaches nothing, and can be deleted."""
    path = f"{API}/{document['kind'].lower()}s/{name_of(document)}"
    status = wait_for(lambda: applier.api.get(path).get("status"), "a status")
    assert "it asks for nothing" in status["error"] and fabric.history == []
    applier.api.delete(path)
    assert not applier.api.accepts("GET", path)


@pytest.mark.parametrize(
    "documents", [example("CoHDI", name, documents) for name, documents in manifests().items()]
)
def test_an_example(applier, fabric, documents):
    [document] = documents
    fabric.history.clear()
    applied = applier.try_apply(documents)
    assert applied.accepted, applied.printed
    (check_served if document.get("spec") else check_idle)(applier, fabric, document)


def test_cxlmemory_draws_a_warning_and_says_why(applier):
    """The operator's CRDs take this type, and its controller then waits for a GPU for ever."""
    resource = {"type": "cxlmemory", "model": "any", "size": 1, "target_node": "node1"}
    document = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "ComposabilityRequest"}
    document |= {"metadata": {"name": "memory"}, "spec": {"resource": resource}}
    applied = applier.try_apply([document])
    assert applied.accepted and '"cxlmemory" is not supported' in applied.printed
    Request.existing(applier.cluster, None, "memory").wait_said('"cxlmemory" is not supported')


def test_no_example_is_left_out():
    """An object of the operator's kinds starts a line with its kind; a CRD indents that."""
    kinds = "kind: ComposabilityRequest", "kind: ComposableResource"
    files = [file for end in ("yaml", "yml", "md") for file in COHDI.rglob(f"*.{end}")]
    count = sum(line in kinds for file in files for line in file.read_text().splitlines())
    assert count == len(manifests()) >= 4
