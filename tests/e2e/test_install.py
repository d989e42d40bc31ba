"""kerf as users get it, and what the chart's upgrade and removal leave alone."""

import os
import shutil
import subprocess

import pytest

from e2e.api import wait_for
from e2e.cluster import ROOT
from e2e.intel import collection, remove_resources, resource
from e2e.pods import container, has_condition, pod, statuses_of

VERSION = (ROOT / "VERSION").read_text().strip()
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
PROFILES = "/apis/config.koordinator.sh/v1alpha1/clustercolocationprofiles"
LOOPS = "exec gpu-probe --alloc 3000 --alloc 2000 --loop"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def from_the_package(folder):
    """The .deb's files, the image and the chart of `make dist`."""
    run(ROOT / "scripts/dist", folder, cwd=folder)
    run("dpkg", "-x", *folder.glob("*.deb"), "root", cwd=folder)
    chart = folder / f"root/usr/share/kerf/kerf-{VERSION}.tgz"
    return folder / "root/usr/bin/kerf", folder / f"kerf-{VERSION}-image.tar", chart


def from_a_clone(folder):
    """What is committed, built with nothing from this checkout."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    run("git", "clone", ROOT.as_uri(), "clone", cwd=folder)
    run("make", "image", "install", f"PREFIX={folder}/prefix", cwd=folder / "clone")
    image = shutil.move(folder / "clone/build/kerf-image.tar", folder)
    shutil.rmtree(folder / "clone/build")
    return folder / "prefix/bin/kerf", image, folder / "clone/deploy/chart"


def beats(ns, one):
    return ns.cluster.log(ns.latest(one), "main").count("loop ")


@pytest.mark.lacks_rights
@pytest.mark.chart(logLevel="info")
class TestInstall:
    @pytest.mark.parametrize("source", [from_the_package, from_a_clone])
    def test_it_shares_a_card_when_installed(self, cluster, ns, tmp_path, source):
        program, image, chart = source(tmp_path)
        card = cluster.card("node1", "T4")["id"]
        cluster.uninstall()
        cluster.script("load", image)
        try:
            # Only the two values that a cluster with no registry and no real driver needs.
            values = (
                "kubeScheduler.image=kerf.local/kube-scheduler:dev,driverRoot=/run/nvidia/driver"
            )
            cluster.helm("install", "kerf", chart, "--set", values, "--wait")
            manifests = [
                pod(name, container(gpu=1, gpumem=4000, then=LOOPS), card=card) for name in "ab"
            ]
            wait_for(lambda: ns.admits(manifests[0]), "the webhook")
            for one in ns.run(*manifests):
                log = ns.wait_log(one, "main", "2000 MiB: CUDA_ERROR_OUT_OF_MEMORY")
                assert "3000 MiB: ok" in log
            plugin = "env", f"PATH={program.parent}:{os.environ['PATH']}", "kubectl", "kerf"
            shown = cluster.script("exec", *plugin, "status", "node1")
            assert f"{ns.name}/a (main)" in shown and f"{ns.name}/b (main)" in shown
            cluster.script("exec", *plugin, "doctor")
        finally:
            cluster.uninstall()

    def test_removal_and_a_new_install_leave_pods_and_custom_resources_alone(
        self, cluster, ns, create_object
    ):
        """The second install finds one CRD of its own, and one that another chart has taken."""
        card = cluster.card("node1", "T4")["id"]
        [looper] = ns.run(pod("looper", container(gpu=1, gpumem=15000, then=LOOPS), card=card))
        spec = {"selector": {"matchLabels": {"never": "set"}}, "qosClass": "BE"}
        profile = {"apiVersion": "config.koordinator.sh/v1alpha1", "spec": spec}
        profile |= {"kind": "ClusterColocationProfile", "metadata": {"name": "mine"}}
        stored = create_object(PROFILES, profile)
        plugin = cluster.api.create(collection("gpu"), resource("gpu", "mine", "nowhere"))
        crd = f"{CRDS}/clustercolocationprofiles.config.koordinator.sh"

        def give_crd_to(release):
            note = {"annotations": {"meta.helm.sh/release-name": release}}
            return cluster.api.patch(crd, {"metadata": note})

        def check_left_alone():
            before = beats(ns, looper)
            wait_for(lambda: beats(ns, looper) > before, "the pod to go on")
            assert "CUDA_ERROR" not in cluster.log(looper, "main")
            assert [status["restartCount"] for status in statuses_of(ns.latest(looper))] == [0]
            assert cluster.api.get(f"{PROFILES}/mine") == stored
            now = cluster.api.get(f"{collection('gpu')}/mine")
            assert (now["metadata"]["uid"], now["spec"]) == (
                plugin["metadata"]["uid"],
                plugin["spec"],
            )

        cluster.configure(logLevel="debug")
        check_left_alone()
        cluster.uninstall()
        check_left_alone()
        kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations"
        kinds += ",validatingadmissionpolicies,validatingadmissionpolicybindings"
        assert cluster.script("exec", "kubectl", "get", kinds, "--output=name") == ""
        plain = ns.create(pod("plain", container()))
        ns.wait([plain], lambda one: has_condition(one, "Ready"), "it to run")
        assert ns.admits(pod("gpu", container(gpu=1)))

        foreign = give_crd_to("koordinator")
        try:
            cluster.configure()
            assert cluster.api.get(crd) == foreign
        finally:
            give_crd_to("kerf")
        check_left_alone()
        ns.wait_refused(ns.create(pod("rival", container(gpu=1, gpumem=1000), card=card)))
        remove_resources(cluster)
