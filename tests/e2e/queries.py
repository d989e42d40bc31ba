"""Queries, made with no command in between."""

from e2e.api import wait_for


def queries(ns):
    return f"/apis/kerf.io/v1alpha1/namespaces/{ns.name}/queries"


def query(name, **spec):
    metadata = {"name": name}
    return {"apiVersion": "kerf.io/v1alpha1", "kind": "Query", "metadata": metadata, "spec": spec}


def ask_why(ns, name):
    """The text of control's report on a pod."""
    ns.api.create(queries(ns), query(name, command="why", pod=name))
    status = wait_for(lambda: ns.api.get(f"{queries(ns)}/{name}").get("status"), "the answer")
    return status["report"]
