"""FTI's and NEC's simulated servers for a cluster, and what leads from node1 to its machine."""

import re
from contextlib import ExitStack, contextmanager

from fabric_fti import FTI, id_of
from fabric_nec import NEC

from e2e.api import wait_for
from e2e.fabric import CRDS, Control, serving

NODE = "/api/v1/nodes/node1"
MACHINE = id_of("node1")
PROVIDER_ID = f"fsas-cdi://{MACHINE}"
MACHINE_KINDS = {
    "CM": ("machine.openshift.io", "v1beta1", "Machine"),
    "FM": ("infrastructure.cluster.x-k8s.io", "v1beta1", "Metal3Machine"),
}
FLAGS = {
    "CDI_PROVIDER_TYPE": "provider",
    "FTI_CDI_API_TYPE": "fti-api",
    "FTI_CDI_ENDPOINT": "endpoint",
    "FTI_CDI_TENANT_ID": "fti-tenant",
    "FTI_CDI_CLUSTER_ID": "fti-cluster",
    "NEC_CDIM_IP": "endpoint",
    "LAYOUT_APPLY_PORT": "nec-layout-port",
    "CONFIGURATION_MANAGER_PORT": "nec-configuration-port",
}


def create_annotated(stack, api, group, version, kind, annotations):
    """Makes a kind with no schema, and the object default/one of it."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object"}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    names = {"kind": kind, "plural": plural}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": versions}
    crd = f"{CRDS}/{plural}.{group}"
    api.create(CRDS, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
    stack.callback(wait_for, lambda: not api.accepts("GET", crd), f"{kind} to go", period=0.05)
    stack.callback(api.delete, crd)
    path = f"/apis/{group}/{version}/namespaces/default/{plural}"
    wait_for(lambda: api.accepts("GET", path), plural, period=0.05)
    metadata = {"name": "one", "annotations": annotations}
    api.create(path, {"apiVersion": f"{group}/{version}", "kind": kind, "metadata": metadata})


def link_node_to_host(stack, api, kind):
    host = {"cluster-manager.cdi.io/machine": MACHINE}
    create_annotated(stack, api, "metal3.io", "v1alpha1", "BareMetalHost", host)
    create_annotated(stack, api, *kind, {"metal3.io/BareMetalHost": "default/one"})
    key = "machine.openshift.io/machine"
    api.patch(NODE, {"metadata": {"annotations": {key: "default/one"}}})
    stack.callback(api.patch, NODE, {"metadata": {"annotations": {key: None}}})


@contextmanager
def providing(cluster, folder, provider, cards, host="127.0.0.1", port=0):
    """`provider` is CM, FM, NEC, or "FM by providerID". Fails if a request was not the operator's.

    The manager gets `variables`, which are the operator's, and `flags`, which say the same.
    """
    with ExitStack() as stack:
        # Only for its cards, and its checks that none is pulled from a pod or left attached.
        hardware = stack.enter_context(serving(cluster, folder, cards, sunfish=True))
        manager = NEC(hardware) if provider == "NEC" else FTI(hardware)
        stack.callback(manager.close)
        with cluster.api.network():
            if provider == "NEC":
                manager.node_ids["node1"] = PROVIDER_ID.upper()
                manager.variables = manager.serve(host, 0, 0)
            else:
                manager.variables = manager.serve(host, port, hardware.secret_dir)
                manager.variables["FTI_CDI_API_TYPE"] = provider[:2]
        if provider in MACHINE_KINDS:
            link_node_to_host(stack, cluster.api, MACHINE_KINDS[provider])
        else:  # Kubernetes lets nobody take it off again, and nothing else minds it.
            cluster.api.patch(NODE, {"spec": {"providerID": PROVIDER_ID}})
            manager.variables.pop("FTI_CDI_CLUSTER_ID", None)
        manager.flags = [f"--fabric-{FLAGS[k]}={v}" for k, v in manager.variables.items()]
        if provider != "NEC":
            manager.flags.append(f"--fabric-secret-dir={hardware.secret_dir}")
        try:
            yield manager
        finally:
            print(*(f"{call.method} {call.text}" for call in manager.changes), sep="\n")
            print(*manager.violations, sep="\n")
        assert manager.violations == []


class OnceKilledControl(Control):
    """Is not killed again for a step that it repeats, or no call would ever be made."""

    def kill_once_for(self, *event):
        times_and_ids = r"[0-9a-f]{10,}|\d\d:\d\d:\d\d"
        return super().kill_once_for(*(re.sub(times_and_ids, "", str(part)) for part in event))
