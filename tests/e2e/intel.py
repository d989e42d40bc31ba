"""Simulated Intel devices on a node of a cluster, and the resources that offer them."""

import runpy
import shutil
from contextlib import contextmanager

from e2e.api import wait_for
from e2e.checkouts import checkout, upstream_crd_folders
from e2e.cluster import ROOT
from e2e.pods import container, name_of

Tree = runpy.run_path(str(ROOT / "sim/intel_trees.py"))["Tree"]
KINDS = ["dlb", "dsa", "fpga", "gpu", "iaa", "npu", "qat", "sgx"]
# Those of 0.36 have no conditions, and neither resourceManager nor wsl.
HAS_INTELS_CRDS = bool(upstream_crd_folders() and checkout("intel"))
DAEMONSETS = "/apis/apps/v1/namespaces/kerf/daemonsets"
# Prints each character device that is not one of every container's, with its number in hex.
LIST_DEVICES = "find /dev -type c | xargs stat -c 'device %n %t:%T'; mount; echo listed"
USUAL_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "pts/ptmx", "termination-log")


def collection(kind):
    return f"/apis/deviceplugin.intel.com/v1/{kind}deviceplugins"


def resource(kind, name, node=None, **spec):
    selector = {"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}
    return {
        "apiVersion": "deviceplugin.intel.com/v1",
        "kind": f"{kind.capitalize()}DevicePlugin",
        "metadata": {"name": name},
        "spec": selector | spec,
    }


def user(name, limits, **options):
    """A container that lists its devices. `limits` is like {"gpu/i915": 1}."""
    limits = {key.replace("/", ".intel.com/"): value for key, value in limits.items()}
    made = container(name, **({"then": f"{LIST_DEVICES}; sleep 3600 & wait $!"} | options))
    return made | {"resources": {"limits": limits}}


def devices_of(ns, pod, name):
    lines = [line.split() for line in ns.wait_log(pod, name, "listed\n").splitlines()]
    found = {words[1]: words[2] for words in lines if words[:1] == ["device"]}
    return {
        path: ":".join(str(int(part, 16)) for part in number.split(":"))
        for path, number in found.items()
        if path.removeprefix("/dev/") not in USUAL_DEVICES
    }


def offered(cluster, node, field="allocatable"):
    """The node's Intel resources, like {"gpu/i915": "2"}. Kubelet keeps old names, at 0."""
    amounts = cluster.api.get(f"/api/v1/nodes/{node}")["status"][field]
    return {
        key.replace(".intel.com/", "/"): value
        for key, value in amounts.items()
        if ".intel.com/" in key and value != "0"
    }


def wait_offered(cluster, node, expected, field="allocatable"):
    try:
        wait_for(lambda: offered(cluster, node, field) == expected, "the node's resources")
    except AssertionError as error:
        error.add_note(f"its {field} is {offered(cluster, node, field)}, and not {expected}")
        raise


def conditions(cluster, kind, name):
    status = cluster.api.get(f"{collection(kind)}/{name}").get("status", {})
    return {item["type"]: item for item in status.get("conditions", [])}


def announced(cluster, kind, name, reason):
    """With no conditions: the resource has a status, and has had an event for the reason."""
    stored = cluster.api.get(f"{collection(kind)}/{name}")
    if "status" not in stored or reason == "AsExpected":
        return stored.get("status")
    if reason == "AllNodesReady" and not stored["status"]["numberReady"]:
        return None
    selector = f"reason={reason},involvedObject.uid={stored['metadata']['uid']}"
    return next(iter(cluster.api.items(f"/api/v1/events?fieldSelector={selector}")), None)


def wait_reason(cluster, kind, name, condition, reason):
    def found():
        if HAS_INTELS_CRDS:
            return announced(cluster, kind, name, reason)
        item = conditions(cluster, kind, name).get(condition, {})
        return item.get("reason") == reason and item

    return wait_for(found, f"{kind} {name} to be {reason}")


def plugin_pod(cluster, kind):
    [found] = [p for p in cluster.watch.select("kerf") if name_of(p).startswith(f"intel-{kind}-")]
    return found


def load_init_image(cluster, name, script):
    """An image that stands in for one of Intel's, and runs this shell script."""
    tool = runpy.run_path(str(ROOT / "scripts/image"))
    image = tool["Image"]({"Entrypoint": ["/bin/sh", "-c", script]})
    image.add_shell()
    (cluster.dir / "init.tar").write_bytes(tool["make_archive"](image, name))
    cluster.script("load", cluster.dir / "init.tar")


def remove_resources(cluster):
    for kind in KINDS:
        cluster.api.delete(collection(kind))

    def gone():
        sets = [name_of(item) for item in cluster.api.items(DAEMONSETS)]
        pods = [name_of(item) for item in cluster.watch.select("kerf")]
        return not any(name.startswith("intel-") for name in sets + pods)

    wait_for(gone, "the plugins to go")


@contextmanager
def simulated_devices(cluster, node):
    """An empty Tree, to be filled before `mount()` puts it in place of the node's own."""
    tree = Tree(cluster.dir / node / "intel")
    script, mounted = ROOT / "sim/intel-mount", []

    def mount():
        cluster.on_node(node, script, "on", tree.root)
        mounted.append(True)

    try:
        yield tree, mount
    finally:
        remove_resources(cluster)
        if mounted:
            cluster.on_node(node, script, "off")
        shutil.rmtree(tree.root)
