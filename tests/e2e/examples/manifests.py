"""Reads an upstream's example manifests, and changes only what this machine cannot supply."""

import copy
import re
import textwrap

import yaml

from e2e.pods import container

# These belong to an image, and are replaced with it.
OF_THE_IMAGE = "args workingDir imagePullPolicy lifecycle livenessProbe readinessProbe startupProbe"
HOST_AMOUNTS = {"cpu": "100m", "memory": "256Mi"}


def from_text(text):
    return [document for document in yaml.safe_load_all(text) if document]


def from_file(file):
    return from_text(file.read_text())


def from_markdown(file):
    """The documents of each block of YAML that holds whole objects, by the block's first line."""
    text, blocks = file.read_text(), {}
    for block in re.finditer(r"(?ms)^[ \t]*```ya?ml[^\n]*\n(.*?)^[ \t]*```", text):
        body = textwrap.dedent(block[1])
        if here := re.search(r"(?ms)<< ?EOF[^\n]*\n(.*)^EOF", body):
            body = here[1]
        try:
            documents = from_text(body)
        except yaml.YAMLError:
            continue
        if documents and all(
            isinstance(d, dict) and {"kind", "apiVersion"} <= {*d} for d in documents
        ):
            blocks[text.count("\n", 0, block.start()) + 1] = documents
    return blocks


def pod_spec(document):
    """None if the object makes no pod."""
    if document["kind"] in ("Deployment", "Job", "StatefulSet", "ReplicaSet", "DaemonSet"):
        return document["spec"]["template"]["spec"]
    return document["spec"] if document["kind"] == "Pod" else None


def count_pods(documents):
    """A DaemonSet counts as one."""
    specs = [document["spec"] for document in documents if pod_spec(document)]
    return sum(spec.get("replicas", spec.get("parallelism", 1)) for spec in specs)


def with_probe(documents, host_amounts=HOST_AMOUNTS):
    """A copy in which each container runs the probe, and asks for these amounts of CPU and memory
    where it asks for any. An init container ends after its report."""
    documents = copy.deepcopy(documents)
    for spec in filter(None, map(pod_spec, documents)):
        for key in "initContainers", "containers":
            for one in spec.get(key, []):
                ends = key == "initContainers" and "restartPolicy" not in one
                probe = container(then="true") if ends else container()
                for field in OF_THE_IMAGE.split():
                    one.pop(field, None)
                one.update(image=probe["image"], command=probe["command"])
                for side in "requests", "limits":
                    amounts = (one.get("resources") or {}).get(side) or {}
                    amounts.update({k: v for k, v in host_amounts.items() if k in amounts})
    return documents
