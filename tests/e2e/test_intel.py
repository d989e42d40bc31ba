"""Intel's device plugin resources, on a real kubelet with a simulated sysfs."""

import json
import os
import time

import pytest

from e2e.api import ApiError, wait_for
from e2e.intel import (
    DAEMONSETS,
    HAS_INTELS_CRDS,
    KINDS,
    LIST_DEVICES,
    collection,
    conditions,
    devices_of,
    load_init_image,
    offered,
    plugin_pod,
    remove_resources,
    resource,
    simulated_devices,
    user,
    wait_offered,
    wait_reason,
)
from e2e.pods import node_of, phase, pod
from e2e.standalone import running

CONFIG_MAPS = "/api/v1/namespaces/kerf/configmaps"
APPLIED = "kerf.io/applied"
INIT_IMAGE = "kerf.local/intel-qat-initcontainer:0.30.0"
AF = "af-ce4.d84.zkiWk5jwXzOUbVYHCL4QithCTcSko8QT-J5DNoP5BAs"
SPECS = {
    "dsa": {"sharedDevNum": 2},
    "qat": {
        "kernelVfDrivers": ["4xxxvf"],
        "initImage": INIT_IMAGE,
        "provisioningConfig": "services",
    },
    "gpu": {"sharedDevNum": 2, "denyIDs": "0x46a6"},
    "sgx": {"enclaveLimit": 2, "provisionLimit": 1},
}
OFFERED = {
    "dlb/pf": "1",
    "dsa/wq-user-shared": "2",
    f"fpga/{AF}": "1",
    "gpu/i915": "2",
    "iaa/wq-user-dedicated": "1",
    "npu/accel": "1",
    "qat/cy": "1",
    "sgx/enclave": "2",
    "sgx/provision": "1",
    "sgx/epc": str(128 << 20),
}
GIVEN = {
    "dlb/pf": {"/dev/dlb0": "246:0"},
    "dsa/wq-user-shared": {"/dev/dsa/wq0.0": "240:0", "/dev/char/240:0": "240:0"},
    "fpga/nlb0": {"/dev/dfl-port.0": "244:0"},
    "gpu/i915": {"/dev/dri/card0": "241:0", "/dev/dri/renderD128": "241:128"},
    "iaa/wq-user-dedicated": {"/dev/iax/wq1.0": "239:0", "/dev/char/239:0": "239:0"},
    "npu/accel": {"/dev/accel/accel0": "248:0"},
    "qat/cy": {"/dev/vfio/7": "243:7", "/dev/vfio/vfio": "242:196"},
}


def add_function(ns):
    path = f"/apis/fpga.intel.com/v2/namespaces/{ns.name}/acceleratorfunctions"
    ids = {
        "afuId": "d8424dc4a4a3c413f89e433683f9040b",
        "interfaceId": "ce48969398f05f33946d560708be108a",
    }
    head = {"apiVersion": "fpga.intel.com/v2", "kind": "AcceleratorFunction"}
    ns.api.create(path, head | {"metadata": {"name": "nlb0"}, "spec": ids | {"mode": "af"}})


