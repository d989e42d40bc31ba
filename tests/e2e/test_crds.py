"""No way of installing, upgrading or removing kerf harms another system's CRD or a custom resource.

Helm and kubectl run against a control plane of its own. It has no nodes, so the tests run the
init container's command themselves, with its arguments, its files and its account.
"""

import json
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from released import ROWS, released_chart

from e2e.api import wait_for
from e2e.cluster import ROOT, Cluster
from e2e.pods import name_of

CHART = ROOT / "deploy/chart"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
PROFILE = "config.koordinator.sh", "ClusterColocationProfile"
METRIC = "slo.koordinator.sh", "NodeMetric"
DEVICE = "scheduling.koordinator.sh", "Device"
# Intel's kinds are installed in the same way, and would only add time.
SMALL = "--set=intel.enabled=false"


def crd_name(kind):
    return f"{kind[1].lower()}s.{kind[0]}"


def collection(kind):
    return f"/apis/{kind[0]}/v1alpha1/{kind[1].lower()}s"


def upstreams_crd(kind):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1alpha1", "served": True, "storage": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": crd_name(kind)},
        "spec": {
            "group": kind[0],
            "scope": "Cluster",
            "names": {"kind": kind[1], "plural": f"{kind[1].lower()}s"},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


class ControlPlane(Cluster):
    takes_upstream_crds = False  # Each test puts its own in the way.

    def __init__(self):
        super().__init__([], ROOT / "build/asan/kerf", {})
        self.guarded = {}

    def configure(self):
        self.api.create("/api/v1/namespaces", {"metadata": {"name": "kerf"}})

    def kubectl(self, *args, text):
        (self.dir / "input").write_text(text)
        command = "env", "KUBECTL_APPLYSET=true", "kubectl", "--namespace=kerf", *args
        return self.script("exec", *command, f"--filename={self.dir / 'input'}")

    def upgrade(self, chart, *options):
        """The hook's pod would wait for a node. Nothing here may depend on a hook anyway."""
        self.helm("upgrade", "--install", "kerf", chart, "--no-hooks", SMALL, *options)

    def render(self, *options):
        return self.helm("template", "kerf", CHART, "--kube-version=1.34.3", SMALL, *options)

    def run_init_container(self):
        pod = self.api.get("/apis/apps/v1/namespaces/kerf/deployments/kerf-control")
        containers = pod["spec"]["template"]["spec"]["initContainers"]
        [args] = [one["args"] for one in containers if one["name"] == "crds"]
        folder = Path(tempfile.mkdtemp(dir=self.dir))
        files = self.api.get("/api/v1/namespaces/kerf/configmaps/kerf-crds")["data"]
        for name, text in files.items():
            (folder / name).write_text(text)
        args = [*args, f"--dir={folder}", "--namespace=kerf", f"--kubeconfig={self.as_control()}"]
        with self.api.network():
            done = subprocess.run([self.binary, *args], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def as_control(self):
        """A kubeconfig for control's account."""
        account = "/api/v1/namespaces/kerf/serviceaccounts/kerf-control"
        token = self.api.create(f"{account}/token", {"spec": {}})["status"]["token"]
        admin = (self.dir / "kubeconfig").read_text().partition("    user: {client")[0]
        (self.dir / "control.conf").write_text(f"{admin}    user: {{token: {token}}}\n")
        return self.dir / "control.conf"

    def crd(self, kind):
        return self.api.get(f"{CRDS}/{crd_name(kind)}")

    def guard_object(self, kind):
        """Makes a custom resource, which must not change from now on."""
        thing = {"apiVersion": f"{kind[0]}/v1alpha1", "kind": kind[1], "metadata": {"name": "a"}}
        wait_for(lambda: self.api.accepts("POST", collection(kind), thing), "the kind")
        self.guarded[f"{collection(kind)}/a"] = self.api.get(f"{collection(kind)}/a")

    def guard_crd(self, kind):
        self.guarded[f"{CRDS}/{crd_name(kind)}"] = self.crd(kind)

    def give_to_upstream(self, kind, *verb):
        self.kubectl(*verb, text=json.dumps(upstreams_crd(kind)))
        if f"{collection(kind)}/a" not in self.guarded:
            self.guard_object(kind)
        self.guard_crd(kind)

    def check_unharmed(self):
        assert {path: self.api.get(path) for path in self.guarded} == self.guarded

    def wait_for_policies(self):
        """The API server takes policies up once a second, all together."""
        stranger = json.dumps(upstreams_crd(("example.com", "Stranger")))

        def refused():
            try:
                config = f"--kubeconfig={self.as_control()}"
                self.kubectl("create", "--dry-run=server", config, text=stranger)
            except AssertionError as error:
                return "kerf may create only the CRDs of its own" in str(error)

        wait_for(refused, "the policy on what control may create")

    def reset(self):
        self.guarded = {}
        self.helm("uninstall", "kerf", "--ignore-not-found")
        for crd in self.api.items(CRDS):
            self.api.delete(f"{CRDS}/{name_of(crd)}")
        wait_for(lambda: not self.api.items(CRDS), "the CRDs to go")


@pytest.fixture(scope="module")
def control_plane(can_run_clusters):
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def plane(control_plane):
    yield control_plane
    control_plane.reset()


def test_helm_leaves_alone_what_was_there_and_what_was_replaced(plane):
    plane.give_to_upstream(METRIC, "create")
    plane.upgrade(CHART, "--take-ownership")
    plane.run_init_container()
    assert len(plane.api.items(CRDS)) == 12
    plane.check_unharmed()
    plane.wait_for_policies()
    plane.give_to_upstream(PROFILE, "replace")
    plane.give_to_upstream(DEVICE, "apply")  # which keeps all that marks a CRD as kerf's

    # Only a CRD that is still kerf's own is brought up to date.
    own = f"{CRDS}/composabilityrequests.cro.hpsys.ibm.ie.com"
    wanted = plane.api.get(own)["spec"]
    older = [wanted["versions"][0] | {"additionalPrinterColumns": []}]
    plane.api.patch(f"{own}?fieldManager=kerf", {"spec": {"versions": older}})
    force = ["--force-conflicts"] if "--force-conflicts" in plane.helm("upgrade", "-h") else []
    plane.upgrade(CHART, "--take-ownership", *force)
    assert plane.run_init_container().count("updated the CRD") == 1
    assert plane.api.get(own)["spec"] == wanted

    plane.upgrade(CHART, "--set=lending.enabled=false,fabric.generation=2")
    assert "to change its scope, delete it first" in plane.run_init_container()
    plane.helm("rollback", "kerf", "1")
    plane.run_init_container()
    plane.helm("uninstall", "kerf")
    plane.check_unharmed()
    assert plane.api.get(own)["spec"] == wanted and not plane.api.items(POLICIES)


@pytest.mark.parametrize("side", ["--server-side=false", "--server-side"])
def test_a_render_is_applied_pruned_and_deleted_with_no_harm(plane, side):
    apply = "apply", side, "--prune", "--applyset=configmap/applied"
    plane.give_to_upstream(METRIC, "create")
    text = plane.render()
    plane.kubectl(*apply, text=text)
    plane.check_unharmed()
    assert not plane.api.items(
        "/api/v1/namespaces/kerf/pods?fieldSelector=spec.restartPolicy=Never"
    )
    plane.run_init_container()
    plane.guard_object(PROFILE)
    plane.guard_crd(PROFILE)

    text = plane.render("--set=lending.enabled=false")
    plane.kubectl(*apply, text=text)
    plane.check_unharmed()
    plane.kubectl("delete", text=text)
    plane.api.delete("/api/v1/namespaces/kerf/configmaps/applied")
    plane.check_unharmed()


def test_a_release_that_listed_its_crds_loses_none(plane, tmp_path):
    plane.give_to_upstream(METRIC, "create")
    released = released_chart(ROWS[0][1], tmp_path)
    plane.upgrade(released)
    plane.guard_object(DEVICE)
    # Times in Kubernetes are whole seconds, and nobody replaces a CRD within that of its install.
    time.sleep(1)
    plane.give_to_upstream(PROFILE, "replace")
    # No revision lists this one, so the upgrade must not name it.
    plane.give_to_upstream(("nos.nebuly.com", "ElasticQuota"), "create")

    keep = f"kubectl annotate crd {crd_name(PROFILE)} helm.sh/resource-policy=keep"
    with pytest.raises(AssertionError, match=keep):
        plane.upgrade(CHART)
    plane.check_unharmed()
    plane.script("exec", *keep.split())
    plane.guard_crd(PROFILE)
    plane.upgrade(CHART)
    plane.run_init_container()
    plane.check_unharmed()

    # The upstream's next version drops the annotation again.
    plane.kubectl("replace", text=json.dumps(upstreams_crd(PROFILE)))
    plane.guard_crd(PROFILE)
    plane.wait_for_policies()
    force = ["--force-conflicts"] if "--force-conflicts" in plane.helm("rollback", "-h") else []
    # Helm 3 rolls back no object that the current revision lacks.
    with pytest.raises(AssertionError, match="no longer kerf's|no CustomResourceDefinition with"):
        plane.helm("rollback", "kerf", "1", *force)
    plane.check_unharmed()
    # The failed rollback is now the last revision, and it lists the CRD.
    with suppress(AssertionError):
        plane.helm("rollback", "kerf", "2", *force)
    plane.check_unharmed()
    plane.script("exec", *keep.split())
    plane.guard_crd(PROFILE)

    # Back on the released chart, which lists the Device's CRD again.
    plane.upgrade(released, *force)
    plane.give_to_upstream(DEVICE, "replace")
    with suppress(AssertionError):
        plane.helm("rollback", "kerf", "2", *force)
    plane.check_unharmed()
    plane.script("exec", *keep.replace(crd_name(PROFILE), crd_name(DEVICE)).split())
    plane.guard_crd(DEVICE)
    plane.upgrade(CHART)
    plane.helm("uninstall", "kerf")
    plane.check_unharmed()
    assert not plane.api.items(POLICIES)
