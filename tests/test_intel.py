"""Intel's CRDs in the chart, and `kerf plugin` as a command."""

import subprocess
from contextlib import nullcontext
from pathlib import Path

import pytest
from e2e.api import wait_for
from e2e.standalone import running
from test_chart import render

ROOT = Path(__file__).resolve().parent.parent
KERF = ROOT / "build/asan/kerf"
COMMON = {"image", "initImage", "nodeSelector", "tolerations", "logLevel"}


def test_the_charts_table_is_that_of_the_program():
    table = subprocess.check_output([KERF, "plugin", "--schemas"], text=True)
    assert table == (ROOT / "deploy/chart/intel-kinds.yaml").read_text()


def test_the_crds_have_every_field_and_column():
    objects = render()
    for kind, fields in {
        "dlb": "",
        "dsa": "sharedDevNum provisioningConfig driver",
        "fpga": "mode",
        "gpu": "sharedDevNum preferredAllocationPolicy resourceManager enableMonitoring"
        " allowIDs denyIDs bypathMode monitoringMode wsl wslCards",
        "iaa": "sharedDevNum provisioningConfig",
        "npu": "sharedDevNum",
        "qat": "dpdkDriver kernelVfDrivers maxNumDevices preferredAllocationPolicy"
        " provisioningConfig exactServiceNames",
        "sgx": "enclaveLimit provisionLimit dcapInfraResources",
    }.items():
        crd = objects[f"CustomResourceDefinition/{kind}deviceplugins.deviceplugin.intel.com"]
        [version] = crd["spec"]["versions"]
        spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
        assert (crd["spec"]["scope"], version["name"]) == ("Cluster", "v1")
        assert spec["properties"].keys() == COMMON | set(fields.split())
        columns = [column["name"] for column in version["additionalPrinterColumns"]]
        assert columns == ["Desired", "Ready", "Node Selector", "Age"]
    for plural, short in ("acceleratorfunctions", "af"), ("fpgaregions", "fpga"):
        spec = objects[f"CustomResourceDefinition/{plural}.fpga.intel.com"]["spec"]
        assert (spec["scope"], spec["names"]["shortNames"]) == ("Namespaced", [short])


def test_the_plugins_can_run_in_another_namespace_or_not_at_all():
    objects = render("intel.namespace=theirs", "imagePullSecrets[0].name=key")
    for name in "Role/kerf-control-intel", "ServiceAccount/kerf-intel-sgx":
        assert objects[name]["metadata"]["namespace"] == "theirs"
    args = objects["Deployment/kerf-control"]["spec"]["template"]["spec"]["containers"][0]["args"]
    assert {"--deviceplugin-namespace=theirs", "--plugin-pull-secret=key"} <= set(args)
    assert not [name for name in render("intel.enabled=false") if "intel" in name]


@pytest.mark.parametrize(
    "args, message",
    [
        ("", "which kind?"),
        ("vpu", 'unknown kind "vpu"'),
        ("gpu -allow-ids 56c0", '(-allow-ids): "56c0" is not a PCI device id'),
        ("gpu -allow-ids 0x56c0 -deny-ids 0x56c1", "cannot be used together"),
        ("gpu -wsl -enable-monitoring", "works with neither"),
        ("gpu -health-management -bypath=some", '"some" is not one of: none,single,all'),
        ("dsa -driver uio", '"uio" is not one of: idxd,vfio-pci'),
        ("gpu -shared-dev-num 0", '-shared-dev-num: "0" is not a number from 1 to 10000'),
        ("gpu -resource-manager", "valid only when sharedDevNum (-shared-dev-num) is above 1"),
        ("gpu -allocation-policy=best", '"best" is not one of: balanced,packed,none'),
        ("gpu -enable-monitoring=perhaps", '"perhaps" is not true or false'),
        ("gpu -enable-monitoring true", 'unknown argument "true"'),
        ("qat -mode kernel", "-mode kernel is not supported"),
        ("qat -kernel-vf-drivers 4xxxvf,5xxxvf", '"5xxxvf" is not one of'),
        ("dlb -shared-dev-num 2", 'unknown argument "-shared-dev-num"'),
        ("dlb --host-root /no/such", "/no/such does not exist"),
        ("sgx -v", "--v needs a value"),
    ],
)
def test_bad_flags_are_refused_with_the_reason(args, message):
    command = [KERF, "plugin", *args.split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert result.returncode == 1 and message in result.stderr


def test_a_flag_that_only_intels_plugin_acts_on_draws_a_warning(tmp_path):
    command = [KERF, "plugin", "gpu", "-health-management", "-temp-limit", "90"]
    log = tmp_path / "log"
    with running(
        nullcontext(), log, *command, f"-host-root={tmp_path}", f"-kubelet-dir={tmp_path}"
    ):
        wait_for(lambda: "waiting for some" in log.read_text(), "the first scan")
    for flag in "-health-management", "-temp-limit":
        assert f"{flag} has no effect" in log.read_text()


def test_a_second_plugin_waits_for_the_first_to_go(tmp_path):
    for folder in "dev", "device-plugins":
        (tmp_path / folder).mkdir()
    (tmp_path / "dev/dlb0").touch()
    socket = tmp_path / "device-plugins/dlb.intel.com-vf.sock"
    # A socket's path must be short, so it is relative.
    command = [KERF, "plugin", "dlb", "-v=4", "-host-root", ".", "-kubelet-dir", "."]
    log = tmp_path / "log"
    with open(log, "w") as output, subprocess.Popen(command, cwd=tmp_path) as first:
        try:
            wait_for(socket.exists, "the first to listen")
            second = subprocess.Popen(command, cwd=tmp_path, stderr=output)
            try:
                wait_for(lambda: "another plugin serves" in log.read_text(), "the second to wait")
                first.terminate()
                assert first.wait(30) == 0
                wait_for(socket.exists, "the second to take over")
            finally:
                second.terminate()
            assert second.wait(30) == 0 and not socket.exists()
        finally:
            first.terminate()
