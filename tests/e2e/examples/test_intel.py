"""Intel's examples at its release 0.36.0, on a node with simulated devices of every kind.

An example is each file in demo/ and deployments/operator/samples/, each collection of FPGA
mappings, each workload under deployments/ that asks for one of Intel's resources (and each overlay
of one), and each block of the Markdown that has an object of Intel's two API groups.

These are no examples, since kerf takes their place or plays no part in them: what installs the
operator, the webhooks, a plugin without the operator, or Node Feature Discovery; the patches to
XPU Manager, whose base is in another repository; and OpenShift's own objects.

A sample of a plugin is applied as it is, and then without `image`, so that kerf's plugin serves it.
test_intel_images.py runs Intel's own plugins.
"""

import subprocess
from base64 import urlsafe_b64encode
from contextlib import suppress

import pytest

from e2e.api import wait_for
from e2e.checkouts import checkout, needs_checkout
from e2e.cluster import ROOT, Cluster
from e2e.conftest import BINARY
from e2e.examples.manifests import (
    HOST_AMOUNTS,
    from_file,
    from_markdown,
    from_text,
    pod_spec,
    with_probe,
)
from e2e.examples.tally import example
from e2e.intel import (
    DAEMONSETS,
    HAS_INTELS_CRDS,
    collection,
    devices_of,
    load_init_image,
    offered,
    remove_resources,
    resource,
    simulated_devices,
    user,
    wait_offered,
)
from e2e.pods import name_of, phase, pod

pytestmark = needs_checkout("intel")
INTEL = checkout("intel")
NODE = "/api/v1/nodes/node1"
OWN_DAEMONSETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"
SAMPLES = "deployments/operator/samples"
COLLECTION = "deployments/fpga_admissionwebhook/mappings-collection.yaml"
INTERFACE = "69528db6eb31577a8c3668f9faa081f6"  # Arria 10 with DCP 1.2, which the demos name
NLB3 = "f7df405cbd7acf7222f144b0b93acd18"
AF = "fpga/af-695.f7d.aVKNtusxV3qMNmj5-qCB9vffQFy9es9yIvFEsLk6zRg"
REGION = f"fpga/region-{INTERFACE}"
HOOK = "/opt/intel/fpga-sw/intel-fpga-crihook"
# The init images of other kinds mount folders that this machine's sysfs has no place for.
STAND_INS = {
    "qat": ("kerf.local/intel-qat-initcontainer:0.36.0", "true"),
    "fpga": (
        "kerf.local/intel-fpga-initcontainer:0.36.0",
        rf"printf '#!/bin/sh\ncat >>{HOOK}.calls\n' >{HOOK}; chmod +x {HOOK}",
    ),
}
CONFIG_FILE = "/etc/c6xxvf_dev0.conf"
KATA = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "kata-containers"},
    "handler": "runc",
}


@pytest.fixture(scope="module")
def example_cluster(can_run_clusters):
    with (
        Cluster(["t4"], BINARY, {"control": {"replicas": 1}}) as cluster,
        simulated_devices(cluster, "node1") as (tree, mount),
    ):
        for name, script in STAND_INS.values():
            load_init_image(cluster, name, script)
        tree.gpu()
        tree.names_by_path()
        tree.wsl()
        tree.npu()
        tree.sgx()
        tree.dlb(0)
        tree.dlb(1, functions=None)
        tree.queue("dsa0", 0, mode="dedicated")
        tree.queue("dsa0", 1)
        tree.queue("iax1", mode="dedicated")
        tree.whole_dsa()
        tree.qat(2, functions=4)
        tree.qat(3, functions=4, services="dc")
        tree.qat(4, functions=4, family="c6xx")
        tree.fpga(ports=(NLB3,), interface=INTERFACE)
        tree.folder("/opt/intel")
        tree.place(CONFIG_FILE).touch()
        mount()
        yield cluster


@pytest.fixture
def cluster(example_cluster, applier):
    """Each example finds the node with no plugin, and none of Node Feature Discovery's labels."""
    yield example_cluster
    remove_resources(example_cluster)
    example_cluster.api.accepts("DELETE", f"{OWN_DAEMONSETS}/kerf-wsl-plugin")
    labels = example_cluster.api.get(NODE)["metadata"]["labels"]
    theirs = {key: None for key in labels if key.startswith("intel.feature.")}
    example_cluster.api.patch(NODE, {"metadata": {"labels": theirs}})
    wait_offered(example_cluster, "node1", {})


def short(name):
    return name.replace(".intel.com/", "/")


def asked_by(container):
    limits = container.get("resources", {}).get("limits", {})
    return {short(name): amount for name, amount in limits.items() if ".intel.com/" in name}


