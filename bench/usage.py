#!/usr/bin/python3
"""`kerf usage` for a year of 500 namespaces, and control's memory with 5,000 nodes' reports."""

import json
import os
import statistics
import subprocess
import sys
import time
from urllib.parse import urlsplit

import ledger
from stand_in import KERF, Handler, Object, StandIn, node, node_name

# isort: split
from e2e.api import wait_for
from e2e.cluster import Cluster

NAMESPACES, DAYS, TARGET_SECONDS, DAY_MS = 500, 365, 2, 86_400_000
CARD_SUMS = "864000000 35389440000 864000000 312345678 212345678"
SUMS = f"{CARD_SUMS} 35389440000 12345678901 21234567890 25481481468"


def stored_day(day: int) -> Object:
    """Each namespace has a row without labels and two with, of ten cards each."""
    rows = "".join(
        f"namespace-{n} share teams/team-{n // 10} {labels} {SUMS}\n"
        for n in range(NAMESPACES)
        for labels in ("-", "app=training", "app=serving")
    )
    labels = {"kerf.io/usage-day": str(day)}
    return {
        "metadata": {"name": f"kerf-usage-{day % 400:03}", "labels": labels},
        "data": {"until": str((day + 1) * DAY_MS), "rows": rows},
    }


def time_a_year() -> None:
    today = int(time.time() * 1000) // DAY_MS
    with Cluster(["t4"], KERF, {"control": {"replicas": 1}}) as cluster:
        size = 0
        for day in range(today - DAYS, today):
            made = cluster.api.create("/api/v1/namespaces/kerf/configmaps", stored_day(day))
            size += len(made["data"]["rows"])
        command = [str(KERF), "usage", f"--kubeconfig={cluster.dir}/kubeconfig", "-ojson"]
        seconds, spent = [], -sum(os.times()[2:4])
        for _ in range(5):
            start = time.monotonic()
            with cluster.api.network():
                report = json.loads(subprocess.check_output([*command, f"--days={DAYS + 1}"]))
            seconds.append(time.monotonic() - start)
            if [row["cardHours"] for row in report["rows"]] != [DAYS * 720] * NAMESPACES:
                sys.exit("usage.py: the report is wrong")
        spent += sum(os.times()[2:4])
    median = statistics.median(seconds)
    print(
        f"kerf usage for {DAYS} days of {NAMESPACES} namespaces ({size / 2**20:.0f} MiB),"
        f" from a real API server: median {median:.2f} s, worst {max(seconds):.2f} s,"
        f" {spent / len(seconds):.2f} s of it kerf's own processor time"
        f" (target: under {TARGET_SECONDS} s, {'met' if median < TARGET_SECONDS else 'MISSED'})"
    )


def report(n: int) -> Object:
    """Each of the node's pods has been idle for an hour."""
    now = int(time.time() * 1000)
    share = [1, 8000, 10, 900, 900, 900, 0, 0, 0, 3600000, 0, 0, 0, now, now - 3600000, 1]
    pods, rows = [], ""
    for p in range(n, ledger.PODS, ledger.NODES):
        metadata = ledger.pod(p)["metadata"]
        labels = f"app={metadata['labels']['app']}"
        rows += f"{metadata['namespace']} share - {labels} {SUMS}\n"
        facts = {"labels": labels, "kind": "share", "shares": {"server": share}}
        pods.append({key: metadata[key] for key in ("uid", "namespace", "name")} | facts)
    text = json.dumps({"at": now, "days": [rows, rows], "pods": pods})
    name = f"kerf-usage-{node_name(n)}"
    return {"metadata": {"name": name, "annotations": {"kerf.io/usage": text}}}


class WithReports(Handler):
    """The agents' reports are the one collection that control asks for by a label."""

    def do_GET(self) -> None:
        query = urlsplit(self.path).query
        if "labelSelector=kerf" in query:
            self.path = f"/reports?{query}"
        super().do_GET()


def weigh_control() -> None:
    server = StandIn((ledger.NODES, node), (ledger.PODS, ledger.pod))
    server.RequestHandlerClass = WithReports
    server.collections["/reports"] = ledger.NODES, report
    with server.control() as control:
        ledger.place_some(control)
        before = control.peak_mebibytes()
        wait_for(lambda: control.metric("kerf_usage_writes_total") == 3, "totals", 300, period=5)
        peak = control.peak_mebibytes()
    print(
        f"control with {ledger.NODES} nodes and {ledger.PODS} pods, all idle: peak {before:.1f} MiB"
        f" resident, and {peak:.1f} MiB once it has read the reports and stored three days"
        f" (target: under {ledger.TARGET_MIB} MiB, "
        f"{'met' if peak < ledger.TARGET_MIB else 'MISSED'})"
    )


if __name__ == "__main__":
    if os.geteuid() != 0:
        sys.exit("usage.py: root is needed to run a cluster; run this again with sudo")
    weigh_control()
    time_a_year()
