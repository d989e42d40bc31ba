"""Chart values that the throwaway cluster cannot show."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parent.parent
pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="helm is not installed")
NO_FEATURES = [f"{name}.enabled=false" for name in ("slices", "lending", "fabric", "intel")]


def render(*values, version="1.34.3"):
    """The chart's objects, by "Kind/name"."""
    command = ["helm", "template", "kerf", ROOT / "deploy/chart", f"--kube-version={version}"]
    text = subprocess.check_output([*command, *(f"--set={value}" for value in values)])
    return {f"{o['kind']}/{o['metadata']['name']}": o for o in yaml.safe_load_all(text) if o}


def template(objects, component):
    kind = "DaemonSet" if component == "agent" else "Deployment"
    return objects[f"{kind}/kerf-{component}"]["spec"]["template"]


def host_paths(objects):
    volumes = template(objects, "agent")["spec"]["volumes"]
    return {volume["hostPath"]["path"] for volume in volumes if "hostPath" in volume}


def test_the_chart_has_the_programs_version():
    chart = yaml.safe_load((ROOT / "deploy/chart/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == (ROOT / "VERSION").read_text().strip()


@pytest.mark.parametrize("version, needed", [("1.30.0", True), ("1.32.9", True), ("1.33.0", False)])
def test_only_old_kubelets_get_the_wide_proxy_right(version, needed):
    rules = render(version=version)["ClusterRole/kerf-agent"]["rules"]
    assert any("nodes/proxy" in rule["resources"] for rule in rules) == needed


def test_kube_scheduler_has_the_clusters_version_without_a_providers_suffix():
    containers = template(render(version="v1.33.5-eks-3025e55"), "control")["spec"]["containers"]
    assert containers[1]["image"].endswith("/kube-scheduler:v1.33.5")


@pytest.mark.parametrize(
    "blank", [[], ["settings.nvidia.runtimeClassName="], ["settings.nvidia.runtimeclassname="]]
)
def test_the_runtime_class_applies_to_the_agent_and_to_gpu_pods(blank):
    objects = render("runtimeClassName=nvidia", "settings.nvidia.deviceSplitCount=4", *blank)
    assert template(objects, "agent")["spec"]["runtimeClassName"] == "nvidia"
    settings = yaml.safe_load(objects["ConfigMap/kerf-settings"]["data"]["settings.yaml"])
    assert settings == {"nvidia": {"runtimeClassName": "nvidia", "deviceSplitCount": 4}}


def test_hamis_files_become_values_as_the_manual_says(tmp_path):
    (tmp_path / "device-config.yaml").write_text("nvidia:\n  deviceSplitCount: 7\nhygon: {}\n")
    (tmp_path / "config.json").write_text('{\n  "nodeconfig": [\n    {"name": "a"}\n  ]\n}\n')
    steps = [line for line in (ROOT / "docs/migrating.md").open() if line.startswith("{ echo")]
    steps.append(f"helm template {ROOT}/deploy/chart --kube-version 1.34.0")
    steps.append(" -f hami.yaml -f nodes.yaml -s templates/settings.yaml")
    text = subprocess.check_output(["sh", "-ec", "".join(steps)], cwd=tmp_path)
    settings = yaml.safe_load(yaml.safe_load(text)["data"]["settings.yaml"])
    assert (settings["nvidia"], settings["nodeconfig"]) == (
        {"deviceSplitCount": 7},
        [{"name": "a"}],
    )


def test_kube_scheduler_collects_less_garbage_only_with_no_memory_limit():
    for values, names in ([], ["GOGC"]), (["kubeScheduler.resources.limits.memory=1Gi"], []):
        scheduler = template(render(*values), "control")["spec"]["containers"][1]
        assert [variable["name"] for variable in scheduler.get("env", [])] == names


def test_large_numbers_in_settings_stay_integers():
    objects = render("settings.nvidia.defaultMemory=2000000")
    assert "defaultMemory: 2000000\n" in objects["ConfigMap/kerf-settings"]["data"]["settings.yaml"]


def test_the_agent_mounts_only_the_host_paths_that_it_is_given():
    assert host_paths(render("kubeletDir=/k", "stateDir=/s", "driverRoot=/d", *NO_FEATURES)) == {
        "/k/device-plugins",
        "/k/pki",
        "/s",
        "/d",
        "/var/run/cdi",
        "/etc/cdi",
    }


def test_settings_that_the_chart_reads_match_in_any_case():
    objects = render("settings.NVIDIA.overwriteenv=yes", "settings.NVIDIA.resourcecountname=x.io/g")
    hooks = {
        hook["name"]: hook for hook in objects["MutatingWebhookConfiguration/kerf"]["webhooks"]
    }
    assert '"x.io/g"' in hooks["gpu-pods.kerf.io"]["matchConditions"][0]["expression"]
    assert "other-pods.kerf.io" in hooks
    assert "nvidia" not in objects["ConfigMap/kerf-settings"]["data"]["settings.yaml"]


def test_for_sharing_alone_no_webhook_sees_a_plain_pod():
    [hook] = render(*NO_FEATURES)["MutatingWebhookConfiguration/kerf"]["webhooks"]
    assert hook["matchConditions"][0]["name"] == "asks-for-gpu"


def test_booking_protection_can_be_switched_off():
    removed = render().keys() - render("protectBookings.enabled=false").keys()
    assert removed == {
        "ValidatingAdmissionPolicy/kerf-bookings",
        "ValidatingAdmissionPolicyBinding/kerf-bookings",
    }