def asks(document):
    """A patch can be a list, or an object that lacks anything."""
    with suppress(KeyError, TypeError):
        return any(map(asked_by, pod_spec(document)["containers"]))
    return False


def kustomized(folder):
    return from_text(subprocess.check_output(["kubectl", "kustomize", folder]))


def written():
    """The documents of each example, by its name."""
    if not INTEL:
        return {}
    files = [*INTEL.glob("demo/**/*.yaml"), *INTEL.glob(f"{SAMPLES}/*"), INTEL / COLLECTION]
    found = {
        str(file.relative_to(INTEL)): from_file(file)
        for file in files
        if file.name != "kustomization.yaml"
    }
    for file in INTEL.glob("deployments/**/*.yaml"):
        if any(map(asks, documents := from_file(file))):
            companions = [d for d in kustomized(file.parent) if not pod_spec(d)]
            found[str(file.relative_to(INTEL))] = with_config(documents, companions)
            for overlay in file.parent.parent.glob("overlays/*"):
                found[str(overlay.relative_to(INTEL))] = kustomized(overlay)
    for file in INTEL.rglob("*.md"):
        for line, documents in from_markdown(file).items():
            if any(".intel.com/" in document["apiVersion"] for document in documents):
                found[f"{file.relative_to(INTEL)}:{line}"] = documents
    return dict(sorted(found.items()))


def with_config(documents, generated):
    """A kustomization may list only one of its folder's workloads, and puts a hash in the names of
    the ConfigMaps that it makes for them all."""
    volumes = [volume for d in documents for volume in pod_spec(d).get("volumes", [])]
    names = {volume["configMap"]["name"] for volume in volumes if "configMap" in volume}
    return documents + [
        made | {"metadata": {"name": name}}
        for name in names
        for made in generated
        if name_of(made).startswith(name)
    ]


WRITTEN = written()
REFUSED = "demo/intelfpga-job.yaml"
PLUGINS = [name for name, docs in WRITTEN.items() if docs[0]["kind"].endswith("DevicePlugin")]
MAPPINGS = [name for name, docs in WRITTEN.items() if docs[0]["apiVersion"].startswith("fpga.")]
WORKLOADS = [name for name in WRITTEN if name not in (*PLUGINS, *MAPPINGS, REFUSED)]


def examples(names):
    return [example("Intel", name, name) for name in names]


def test_no_example_is_left_out():
    assert (len(PLUGINS), len(MAPPINGS), len(WORKLOADS), REFUSED in WRITTEN) == (13, 3, 23, True)


# By a sample's kind and name, and its registry if that is Red Hat's: the arguments that Intel's
# operator gives the plugin after `-v 4`, and what that plugin would offer on this node.
QAT = "-dpdk-driver vfio-pci -kernel-vf-drivers 4xxxvf,420xxvf -max-num-devices"
QUEUES = {"dsa/wq-user-dedicated": 1, "dsa/wq-user-shared": 10}
ENCLAVES = {"sgx/enclave": 110, "sgx/provision": 110, "sgx/epc": 128 << 20}
EXPECTED = {
    "dlb": ("", {"dlb/pf": 1, "dlb/vf": 1}),
    "dsa": ("-driver idxd -shared-dev-num 10", QUEUES),
    "fpga": ("-mode region", {REGION: 1}),
    "gpu": (
        "-enable-monitoring -shared-dev-num 10 -allocation-policy none",
        # kerf's plugin offers the name from before 0.36 too.
        {"gpu/i915": 10, "gpu/monitoring": 1, "gpu/i915_monitoring": 1},
    ),
    "iaa": ("-shared-dev-num 10", {"iaa/wq-user-dedicated": 1}),
    "npu": ("-shared-dev-num 1", {"npu/accel": 1}),
    "qat": (f"{QAT} 1", {"qat/cy": 1}),
    "sgx": ("-enclave-limit 110 -provision-limit 110", ENCLAVES),
    # An image that is named by its digest may be too old for `-driver`, whose default this is.
    "redhat dsa": ("-shared-dev-num 10", QUEUES),
    "redhat dsa-vfio": ("-driver vfio-pci -shared-dev-num 1", {"dsa/vfio": 1}),
    "redhat gpu": ("-shared-dev-num 1 -allocation-policy none", {"gpu/i915": 1}),
    "redhat qat": (f"{QAT} 128", {"qat/cy": 4, "qat/dc": 4}),
    "redhat sgx": ("-enclave-limit 110 -provision-limit 110", ENCLAVES),
}


def init_image(kind):
    return STAND_INS[kind][0] if kind in STAND_INS else None


