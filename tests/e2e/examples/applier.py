"""Applies examples with kubectl, as their users do, and takes them away again."""

import json
import subprocess
from collections import namedtuple

from e2e.api import wait_for
from e2e.cluster import ROOT
from e2e.examples.manifests import count_pods
from e2e.namespace import Namespace
from e2e.pods import name_of

# `printed` has the warnings, and the errors if it is not `accepted`.
Applied = namedtuple("Applied", "accepted printed")


class Applier:
    """An object that names no namespace goes into `default_namespace`. A namespace that an object
    names is made, as the examples' instructions say."""

    def __init__(self, cluster, default_namespace="examples"):
        self.cluster, self.api, self.default = cluster, cluster.api, default_namespace
        self.namespaces, self.used, self.applied = {}, set(), []

    def namespace(self, name):
        if name not in self.namespaces:
            self.namespaces[name] = Namespace(self.cluster, name, exist_ok=True)
        self.used.add(name)
        return self.namespaces[name]

    def kubectl(self, documents, *args):
        command = [ROOT / "scripts/cluster", "exec", self.cluster.dir, "kubectl", *args, "-f-"]
        text = "\n".join(json.dumps(document, default=str) for document in documents)
        return subprocess.run(command, input=text, capture_output=True, text=True)

    def try_apply(self, documents):
        placed = []
        for document in documents:
            metadata = document.get("metadata", {})
            if document["kind"] == "Namespace":
                self.namespace(name_of(document))
            else:  # kubectl drops the namespace of an object that can have none.
                metadata = metadata | {"namespace": metadata.get("namespace") or self.default}
                self.namespace(metadata["namespace"])
            placed.append(document | {"metadata": metadata})
        self.applied += [document for document in placed if document["kind"] != "Namespace"]
        done = self.kubectl(placed, "apply")
        return Applied(done.returncode == 0, done.stderr)

    def in_use(self):
        return [self.namespaces[name] for name in sorted(self.used - {"kerf"})]

    def pods(self):
        """Each pod of what has been applied, with its namespace."""
        return [(ns, pod) for ns in self.in_use() for pod in ns.pods()]

    def apply(self, documents):
        """Returns pods(), once the controllers have made them all."""
        applied = self.try_apply(documents)
        assert applied.accepted, applied.printed
        count = count_pods(self.applied)
        wait_for(lambda: len(self.pods()) >= count, f"{count} pods")
        return self.pods()

    def clear(self):
        for ns in self.in_use():
            print(ns.describe())
        self.kubectl(self.applied, "delete", "--ignore-not-found", "--wait=false")
        for ns in self.in_use():
            ns.empty()
            self.api.delete(f"{ns.path}/events")  # The next example may have the same names.
        self.kubectl(self.applied, "wait", "--for=delete", "--timeout=120s")
        self.used, self.applied = set(), []