def test_all_kinds_come_serve_pods_follow_their_devices_and_go(cluster, ns, create_object, kerf):
    script = "echo $ENABLED_QAT_PF_PCIIDS $NODE_NAME $(cat /qat-init/conf/qat.conf)"
    load_init_image(cluster, INIT_IMAGE, script)
    add_function(ns)
    create_object(CONFIG_MAPS, {"metadata": {"name": "services"}, "data": {"qat.conf": "sym"}})
    with simulated_devices(cluster, "node1") as (tree, mount):
        tree.one_of_each()
        tree.link("/dev/dri/by-path/pci-0000:30:00.0-render", "/dev/dri/renderD128")
        stale = "/dev/dri/by-path/pci-0000:30:00.0-platform-simple-framebuffer.0-card"
        tree.link(stale, "/dev/dri/card9")
        tree.gpu(2, model="0x46a6")
        # These have their device files already, and come into sysfs later.
        tree.gpu(1, driver="xe")
        tree.dlb(1, functions=2)
        hidden = tree.at("/sys/class/drm/card1").rename(tree.at("/sys/class/drm/hidden"))
        mount()

        # An SGX pod that comes before the plugin waits for it, and then has its device.
        early = ns.create(pod("early", user("main", {"sgx/epc": "1Mi"})))
        assert "sgx.intel.com/enclave" in ns.wait_refused(early)
        for kind in KINDS:
            cluster.api.create(
                collection(kind), resource(kind, "a", "node1", **SPECS.get(kind, {}))
            )
        wait_offered(cluster, "node1", OFFERED)
        assert offered(cluster, "node2") == {}

        everything = ns.create(pod("all", *(user(key[:3], {key: 1}) for key in GIVEN)))
        for kind in KINDS:
            wait_reason(cluster, kind, "a", "Ready", "AllNodesReady")
            status = cluster.api.get(f"{collection(kind)}/a")["status"]
            counts = status["desiredNumberScheduled"], status["numberReady"], status["nodeNames"]
            assert counts == (1, 1, ["node1"])
            daemonset = cluster.api.get(f"{DAEMONSETS}/intel-{kind}-plugin-a")
            assert status["controlledDaemonSet"]["uid"] == daemonset["metadata"]["uid"]
        printed = cluster.log(plugin_pod(cluster, "qat"), "intel-qat-initcontainer")
        assert printed == "4940 4942 4944 node1 sym\n"

        ns.wait_admitted([early, everything])
        assert devices_of(ns, early, "main") == {"/dev/sgx_enclave": "247:125"}
        for key, expected in GIVEN.items():
            extra = {"/dev/dri/by-path/pci-0000:30:00.0-render": "241:128"} if "gpu" in key else {}
            assert devices_of(ns, everything, key[:3]) == expected | extra
        assert ns.report(everything, "qat")[0]["QAT0"] == "0000:02:00.1"
        entries = {
            entry["ResourceName"]: entry["DeviceIDs"] for entry in cluster.checkpoint("node1")
        }
        assert entries["qat.intel.com/cy"] == {"0": ["0000:02:00.1"]}, "kubelet has its NUMA node"

        # A card comes, a queue goes, a heartbeat stops, and one DLB hangs as another is freed.
        hidden.rename(tree.at("/sys/class/drm/card1"))
        tree.files("/sys/bus/dsa/devices/iax1/wq1.0", state="disabled")
        tree.files("/sys/kernel/debug/qat_4xxx_0000:02:00.0/heartbeat", status=-1)
        os.mkfifo(tree.place("/sys/class/dlb2/dlb0/device/sriov_numvfs"))
        tree.place("/sys/class/dlb2/dlb1/device/sriov_numvfs")
        changed = OFFERED | {"gpu/xe": "2", "dlb/vf": "1"}
        del changed["iaa/wq-user-dedicated"]
        wait_offered(cluster, "node1", changed, "capacity")
        del changed["qat/cy"], changed["dlb/pf"]
        wait_offered(cluster, "node1", changed)
        said = kerf("doctor", status=1)
        assert "of qat.intel.com/cy are unhealthy" in said and "logs intel-qat-plugin-a" in said

        remove_resources(cluster)
        wait_offered(cluster, "node1", {})
        assert "sgx/epc" not in offered(cluster, "node1", "capacity")
        assert ".intel.com" not in kerf("doctor", status=None)
        assert not list((cluster.dir / "node1/kubelet/device-plugins").glob("*intel*"))


def warnings_for(cluster, kind, body):
    with cluster.api.open("POST", f"{collection(kind)}?dryRun=All", body) as response:
        return " ".join(response.headers.get_all("Warning", [])), json.load(response)


def test_admission_defaults_refuses_and_warns(cluster, make_namespace):
    for kind, spec, message in [
        ("gpu", {"image": "intel/intel-gpu-plugin:0.29.0"}, "is too low"),
        ("gpu", {"allowIDs": "0x56c0", "denyIDs": "0x56c1"}, "cannot be used together"),
        ("dsa", {"provisioningConfig": "x"}, "needs an initImage"),
        ("sgx", {"enclaveLimit": 0}, "greater than or equal to 1"),
        ("qat", {"preferredAllocationPolicy": "none"}, "Unsupported value"),
    ]:
        with pytest.raises(ApiError, match=message):
            cluster.api.create(collection(kind), resource(kind, "bad", **spec))
    _, stored = warnings_for(cluster, "fpga", resource("fpga", "a"))
    assert stored["spec"] == {}
    theirs = resource("fpga", "a", image="intel/intel-fpga-plugin:0.31.0")
    _, stored = warnings_for(cluster, "fpga", theirs)
    assert stored["spec"] == theirs["spec"] | {"initImage": "intel/intel-fpga-initcontainer:0.31.0"}
    later = resource("gpu", "a", allowIDs="0x56c0")
    assert warnings_for(cluster, "gpu", later)[0] == ""
    later["spec"]["image"] = "intel/intel-gpu-plugin:0.32.1"
    assert "spec.allowIDs has no effect" in warnings_for(cluster, "gpu", later)[0]

    ns = make_namespace()
    with pytest.raises(ApiError, match="no such resource fpga.intel.com/nlb0"):
        ns.dry_run(pod("p", user("main", {"fpga/nlb0": 1})))
    exempt = make_namespace(labels={"hami.io/webhook": "ignore"})
    with pytest.raises(ApiError, match="no sgx.intel.com/enclave"):
        exempt.dry_run(pod("p", user("main", {"sgx/epc": "1Mi"})))
    plain = ns.dry_run(pod("p", user("main", {"gpu/i915": 1})))
    assert plain["spec"]["schedulerName"] == "default-scheduler"