@pytest.mark.parametrize("name", examples(PLUGINS))
def test_a_plugin_gets_its_pod_and_offers_the_devices(cluster, applier, name):
    [sample] = WRITTEN[name]
    spec, kind = sample["spec"], sample["kind"].removesuffix("DevicePlugin").lower()
    key = name_of(sample).replace("deviceplugin", "").removesuffix("-sample")
    args, amounts = EXPECTED[f"redhat {key}" if "redhat" in spec["image"] else key]

    def plugins_pod():
        path = f"{DAEMONSETS}/intel-{kind}-plugin-{name_of(sample)}"
        return (
            cluster.api.accepts("GET", path) and cluster.api.get(path)["spec"]["template"]["spec"]
        )

    assert applier.try_apply([sample]) == (True, "")
    made = wait_for(plugins_pod, "the DaemonSet")
    [container] = made["containers"]
    assert (container["image"], container["args"]) == (spec["image"], ["-v", "4", *args.split()])
    assert [init["image"] for init in made.get("initContainers", [])] == [
        spec[field] for field in spec.keys() & {"initImage"}
    ]
    assert made["nodeSelector"] == spec["nodeSelector"]

    path = f"{collection(kind)}/{name_of(sample)}"
    cluster.api.patch(path, {"spec": {"image": None, "initImage": init_image(kind)}})
    wait_for(lambda: plugins_pod()["containers"][0]["args"][0] == "plugin", "kerf's image")
    cluster.api.patch(NODE, {"metadata": {"labels": spec["nodeSelector"]}})
    wait_offered(cluster, "node1", {key: str(amount) for key, amount in amounts.items()})
    wait_for(lambda: cluster.api.get(path).get("status", {}).get("numberReady") == 1, "the status")


def wait_admits(ns, body):
    """The webhook learns of a mapping a moment after it is stored."""
    wait_for(lambda: ns.admits(body), "the mappings to be known")
    return ns.dry_run(body)


@pytest.mark.parametrize("name", examples(MAPPINGS))
def test_each_mapping_stands_for_its_resource(applier, name):
    assert applier.try_apply(WRITTEN[name]) == (True, "")
    for mapping in WRITTEN[name]:
        spec = mapping["spec"]
        body = pod("p", user("main", {f"fpga/{name_of(mapping)}": 1}))
        [container] = wait_admits(applier.namespace(applier.default), body)["spec"]["containers"]
        real, env = f"fpga/region-{spec['interfaceId']}", {}
        if spec.get("mode") == "af":
            both = urlsafe_b64encode(bytes.fromhex(spec["interfaceId"] + spec["afuId"])).decode()
            real = f"fpga/af-{spec['interfaceId'][:3]}.{spec['afuId'][:3]}.{both.rstrip('=')}"
        elif spec.get("mode") == "region":
            env = {"FPGA_REGION_1": spec["interfaceId"], "FPGA_AFU_1": spec["afuId"]}
        assert asked_by(container) == {real: "1"}
        assert {item["name"]: item["value"] for item in container.get("env", [])} == env


GPU_FILES = {"/dev/dri/card0", "/dev/dri/renderD128"}
GPU_FILES |= {f"/dev/dri/by-path/pci-0000:30:00.0-{name}" for name in ("card", "render")}
QAT_SPEC = {"kernelVfDrivers": ["4xxxvf", "c6xxvf"]}
ORCHESTRATED = "fpga/arria10.dcp1.2-nlb3-orchestrated"
PREPROGRAMMED = "fpga/arria10.dcp1.2-nlb3-preprogrammed"
# By what a container asks for: the plugin's settings, what it then offers, and the device files.
SERVED = {
    "dlb/pf": ({}, "dlb/pf", {"/dev/dlb0"}),
    "dlb/vf": ({}, "dlb/vf", {"/dev/dlb1"}),
    "dsa/wq-user-dedicated": ({}, "dsa/wq-user-dedicated", {"/dev/dsa/wq0.0", "/dev/char/240:0"}),
    "dsa/vfio": ({"driver": "vfio-pci"}, "dsa/vfio", {"/dev/vfio/200", "/dev/vfio/vfio"}),
    "iaa/wq-user-dedicated": ({}, "iaa/wq-user-dedicated", {"/dev/iax/wq1.0", "/dev/char/239:0"}),
    "npu/accel": ({}, "npu/accel", {"/dev/accel/accel0"}),
    "gpu/i915": ({}, "gpu/i915", GPU_FILES),
    "gpu/dxg": ({"wsl": True}, "gpu/dxg", {"/dev/dxg"}),
    "sgx/epc": ({}, "sgx/enclave", {"/dev/sgx_enclave"}),
    PREPROGRAMMED: ({"mode": "af"}, AF, {"/dev/dfl-port.0"}),
    ORCHESTRATED: (
        {"mode": "region", "initImage": init_image("fpga")},
        REGION,
        {"/dev/dfl-port.0"},
    ),
    **{f"qat/{name}": (QAT_SPEC, f"qat/{name}", None) for name in ("cy", "dc", "generic")},
}
QAT_BUSES = {"qat/cy": 2, "qat/dc": 3, "qat/generic": 4}


