"""Intel's own plugins, at each release, in the pods that kerf makes for them and beside kerf's.

KERF_INTEL_RELEASES names a folder that has a checkout of Intel's repository for each release, as
0.30.0 and so on, with the plugins built: CGO_ENABLED=0 go build -o bin/ ./cmd/*_plugin
"""

import os
from pathlib import Path

import pytest
import yaml

from e2e.api import wait_for
from e2e.intel import DAEMONSETS, Tree, collection, remove_resources, resource
from e2e.intel_plugins import in_pod, offers

FOLDER = os.environ.get("KERF_INTEL_RELEASES")
pytestmark = pytest.mark.skipif(not FOLDER, reason="no releases in KERF_INTEL_RELEASES")
RELEASES = sorted(Path(FOLDER).glob("0.*")) if FOLDER else []
REGION = "fpga/region-ce48969398f05f33946d560708be108a"
GPUS = "gpu/i915 gpu/xe"
MONITORS = "gpu/i915_monitoring gpu/xe_monitoring"
MONITORED = {"enableMonitoring": True}
GEN6 = {"kernelVfDrivers": ["4xxxvf", "6xxxvf"], "initImage": "intel-qat-initcontainer:0.34.0"}
# A name, the first release that honours the spec, the spec, and the resources that come of it.
CASES = [
    ("dlb", "0.30.0", {}, "dlb/pf dlb/vf"),
    ("dsa", "0.30.0", {"sharedDevNum": 2, "driver": "idxd"}, "dsa/wq-user-shared"),
    ("dsa-vfio", "0.35.0", {"driver": "vfio-pci"}, "dsa/vfio"),
    ("fpga", "0.30.0", {}, "fpga/af-ce4.d84.zkiWk5jwXzOUbVYHCL4QithCTcSko8QT-J5DNoP5BAs"),
    ("fpga-region", "0.30.0", {"mode": "region"}, REGION),
    ("fpga-regiondevel", "0.30.0", {"mode": "regiondevel"}, REGION),
    ("gpu", "0.30.0", {"sharedDevNum": 2, "bypathMode": "single"}, GPUS),
    ("gpu-allow", "0.34.0", {"allowIDs": "0x1234,0x56c0"}, "gpu/i915"),
    ("gpu-deny", "0.34.0", {"denyIDs": "0x56c0"}, "gpu/xe"),
    ("gpu-all", "0.34.1", {"bypathMode": "all"}, GPUS),
    ("gpu-none", "0.34.1", {"bypathMode": "none"}, GPUS),
    ("gpu-split", "0.30.0", MONITORED | {"monitoringMode": "split"}, f"{GPUS} {MONITORS}"),
    ("gpu-single", "0.36.0", MONITORED | {"monitoringMode": "single"}, f"{GPUS} gpu/monitoring"),
    ("iaa", "0.30.0", {"sharedDevNum": 2}, "iaa/wq-user-dedicated"),
    ("npu", "0.34.0", {"sharedDevNum": 2}, "npu/accel"),
    ("qat", "0.30.0", {"preferredAllocationPolicy": "packed"}, "qat/cy qat/generic"),
    ("qat-gen6", "0.34.0", GEN6, "qat/cy qat/dcc qat/asym-sym-decomp"),
    ("sgx", "0.30.0", {"enclaveLimit": 2}, "sgx/enclave sgx/provision"),
]
# Fields that some releases lack, with which the plugin must start all the same.
EVERYTHING = {
    "gpu": MONITORED
    | {"sharedDevNum": 2, "denyIDs": "0x1234", "bypathMode": "all", "monitoringMode": "single"},
    "dsa": {"driver": "vfio-pci"},
    "sgx": {"dcapInfraResources": True},
}


@pytest.fixture
def tree(tmp_path_factory):
    tree = Tree(tmp_path_factory.mktemp("tree"))
    tree.one_of_each()
    tree.gpu(1, driver="xe", numa=1, model="0xe20b")
    tree.mei()
    tree.names_by_path(0)
    tree.names_by_path(1)
    tree.npu(1, model="0x1020")
    tree.dlb(1, functions=None)
    tree.whole_dsa()
    tree.qat(3, functions=2, family="c6xx")
    tree.qat(4, family="6xxx", services="asym;sym;decomp")
    return tree


@pytest.fixture
def pod_for(cluster):
    """The pod that kerf makes for a spec."""
    made = []

    def make(kind, spec):
        made.append(name := f"r{len(made)}")
        cluster.api.create(collection(kind), resource(kind, name, "no-such-node", **spec))
        path = f"{DAEMONSETS}/intel-{kind}-plugin-{name}"
        wait_for(lambda: cluster.api.accepts("GET", path), "the DaemonSet")
        return cluster.api.get(path)["spec"]["template"]["spec"]

    yield make
    remove_resources(cluster)


def image_of(kind, release):
    return {"image": f"intel/intel-{kind}-plugin:{release.name}"}


