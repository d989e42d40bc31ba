"""A cluster that starts with a release of kerf, and is then upgraded to today's."""

import json
import os
import subprocess
from contextlib import contextmanager

import yaml

from e2e import intel, lending
from e2e.api import wait_for
from e2e.cluster import ROOT, Cluster, merge
from e2e.fabric import serving
from e2e.slices import LABEL, CutNode
from e2e.soak.workload import FABRIC

# node1 shares, lends and takes the fabric's cards; node2 has MIG; node3 has MPS and Intel's cards.
CARDS = ["t4,a10,a100-80gb", "a100-40gb", "a10"]
VALUES = {
    "control": {"replicas": 1},
    "fabric": FABRIC,
    # Cluster counts the pods in kerf's namespace.
    "intel": {"namespace": "default"},
    "lending": {"idleSeconds": 2},
    "settings": {"nvidia": {"overwriteEnv": True}},
}


def known_part(values, defaults):
    """Those of the values that a chart with these defaults has."""
    if not isinstance(defaults, dict):
        return values
    return {key: known_part(values[key], defaults[key]) for key in values if key in defaults}


class UpgradedCluster(Cluster):
    takes_upstream_crds = False  # The release's own CRDs are among what must be upgraded.

    def __init__(self, release):
        super().__init__(CARDS, ROOT / "build/asan/kerf", VALUES)
        self.release, self.is_upgraded = release, False
        # Today's kerf may sell less of a card than old pods hold. They may keep this much.
        self.sold = {}

    @property
    def capacity(self):
        return self.offered | self.sold

    @capacity.setter
    def capacity(self, offered):
        self.offered = offered

    def configure(self):
        """The cluster starts with no kerf."""

    def serves_all_cards(self, node):
        if LABEL not in self.api.get(f"/api/v1/nodes/{node}")["metadata"]["labels"]:
            return super().serves_all_cards(node)
        layouts = CutNode(self, node).layouts().values()
        return layouts and all(card.get("health") for card in layouts)

    def load_image(self, root, kind, *options):
        archive = self.dir / f"{kind}.tar"
        subprocess.run([root / "scripts/image", kind, archive, *options], check=True)
        self.script("load", archive)

    def values_file(self, values):
        self.values, file = values, self.dir / "values.json"
        file.write_text(json.dumps(values))
        return f"--values={file}"

    def own_values(self):
        return merge(yaml.safe_load((ROOT / "scripts/cluster-values.yaml").read_text()), VALUES)

    def install_release(self):
        own = self.own_values()
        image = f"--name={own['image']['repository']}:released"
        self.load_image(self.release.root, "kerf", image)
        for kind in "kube-scheduler", "gpu-probe":
            self.load_image(ROOT, kind)
        defaults = yaml.safe_load((self.release.chart / "values.yaml").read_text())
        values = merge(known_part(own, defaults), VALUES | {"image": {"tag": "released"}})
        self.helm("install", "kerf", self.release.chart, self.values_file(values))
        self.settle()

    def upgrade_reusing_values(self):
        """Helm then takes the release's defaults too, so each newer value is unset."""
        image = self.own_values()["image"]
        name = "--name={repository}:{tag}".format(**image)
        self.load_image(ROOT, "kerf", name, f"--binary={self.binary}")
        self.is_upgraded = True
        options = "--reuse-values", f"--set=image.tag={image['tag']}"
        self.helm("upgrade", "kerf", ROOT / "deploy/chart", *options)
        self.settle()

    def upgrade_to_new_defaults(self):
        """This restarts kerf again only if a newer value changes its pods."""
        values = self.values_file(self.own_values())
        self.helm("upgrade", "kerf", ROOT / "deploy/chart", "--no-hooks", values)
        self.settle()

    def run_kerf(self, program, *args):
        env = os.environ | {"KUBECONFIG": str(self.dir / "kubeconfig")}
        with self.api.network():
            return subprocess.run([program, *args], env=env, capture_output=True, text=True)


@contextmanager
def cluster_with(release, folder):
    """Gives the cluster, with all the release's features at work, and its fabric."""
    with (
        UpgradedCluster(release) as cluster,
        cluster.explained(),
        serving(cluster, folder, "a30:2,h100-80gb", address=("192.0.2.1", 5060)) as fabric,
        intel.simulated_devices(cluster, "node3") as (tree, mount),
    ):
        api, plug = cluster.api, fabric.plug

        def plug_with_device_node(card):
            """The release leaves it to the host to make the node."""
            plug(card)
            if not cluster.is_upgraded:
                cluster.on_node(card.node, ROOT / "sim/driver-root", "nodes")

        fabric.plug = plug_with_device_node
        files = {file.name: file.read_text() for file in fabric.secret_dir.iterdir()}
        api.create("/api/v1/namespaces", {"metadata": {"name": "kerf"}})
        secret = {"metadata": {"name": FABRIC["secret"]}, "stringData": files}
        api.create("/api/v1/namespaces/kerf/secrets", secret)
        lending.configure(api, "node1", metricReportIntervalSeconds=5)
        # The release cannot get past nvidia-persistenced.
        cluster.on_node("node2", ROOT / "sim/driver-root", "let-go")
        CutNode(cluster, "node2").label("mig")
        CutNode(cluster, "node3").label("mps")
        tree.gpu(0)
        mount()
        cluster.install_release()
        plugin = intel.resource("gpu", "shared", "node3", sharedDevNum=4, resourceManager=True)
        wait_for(lambda: api.accepts("POST", intel.collection("gpu"), plugin), "the webhook")
        yield cluster, fabric
