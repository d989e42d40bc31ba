"""Cost must not grow with the cluster, with time, or with what kerf does not read."""

import json
import re
import time
from urllib.parse import unquote

from e2e.api import wait_for
from e2e.cluster import ROOT
from e2e.pods import container, pod
from e2e.standalone import mebibytes, metric, running

PODS = 60


def test_agents_watch_only_their_own_node_and_never_poll(cluster, ns):
    ns.run(pod("p", container(gpu=1, gpumem=1000)))
    quiet_from = (cluster.dir / "audit.log").stat().st_size
    time.sleep(11)

    def reads(start):
        calls = (c for c in cluster.audit(start) if c["user"]["username"].endswith(":kerf-agent"))
        return [c for c in calls if c["verb"] in ("get", "list", "watch")]

    assert [call for call in reads(quiet_from) if call["verb"] != "watch"] == []
    uris = [unquote(call["requestURI"]) for call in reads(0) if "objectRef" in call]
    own = r"spec\.nodeName=node|metadata\.name=node|/resourceclaims/[^/?]+$"  # one to prepare
    assert uris and [uri for uri in uris if not re.search(own, uri)] == []


def test_controls_memory_levels_off_whatever_the_pods_carry(cluster, ns, make_node):
    """On the release build, since a sanitizer holds on to freed memory."""
    cards = [{"id": f"GPU-{i}", "count": 99, "devmem": 99999, "health": True} for i in range(8)]
    make_node("far", json.dumps(cards))
    heavy = container(gpu=1, gpumem=10, gpucores=0)
    heavy["env"] = [{"name": f"V{i}", "value": "x" * 10_000} for i in range(10)]
    command = [ROOT / "build/kerf", "control", f"--kubeconfig={cluster.dir}/kubeconfig"]
    command += ["--namespace=kerf", "--listen=127.0.0.1:19395", "--webhook-listen="]

    def wait_for_ledger():
        def pods():
            return metric(cluster.api.network(), "127.0.0.1:19395", "kerf_ledger_pods")

        wait_for(lambda: pods() == len(cluster.watch.select()), "the ledger to catch up")

    with running(cluster.api.network(), cluster.dir / "standalone.log", *command) as control:
        wait_for_ledger()
        empty, peaks = mebibytes(control.pid), []
        for turn in range(3):
            for i in range(PODS):
                ns.bind(pod(f"p{turn}-{i}", heavy), "far", f"GPU-{i % 8},NVIDIA,10,0:;")
            wait_for_ledger()
            peaks.append(mebibytes(control.pid))
            cluster.api.delete(f"{ns.path}/pods?gracePeriodSeconds=0")
    assert control.returncode == 0
    # The pods of one turn carry 6 MiB of environment.
    assert peaks[0] - empty < 1.5
    assert peaks[2] - peaks[0] < 0.5
