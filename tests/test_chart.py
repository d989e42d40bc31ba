"""Chart values that the throwaway cluster cannot show."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parent.parent
pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="helm is not installed")
FEATURES = "slices", "lending", "fabric", "intel", "budgets", "gangs", "queries", "resize"
NO_FEATURES = [f"{name}.enabled=false" for name in FEATURES]


def helm_template(*options):
    command = ["helm", "template", "kerf", ROOT / "deploy/chart", *options]
    return subprocess.run(command, capture_output=True, text=True)


def render(*values, version="1.34.3"):
    """The chart's objects, and the CRDs that control's pod makes, by "Kind/name"."""
    done = helm_template(f"--kube-version={version}", *(f"--set={value}" for value in values))
    assert done.returncode == 0, done.stderr
    objects = [one for one in yaml.load_all(done.stdout, yaml.CSafeLoader) if one]
    for one in list(objects):
        if (one["kind"], one["metadata"]["name"]) == ("ConfigMap", "kerf-crds"):
            objects += map(json.loads, one["data"].values())
    return {f"{one['kind']}/{one['metadata']['name']}": one for one in objects}


def template(objects, component):
    kind = "DaemonSet" if component == "agent" else "Deployment"
    return objects[f"{kind}/kerf-{component}"]["spec"]["template"]


def host_paths(objects):
    volumes = template(objects, "agent")["spec"]["volumes"]
    return {volume["hostPath"]["path"] for volume in volumes if "hostPath" in volume}


def test_the_chart_has_the_programs_version():
    chart = yaml.safe_load((ROOT / "deploy/chart/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == (ROOT / "VERSION").read_text().strip()


@pytest.mark.parametrize("version, needed", [("1.30.1", True), ("1.32.9", True), ("1.33.1", False)])
def test_only_old_kubelets_get_the_wide_proxy_right(version, needed):
    rules = render(version=version)["ClusterRole/kerf-agent"]["rules"]
    assert any("nodes/proxy" in rule["resources"] for rule in rules) == needed


@pytest.mark.parametrize("version, tag", [("v1.33.5-eks-3025e55", "v1.33.5"), ("1.31", "v1.31.0")])
def test_kube_scheduler_has_the_clusters_version_without_a_providers_suffix(version, tag):
    containers = template(render(version=version), "control")["spec"]["containers"]
    assert containers[1]["image"].endswith(f"/kube-scheduler:{tag}")


def test_kube_schedulers_version_is_never_guessed():
    done = helm_template()
    assert done.returncode and "--kube-version" in done.stderr
    assert helm_template("--set=kubeScheduler.image=mine:1").returncode == 0
    # As Argo CD renders it, for a cluster that has just the version of Helm's default.
    assert helm_template("--api-versions=apps/v1/Deployment").returncode == 0


def test_a_render_is_the_same_each_time_and_has_no_crd_and_no_hook():
    first, second = (helm_template("--kube-version=1.34.3", "--include-crds") for _ in range(2))
    assert first.stdout == second.stdout
    objects = [one for one in yaml.load_all(first.stdout, yaml.CSafeLoader) if one]
    assert objects and "CustomResourceDefinition" not in [one["kind"] for one in objects]
    assert "helm.sh/hook" not in first.stdout


def test_control_may_write_only_the_crds_that_it_is_to_install():
    def rules(*values):
        rules = render(*values)["ClusterRole/kerf-control"]["rules"]
        return [rule for rule in rules if "customresourcedefinitions" in rule["resources"]]

    create, update = rules(*NO_FEATURES, "fabric.enabled=true")
    assert create["verbs"] == ["create"] and update["verbs"] == ["get", "update"]
    assert update["resourceNames"] == ["composabilityrequests.cro.hpsys.ibm.ie.com"]
    assert rules("crds.install=false") == rules(*NO_FEATURES) == []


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
    steps.append(f"helm template {ROOT}/deploy/chart --kube-version 1.34.3")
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


def test_kube_schedulers_backoff_suits_the_version_of_its_image():
    for values, backoff in ([], 32), (["kubeScheduler.image=mirror:5000/scheduler:v1.32.9"], 2):
        args = template(render(*values), "control")["spec"]["initContainers"][0]["args"]
        args = [arg for arg in args if not arg.startswith(("--config", "--output"))]
        config = yaml.safe_load(subprocess.check_output([ROOT / "build/kerf", *args]))
        assert config["podMaxBackoffSeconds"] == backoff
        assert config["clientConnection"]["qps"] == 500


def test_large_numbers_in_settings_stay_integers():
    objects = render("settings.nvidia.defaultMemory=2000000")
    assert "defaultMemory: 2000000\n" in objects["ConfigMap/kerf-settings"]["data"]["settings.yaml"]


def test_the_agent_mounts_only_the_host_paths_that_it_is_given():
    assert host_paths(render("kubeletDir=/k", "stateDir=/s", "driverRoot=/d", *NO_FEATURES)) == {
        "/k/device-plugins",
        "/k/pki",
        "/s",
        "/",  # in which it follows the mounts at driverRoot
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
    hooks = render(*NO_FEATURES)["MutatingWebhookConfiguration/kerf"]["webhooks"]
    [hook] = [hook for hook in hooks if "CREATE" in hook["rules"][0]["operations"]]
    assert hook["matchConditions"][0]["name"] == "asks-for-gpu"


def test_control_moves_pods_by_itself_only_if_it_is_switched_on():
    def flags(*values):
        args = template(render(*values), "control")["spec"]["containers"][0]["args"]
        return [arg for arg in args if arg.startswith("--defrag")]

    assert flags() == flags("defrag=null") == []
    assert flags("defrag.automatic=true", "defrag.afterSeconds=0") == [
        "--defrag",
        "--defrag-after=0",
        "--defrag-max-moves=8",
        "--defrag-moves-per-hour=20",
    ]
    refused = helm_template("--kube-version=1.34.3", "--set=defrag.maxMoves=33")
    assert refused.returncode and "maxMoves" in refused.stderr


def test_control_may_create_pods_only_if_it_asks_for_nodes():
    def creates_pods(objects):
        rules = objects["Role/kerf-control"]["rules"]
        return any(r["resources"] == ["pods"] and "create" in r["verbs"] for r in rules)

    group = {"name": "t4", "nodeSelector": {"pool": "t4"}, "maxNodes": 2, "cards": 1}
    group |= {"model": "T4", "cardMemory": 4000000, "cpu": 4, "memory": "8Gi"}
    off, on = render(), render("autoscale.enabled=true")
    assert "ConfigMap/kerf-autoscale" not in off and not creates_pods(off)
    assert "ConfigMap/kerf-autoscale" in on and creates_pods(on)

    def with_groups(*groups):
        value = json.dumps({"enabled": True, "nodeGroups": groups})
        return helm_template("--kube-version=1.34.3", f"--set-json=autoscale={value}")

    assert r"\"cardMemory\":4000000" in with_groups(group).stdout
    assert "t4 is named twice" in with_groups(group, group).stderr
    assert "memory" in with_groups(group | {"memory": "8"}).stderr


def test_booking_protection_can_be_switched_off():
    removed = render().keys() - render("protectBookings.enabled=false").keys()
    assert removed == {
        f"ValidatingAdmissionPolicy{part}/kerf-{name}"
        for part in ("", "Binding")
        for name in ("bookings", "gangs")
    }


@pytest.mark.parametrize("feature, word", [("budgets", "elasticquota"), ("gangs", "group")])
def test_budgets_and_gangs_are_on_where_the_value_is_missing_and_leave_nothing_when_off(
    feature, word
):
    on, off = render(), render(f"{feature}.enabled=false")
    assert render(f"{feature}=null") == on
    for objects, is_on in (on, True), (off, False):
        control, scheduler = template(objects, "control")["spec"]["containers"]
        assert (f"--without={feature}" not in control["args"]) == is_on
        retries_soon = "--pod-max-in-unschedulable-pods-duration=5s" in scheduler["command"]
        assert retries_soon == (is_on or feature != "gangs")
        names = re.findall(r"elasticquota|pod-?group|schedulingGroup", json.dumps(objects))
        assert any(word in name.lower() for name in names) == is_on


@pytest.mark.parametrize("names", ["{a,volcano}", "a\\, volcano"])
def test_volcanos_spelling_is_read_only_if_kerf_serves_its_name(names):
    crd, mark = "CustomResourceDefinition/podgroups.scheduling.volcano.sh", "k8s.io/group-name"
    for value, is_served in (names, True), ("{not-volcano}", False):
        objects = render(f"settings.nvidia.otherschedulernames={value}")
        assert (crd in objects) == is_served
        for name in "MutatingWebhookConfiguration/kerf", "ValidatingAdmissionPolicy/kerf-gangs":
            assert (mark in json.dumps(objects[name])) == is_served


def test_kerf_cannot_be_made_to_stand_in_for_the_scheduler_that_places_it():
    value = "--set=settings.nvidia.otherSchedulerNames={default-scheduler}"
    refused = helm_template("--kube-version=1.34.3", value)
    assert refused.returncode and "otherSchedulerNames" in refused.stderr


def test_control_may_write_only_the_days_of_usage_and_only_while_that_is_on():
    def writable(*values):
        rules = render(*values)["Role/kerf-control"]["rules"]
        writes = [r for r in rules if "configmaps" in r["resources"] and "create" in r["verbs"]]
        return [name for rule in writes for name in rule["resourceNames"]]

    days = re.search(r"USAGE_KEPT_DAYS = (\d+)", (ROOT / "src/inspect/usage.h").read_text())
    assert writable("usage=null") == [f"kerf-usage-{n:03}" for n in range(int(days[1]))]
    assert writable("usage.enabled=false") == []


def test_only_a_fabric_for_nvidias_dra_driver_lets_control_taint_devices():
    def may_taint(*values):
        rules = render("fabric.provider=sunfish", *values)["ClusterRole/kerf-control"]["rules"]
        return any("devicetaintrules" in r["resources"] and "create" in r["verbs"] for r in rules)

    assert may_taint("fabric.resourceType=DRA") and not may_taint()