def comparable(offered, release):
    """Intel's CDI devices are checked apart. Before 0.36 it gave a monitor NUMA nodes, for which a
    strict topology manager refused it, and no MEI files."""
    for name, ids in offered.items():
        for edits in ids.values():
            del edits["cdi"]
            if "monitoring" in name and release.name < "0.36.0":
                del edits["state"]
                edits["nodes"] = {node for node in edits["nodes"] if b"mei" not in node[0]}
    return offered


def check_cdi(tree, offered, is_expected):
    """A runtime must find each name in a spec on the host. A GPU's adds nothing to its edits."""
    specs = [yaml.safe_load(file.read_text()) for file in tree.at("/var/run/cdi").glob("*")]
    devices = {f"{s['kind']}={d['name']}": d["containerEdits"] for s in specs for d in s["devices"]}
    for name, ids in offered.items():
        for edits in ids.values():
            assert len(edits["cdi"]) == (is_expected and "monitoring" not in name)
            for [device] in edits["cdi"]:
                given = devices[device.decode()]
                if name == REGION:
                    path = "/opt/intel/fpga-sw/intel-fpga-crihook"
                    assert given == {"hooks": [{"hookName": "createRuntime", "path": path}]}
                    continue
                assert given.keys() <= {"deviceNodes", "mounts"}
                paths = {item["hostPath"].encode() for items in given.values() for item in items}
                assert paths == {item[1] for item in edits["nodes"] | edits["mounts"]}


def cases():
    for release in RELEASES:
        for name, since, spec, resources in CASES:
            if release.name >= since:
                yield pytest.param(release, name, spec, resources, id=f"{release.name}-{name}")


@pytest.mark.parametrize("release, name, spec, resources", cases())
def test_both_plugins_offer_the_same(
    cluster, pod_for, tree, tmp_path, release, name, spec, resources
):
    kind, resources = name.partition("-")[0], set(resources.split())
    if name == "qat-gen6":
        tree.qat(5, services="dcc")
    if kind == "fpga":
        spec = spec | {"initImage": f"intel-fpga-initcontainer:{release.name}"}
    has_cdi = release.name >= "0.31.0"

    program = release / f"bin/{kind}_plugin"
    command = in_pod(tree, pod_for(kind, spec | image_of(kind, release)), program, tmp_path)
    theirs, _ = offers(tree, command, resources)
    check_cdi(tree, theirs, has_cdi and (kind == "gpu" or name == "fpga-region"))

    args = pod_for(kind, spec)["containers"][0]["args"]
    # A socket's path must be short, so it is relative.
    command = ["env", "--chdir", tree.root, cluster.binary, *args]
    command += [f"--host-root={tree.root}", "--kubelet-dir=var/lib/kubelet"]
    ours, _ = offers(tree, command, resources)
    check_cdi(tree, ours, has_cdi and name == "fpga-region")
    assert theirs.keys() == resources
    assert comparable(ours, release) == comparable(theirs, release)


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_no_field_stops_a_plugin_that_lacks_it(pod_for, tree, tmp_path, release):
    dsa = "dsa/vfio" if release.name >= "0.35.0" else "dsa/wq-user-shared"
    sgx = "sgx/registration" if release.name >= "0.34.0" else "sgx/enclave"
    for name in "gpu/i915", dsa, sgx:
        kind = name.partition("/")[0]
        spec = EVERYTHING[kind] | image_of(kind, release)
        if kind == "gpu" and release.name >= "0.34.0":  # Earlier ones need a cluster for it.
            spec["resourceManager"] = True
        command = in_pod(tree, pod_for(kind, spec), release / f"bin/{kind}_plugin", tmp_path / kind)
        offered, log = offers(tree, command, [name])
        assert offered[name] and "CDI spec write failed" not in log


def essentials(pod_spec):
    """What the plugin's container is, whatever the order of its lists."""
    [container] = pod_spec["containers"]
    paths = {volume["name"]: volume["hostPath"] for volume in pod_spec["volumes"]}
    mounts = {
        mount["name"]: (
            mount["mountPath"],
            mount.get("readOnly", False),
            paths[mount["name"]]["path"],
            paths[mount["name"]].get("type", ""),
        )
        for mount in container["volumeMounts"]
    }
    return {
        "mounts": mounts,
        "env": {variable["name"] for variable in container.get("env", [])},
        "resources": container.get("resources", {}),
        "security": container["securityContext"],
        "token": pod_spec.get("automountServiceAccountToken"),
        "volumes": paths.keys(),
    }


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_each_pod_is_the_one_that_the_operator_starts_from(pod_for, release):
    for program in sorted(release.glob("bin/*_plugin")):
        kind = program.name.removesuffix("_plugin")
        [base] = release.glob(f"deployments/{kind}_plugin/base/intel-{kind}-plugin*.yaml")
        theirs = yaml.safe_load(base.read_text())["spec"]["template"]["spec"]
        assert essentials(pod_for(kind, image_of(kind, release))) == essentials(theirs), kind
