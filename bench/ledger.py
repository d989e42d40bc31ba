#!/usr/bin/python3
"""Control's memory with 5,000 nodes of 8 cards and 50,000 pods, fed by a stand-in API server.

Every node lends: it has a NodeMetric that lists its pods, and a NodeResourceTopology.
"""

import sys
import uuid

from lending_nodes import LendingCluster
from stand_in import Control, Object, card_id, node_name

NODES, PODS, TARGET_MIB = 5000, 50000, 96


def pod(p: int) -> Object:
    """Every pod holds a share, and carries 4 KB that kerf has no use for."""
    n, mib = p % NODES, 1024 * (1 + p * 7 % 31)
    limits = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": str(mib), "nvidia.com/gpucores": "10"}
    booking = f"{card_id(n, p // NODES % 8)},NVIDIA,{mib},10:;"
    resources = {"limits": limits, "requests": {"cpu": str(1 + p % 6), "memory": "16Gi"}}
    env = [{"name": f"V{i}", "value": "x" * 180} for i in range(20)]
    return {
        "metadata": {
            "name": f"inference-server-{p // 10}-7d4b9c6f58-{p:05}",
            "namespace": f"team-{p % 200}",
            "uid": str(uuid.UUID(int=p)),
            "labels": {"app": f"inference-server-{p // 10}", "pod-template-hash": "7d4b9c6f58"},
            "annotations": {"hami.io/vgpu-devices-allocated": booking},
        },
        "spec": {
            "nodeName": node_name(n),
            "containers": [{"name": "server", "resources": resources, "env": env}],
        },
    }


def place_some(control: Control) -> None:
    """Control chooses among all the nodes, so that what it caches for that counts too."""
    for p in range(PODS, PODS + 200):
        waiting = pod(p)
        del waiting["spec"]["nodeName"]
        if len(control.filter(waiting)["NodeNames"]) != 1:
            sys.exit("ledger.py: a pod was not placed")


def main() -> None:
    cluster = LendingCluster(NODES, (PODS, pod))
    with cluster.control() as control:
        cluster.wait_for_offers()
        cluster.report_again()
        cluster.wait_for_offers()
        place_some(control)
        held, lending = control.metric("kerf_ledger_pods"), control.metric("kerf_lending_nodes")
        peak, seconds = control.peak_mebibytes(), control.seconds_to_start
    if held < PODS or lending < NODES:
        sys.exit(f"ledger.py: control holds only {held} pods, and {lending} nodes lend")
    print(
        f"control with {NODES} nodes of 8 cards, their NodeMetrics and NUMA zones, and {PODS} pods,"
        f" read in {seconds:.0f} s, after two rounds of reports and offers,"
        f" 200 placements and a scrape: peak {peak:.1f} MiB resident"
        f" (target: under {TARGET_MIB} MiB, {'met' if peak < TARGET_MIB else 'MISSED'})"
    )


if __name__ == "__main__":
    main()