def runnable(documents):
    """This machine has no huge pages. The probe also lists the container's devices."""
    documents = with_probe(documents, HOST_AMOUNTS | {"hugepages-2Mi": "0"})
    for spec in filter(None, map(pod_spec, documents)):
        for container in spec["containers"]:
            container["command"] = user("any", {})["command"]
    return documents


def check_functions(name, count, env):
    """Returns the device files of the functions that the variables name."""
    addresses = {value for key, value in env.items() if key.startswith("QAT")}
    assert addresses == {env[f"QAT{n}"] for n in range(count)} and len(addresses) == count
    bus = QAT_BUSES[name]
    assert {address[:-1] for address in addresses} == {f"0000:{bus:02x}:00."}
    groups = {f"/dev/vfio/{8 * (bus - 2) + 6 + int(address[-1])}" for address in addresses}
    return groups | {"/dev/vfio/vfio"}


def check_enclave(made, container, env):
    """Returns the further device files."""
    provider = made["metadata"]["annotations"].get("sgx.intel.com/quote-provider")
    assert made["metadata"]["annotations"]["sgx.intel.com/epc"] == asked_by(container)["sgx/epc"]
    sockets = [
        v["hostPath"]["path"] for v in made["spec"]["volumes"] if v["name"] == "aesmd-socket"
    ]
    expected = (["/var/run/aesmd"], "1") if provider == "aesmd" else ([], None)
    assert (sockets, env.get("SGX_AESM_ADDR")) == expected
    return {"/dev/sgx_provision"} if provider == container["name"] else set()


def check_container(ns, made, container):
    [(name, count)] = asked_by(container).items()
    env = ns.report(made, container["name"])[0]
    files, expected = set(devices_of(ns, made, container["name"])), SERVED[name][2]
    if name in QAT_BUSES:
        expected = check_functions(name, int(count), env)
    elif name == "sgx/epc":
        expected = expected | check_enclave(made, container, env)
    elif name == "dsa/vfio":
        assert env["VFIO_BDF0"] == "0000:6b:01.0"
    elif name == "gpu/dxg":
        assert env["ZE_AFFINITY_MASK"] == "0"
        assert " /usr/lib/wsl " in ns.cluster.log(made, container["name"])
    elif name == ORCHESTRATED:
        assert (env["FPGA_REGION_1"], env["FPGA_AFU_1"]) == (INTERFACE, NLB3)
        calls = ns.cluster.on_node("node1", "cat", f"{HOOK}.calls")
        assert ns.cluster.container_id(made, container["name"]) in calls
    mounts_dev = any(mount["mountPath"] == "/dev" for mount in container.get("volumeMounts", []))
    assert files >= expected if mounts_dev else files == expected


@pytest.mark.parametrize("name", examples(WORKLOADS))
def test_a_workload_runs_with_its_devices(cluster, applier, name):
    documents = runnable(WRITTEN[name])
    [spec] = filter(None, map(pod_spec, documents))
    wanted = [name for container in spec["containers"] for name in asked_by(container)]
    kind = wanted[0].partition("/")[0]
    if wanted == ["gpu/dxg"] and HAS_INTELS_CRDS:
        cluster.api.create(OWN_DAEMONSETS, *from_file(ROOT / "examples/intel/wsl/plugin.yaml"))
    else:
        cluster.api.create(collection(kind), resource(kind, "a", **SERVED[wanted[0]][0]))
    real = {SERVED[name][1] for name in wanted}
    wait_for(lambda: real <= offered(cluster, "node1").keys(), "the devices")
    if kind == "fpga":
        applier.apply(WRITTEN[COLLECTION])
        wait_admits(applier.namespace(applier.default), pod("p", user("main", {wanted[0]: 1})))

    [(ns, made)] = applier.apply([KATA] * ("runtimeClassName" in spec) + documents)
    [made] = ns.wait_admitted([made])
    assert phase(made) == "Running"
    for container in spec["containers"]:
        check_container(ns, made, container)


@pytest.mark.parametrize("name", examples([REFUSED]))
def test_a_name_that_no_mapping_has_is_refused_as_by_intels_webhook(cluster, applier, name):
    applier.apply(WRITTEN[COLLECTION])
    [job] = documents = runnable(WRITTEN[name])
    assert applier.try_apply(documents).accepted
    said = wait_for(lambda: cluster.events(job, "FailedCreate"), "the Job's event")
    assert "no such resource" in said[0] and not applier.pods()