def test_edits_arrive_in_one_update_and_nothing_is_invented(cluster, create_object):
    api, path, theirs = cluster.api, f"{collection('qat')}/a", f"{DAEMONSETS}/intel-qat-plugin-a"

    def template():
        return api.get(theirs)["spec"]["template"]

    def edit(target, changes, arrived):
        """Make an edit, and see that the DaemonSet's spec changes just once for it."""
        before = api.get(theirs)["metadata"]["generation"]
        api.patch(target, changes)
        wait_for(lambda: arrived(template()), f"{changes} to arrive")
        wait_reason(cluster, "qat", "a", "Ready", "NoNodes")
        assert api.get(theirs)["metadata"]["generation"] == before + 1

    def writes():
        calls = cluster.audit(cluster.audit_start)
        ours = [c for c in calls if "intel" in c["requestURI"] and c["verb"] == "patch"]
        return len([c for c in ours if c["user"]["username"].endswith(":kerf-control")])

    spec = {
        "image": "example.com:5000/intel-qat-plugin:0.30.0",
        "initImage": "intel/intel-qat-initcontainer:0.30.0",
        "kernelVfDrivers": ["4xxxvf"],
        "provisioningConfig": "one",
    }
    try:
        api.create(collection("qat"), resource("qat", "a", "no-such-node", **spec))
        wait_reason(cluster, "qat", "a", "Ready", "ConfigMapMissing")
        for name in "one", "two":
            create_object(CONFIG_MAPS, {"metadata": {"name": name}, "data": {"qat.conf": name}})
        wait_reason(cluster, "qat", "a", "Ready", "NoNodes")

        api.patch(theirs, {"spec": {"template": {"spec": {"priorityClassName": "by-hand"}}}})
        toleration = {"key": "a", "operator": "Exists", "value": ""}
        edit(path, {"spec": {"tolerations": [toleration]}}, lambda t: "tolerations" in t["spec"])
        edit(path, {"spec": {"provisioningConfig": "two"}}, lambda t: '"two"' in json.dumps(t))
        old = template()["metadata"]
        edit(f"{CONFIG_MAPS}/two", {"data": {"qat.conf": "x"}}, lambda t: t["metadata"] != old)
        assert api.get(path)["spec"]["image"] == template()["spec"]["containers"][0]["image"]
        assert api.get(path)["spec"]["image"] == spec["image"]

        # Each label has the resource looked at again, and none may bring a write.
        time.sleep(1)
        before = writes()
        for n in range(3):
            api.patch(path, {"metadata": {"labels": {"poke": str(n)}}})
            time.sleep(0.3)
        assert writes() == before > 0

        own = {"image": None, "initImage": None, "provisioningConfig": None}
        edit(path, {"spec": own}, lambda t: "initContainers" not in t["spec"])
        after = template()["spec"]
        assert after["containers"][0]["args"][:2] == ["plugin", "qat"]
        assert not {"devdir", "sysfs"} & {volume["name"] for volume in after["volumes"]}
        assert after["priorityClassName"] == "system-node-critical"

        # What the API server refuses is reported, and a DaemonSet that is deleted comes back.
        api.patch(path, {"spec": {"tolerations": [{"key": "a", "operator": "Sometimes"}]}})
        assert (
            "Sometimes" in wait_reason(cluster, "qat", "a", "Ready", "DaemonSetRefused")["message"]
        )
        api.patch(path, {"spec": {"tolerations": None}})
        uid = api.get(theirs)["metadata"]["uid"]
        api.delete(theirs)
        wait_for(
            lambda: api.get(path)["status"].get("controlledDaemonSet", {}).get("uid", uid) != uid,
            "a new DaemonSet",
        )
    finally:
        remove_resources(cluster)


