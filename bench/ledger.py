#!/usr/bin/python3
"""Control's memory with 5,000 nodes of 8 cards and 50,000 pods, fed by a stand-in API server."""

import json
import sys
import tempfile
import threading
import time
import urllib.request
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from e2e.api import wait_for  # noqa: E402
from e2e.standalone import mebibytes, metric, running  # noqa: E402

NODES, PODS, TARGET_MIB = 5000, 50000, 96
METRICS, EXTENDER = "127.0.0.1:19395", "127.0.0.1:19396"
Object = dict[str, Any]


def card_id(node: int, card: int) -> str:
    return f"GPU-{uuid.UUID(int=8 * node + card)}"


def node_name(node: int) -> str:
    return f"ip-10-0-{node // 250}-{node % 250}.eu-west-1.compute.internal"


def node(n: int) -> Object:
    card = {"count": 10, "devmem": 81920, "devcore": 100, "type": "NVIDIA A100-SXM4-80GB"}
    cards = [card | {"id": card_id(n, c), "index": c, "health": True} for c in range(8)]
    annotations = {"hami.io/node-nvidia-register": json.dumps(cards), "kerf.io/agent": "bench"}
    room = {"cpu": "96", "memory": "1Ti", "nvidia.com/gpu": "80"}
    return {
        "metadata": {"name": node_name(n), "annotations": annotations},
        "status": {"allocatable": room, "images": [{"names": ["x" * 100]}] * 30},
    }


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


COLLECTIONS: dict[str, tuple[int, Callable[[int], Object]]] = {
    "/api/v1/nodes": (NODES, node),
    "/api/v1/pods": (PODS, pod),
}


class Handler(BaseHTTPRequestHandler):
    """Lists in pages. Other collections are empty, and watches stay silent."""

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = parse_qs(url.query)
        self.send_response(200)
        self.end_headers()
        if "watch" in query:
            self.rfile.read()
            return
        total, make = COLLECTIONS.get(url.path, (0, node))
        start = int(query.get("continue", ["0"])[0])
        end = min(total, start + int(query["limit"][0]))
        metadata = {"resourceVersion": "1", "continue": str(end) if end < total else ""}
        page = {"metadata": metadata, "items": [make(i) for i in range(start, end)]}
        self.wfile.write(json.dumps(page).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def place(count: int) -> None:
    """Has control choose among all the nodes, so that what it caches for that counts too."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    names = [node_name(n) for n in range(NODES)]
    for p in range(PODS, PODS + count):
        waiting = pod(p)
        del waiting["spec"]["nodeName"]
        body = json.dumps({"Pod": waiting, "NodeNames": names}).encode()
        with direct.open(f"http://{EXTENDER}/filter", body) as response:
            if len(json.load(response)["NodeNames"]) != 1:
                sys.exit("ledger.py: a pod was not placed")


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        kubeconfig = Path(folder, "kubeconfig")
        kubeconfig.write_text(
            "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n"
            f"clusters: [{{name: c, cluster: {{server: 'http://127.0.0.1:{server.server_port}'}}}}]"
        )
        command = [ROOT / "build/kerf", "control", f"--kubeconfig={kubeconfig}"]
        command += [f"--listen={METRICS}", f"--extender-listen={EXTENDER}", "--webhook-listen="]
        start, log = time.monotonic(), Path(folder, "log")
        with running(nullcontext(), log, *command) as control:
            wait_for(lambda: "the ledger is whole" in log.read_text(), "the ledger", timeout=300)
            seconds = time.monotonic() - start
            place(200)
            held = metric(nullcontext(), METRICS, "kerf_ledger_pods")
            peak = mebibytes(control.pid, "VmHWM")
    if held < PODS:
        sys.exit(f"ledger.py: control holds only {held} pods")
    print(
        f"control with {NODES} nodes of 8 cards and {PODS} pods, read in {seconds:.0f} s, after"
        f" 200 placements and a scrape: peak {peak:.1f} MiB resident"
        f" (target: under {TARGET_MIB} MiB, {'met' if peak < TARGET_MIB else 'MISSED'})"
    )


if __name__ == "__main__":
    main()