@pytest.mark.parametrize("creator", ["kerf", "intel_deviceplugin_operator"])
def test_a_daemonset_that_was_not_applied_is_taken_over_and_keeps_hand_edits(cluster, creator):
    """The creators are an older kerf and Intel's operator, which both write with Update."""
    api, path, ours = cluster.api, f"{collection('gpu')}/a", f"{DAEMONSETS}/intel-gpu-plugin-a"

    def pod_spec():
        return api.get(ours)["spec"]["template"]["spec"]

    def edit_by_hand(**changes):
        return api.patch(ours, {"spec": {"template": {"spec": changes}}})

    spec = {"image": "intel/intel-gpu-plugin:0.30.0", "sharedDevNum": 2, "resourceManager": True}
    try:
        api.create(collection("gpu"), resource("gpu", "a", "no-such-node", initImage="i", **spec))
        wait_reason(cluster, "gpu", "a", "Ready", "NoNodes")

        if creator != "kerf":  # The operator sets fields that kerf does not, and they must stay.
            edit_by_hand(securityContext={"seccompProfile": {"type": "RuntimeDefault"}})

        # A dry run shows what the creator would own, the API server's defaults included.
        made = api.get(ours)
        metadata = {
            key: made["metadata"][key] for key in ("labels", "annotations", "ownerReferences")
        }
        copy = {"metadata": metadata | {"name": "copy"}, "spec": made["spec"]}
        copy = api.create(f"{DAEMONSETS}?dryRun=All&fieldManager={creator}", copy)
        api.patch(ours, {"metadata": {"managedFields": copy["metadata"]["managedFields"]}})
        [container] = pod_spec()["containers"]
        container["env"].append({"name": "GPU_MEMORY_RESERVED", "value": "1"})
        if creator == "kerf":
            container["imagePullPolicy"] = "Always"
        edit_by_hand(containers=[container])
        before = api.patch(
            ours, {"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 5}}}}
        )

        # The first apply changes nothing in the spec, and so restarts no pod.
        lost = {"labels": {"app": None}} if creator == "kerf" else {"annotations": {APPLIED: None}}
        api.patch(ours, {"metadata": lost})
        wait_for(lambda: "Apply" in json.dumps(api.get(ours)), "the takeover")
        for key in "labels", "annotations":
            wait_for(lambda k=key: api.get(ours)["metadata"].get(k) == before["metadata"][k], key)
        after = api.get(ours)
        assert after["spec"] == before["spec"]
        for key in "generation", "ownerReferences":
            assert after["metadata"][key] == before["metadata"][key]

        right = pod_spec()
        edit_by_hand(
            containers=[container | {"image": "mine", "args": ["mine"]}],
            nodeSelector={"a": "b"},
            tolerations=[{"operator": "Exists"}],
            **({} if HAS_INTELS_CRDS else {"serviceAccountName": "mine"}),
        )
        wait_for(lambda: pod_spec() == right, "the edits to be undone")

        api.patch(path, {"spec": {"initImage": None, "resourceManager": None}})
        wait_for(lambda: "initContainers" not in pod_spec(), "the init container to go")
        left = pod_spec()
        assert left["securityContext"] == before["spec"]["template"]["spec"]["securityContext"]
        assert not {"serviceAccount", "serviceAccountName", "tolerations"} & left.keys()
        assert {volume["name"] for volume in left["volumes"]} == {
            "devfs",
            "sysfsdrm",
            "kubeletsockets",
        }
        for key in "env", "imagePullPolicy":
            assert left["containers"][0][key] == container[key]
        recorded = json.loads(api.get(ours)["metadata"]["annotations"][APPLIED])
        assert "initContainers" not in recorded["spec"]["template"]["spec"], "for a roll-back"
    finally:
        remove_resources(cluster)


def test_two_resources_that_select_one_node_are_warned(cluster, make_node):
    make_node("tainted", "[]")
    taint = {"key": "away", "effect": "NoSchedule"}
    cluster.api.patch("/api/v1/nodes/tainted", {"spec": {"taints": [taint]}})
    try:
        first = cluster.api.create(collection("dlb"), resource("dlb", "a", "tainted"))
        wait_reason(cluster, "dlb", "a", "Overlapping", "AsExpected")
        assert warnings_for(cluster, "dlb", resource("dlb", "b", "node2"))[0] == ""
        warnings, _ = warnings_for(cluster, "dlb", resource("dlb", "b", "tainted"))
        assert "DlbDevicePlugin a also selects node tainted" in warnings
        cluster.api.create(collection("dlb"), resource("dlb", "b", "tainted"))
        wait_for(lambda: cluster.events(first, "SameNodes"), "an event")
        if HAS_INTELS_CRDS:
            return
        assert wait_reason(cluster, "dlb", "a", "Overlapping", "SameNodes")["status"] == "True"
        cluster.api.delete(f"{collection('dlb')}/b")
        wait_for(
            lambda: conditions(cluster, "dlb", "a")["Overlapping"]["status"] == "False", "calm"
        )
    finally:
        remove_resources(cluster)


def test_a_daemonset_of_intels_operator_is_left_alone_until_it_goes(cluster, ns):
    api, theirs = cluster.api, f"/apis/apps/v1/namespaces/{ns.name}/daemonsets"
    ours = f"{DAEMONSETS}/intel-dlb-plugin-a"
    try:
        made = api.create(collection("dlb"), resource("dlb", "a", "no-such-node"))
        wait_reason(cluster, "dlb", "a", "Ready", "NoNodes")
        model = api.get(ours)
        metadata = {key: model["metadata"][key] for key in ("name", "ownerReferences")}
        api.create(theirs, {"metadata": metadata, "spec": model["spec"]})
        wait_for(lambda: cluster.events(made, "ManagedElsewhere"), "an event")
        api.delete(ours)
        time.sleep(1)
        assert not api.accepts("GET", ours)
        api.delete(theirs)
        wait_for(lambda: api.accepts("GET", ours), "kerf to take over")
    finally:
        remove_resources(cluster)


def test_a_nodes_annotation_overrides_the_fpga_mode(cluster, make_node):
    make_node("annotated", "[]")
    annotations = {"fpga.intel.com/device-plugin-mode": "region"}
    cluster.api.patch("/api/v1/nodes/annotated", {"metadata": {"annotations": annotations}})
    with simulated_devices(cluster, "node1") as (tree, _):
        tree.fpga()
        log = tree.at("/log")
        command = [cluster.binary, "plugin", "fpga", "-mode=af", "-node-name=annotated"]
        command += [f"-{flag}={tree.root}" for flag in ("host-root", "kubelet-dir")]
        with running(
            cluster.api.network(), log, *command, "-kubeconfig", cluster.dir / "kubeconfig"
        ):
            wait_for(lambda: "are healthy" in log.read_text(), "the first scan")
        assert "fpga.intel.com/region-ce48" in log.read_text() and "/af-" not in log.read_text()


@pytest.mark.skipif(HAS_INTELS_CRDS, reason="Intel's CRD has dropped resourceManager")
def test_the_resource_manager_books_fractions_of_named_cards(cluster, ns):
    def share(name, millicores, memory, **options):
        limits = {"gpu/i915": 1, "gpu/millicores": millicores, "gpu/memory.max": memory}
        return user(name, limits, **options)

    def card_of(made, name="main"):
        [card] = [path for path in devices_of(ns, made, name) if "card" in path]
        return card.removeprefix("/dev/dri/")

    with simulated_devices(cluster, "node1") as (tree, mount):
        tree.gpu(0, mib=4096)
        tree.gpu(1, mib=16384)
        mount()
        spec = {"sharedDevNum": 4, "resourceManager": True}
        cluster.api.create(collection("gpu"), resource("gpu", "a", "node1", **spec))
        sums = {"gpu/i915": "8", "gpu/millicores": "2k", "gpu/memory.max": str(20 << 30)}
        wait_offered(cluster, "node1", sums)
        with pytest.raises(ApiError, match="must be the same in every GpuDevicePlugin"):
            cluster.api.create(collection("gpu"), resource("gpu", "b", "node2"))

        [large] = ns.wait_admitted([ns.create(pod("large", share("main", 600, "8Gi")))])
        assert card_of(large) == "card1", "only that card has the memory"
        # The init container fits only on card1, and kubelet hands its id on to the next.
        first = share("first", 100, "6Gi", then=LIST_DEVICES)
        second = pod("second", share("main", 600, "1Gi"), init=[first])
        second, plain = ns.wait_admitted(
            ns.create_all([second, pod("plain", user("main", {"gpu/i915": 1}))])
        )
        assert (card_of(second, "first"), card_of(second)) == ("card1", "card0")
        assert second["metadata"]["annotations"]["gas-container-cards"] == "card1|card0"
        assert card_of(plain) == plain["metadata"]["annotations"]["gas-container-cards"]

        # The node has 800 millicores left, but no card has 500.
        waiting = ns.create(pod("waiting", share("main", 500, "1Gi")))
        ns.wait_refused(waiting)
        ns.delete(large)
        [waiting] = ns.wait_admitted([waiting])
        assert (phase(waiting), node_of(waiting), card_of(waiting)) == ("Running", "node1", "card1")

        remove_resources(cluster)
        wait_offered(cluster, "node1", {})
        annotations = cluster.api.get("/api/v1/nodes/node1")["metadata"]["annotations"]
        assert "kerf.io/intel-cards" not in annotations
