"""A stand-in for the API server and kube-scheduler, for more objects than two cores could serve."""

import json
import os
import queue
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from e2e.api import wait_for  # noqa: E402
from e2e.standalone import mebibytes, metric, running  # noqa: E402

KERF = Path(os.environ.get("KERF", ROOT / "build/kerf"))
METRICS, EXTENDER = "127.0.0.1:19395", "127.0.0.1:19396"
CARDS, CARD_MIB = 8, 81920
Object = dict[str, Any]
Collection = tuple[int, Callable[[int], Object]]  # how many objects, and how to make each


def card_id(node: int, card: int) -> str:
    return f"GPU-{uuid.UUID(int=CARDS * node + card)}"


def node_name(node: int) -> str:
    return f"ip-10-0-{node // 250}-{node % 250}.eu-west-1.compute.internal"


def node(n: int, slots: int = 10) -> Object:
    card = {"count": slots, "devmem": CARD_MIB, "devcore": 100, "type": "NVIDIA A100-SXM4-80GB"}
    cards = [card | {"id": card_id(n, c), "index": c, "health": True} for c in range(CARDS)]
    annotations = {"hami.io/node-nvidia-register": json.dumps(cards), "kerf.io/agent": "bench"}
    room = {"cpu": "96", "memory": "1Ti", "nvidia.com/gpu": str(CARDS * slots)}
    return {
        "metadata": {"name": node_name(n), "annotations": annotations},
        "status": {"allocatable": room, "images": [{"names": ["x" * 100]}] * 30},
    }


class Control:
    """A running `kerf control`, called as kube-scheduler would."""

    def __init__(self, pid: int, n_nodes: int, seconds_to_start: float) -> None:
        self.pid, self.seconds_to_start = pid, seconds_to_start
        self.names = json.dumps([node_name(n) for n in range(n_nodes)])
        self.extender = HTTPConnection(EXTENDER)
        self.last_call_seconds = 0.0

    def filter(self, pod: Object) -> Object:
        body = f'{{"Pod":{json.dumps(pod)},"NodeNames":{self.names}}}'.encode()
        start = time.monotonic()
        self.extender.request("POST", "/filter", body)
        reply = self.extender.getresponse().read()
        self.last_call_seconds = time.monotonic() - start
        answer: Object = json.loads(reply)
        if answer.get("Error"):
            sys.exit(f"filter failed: {answer['Error']}")
        return answer

    def metric(self, name: str) -> float:
        return float(metric(nullcontext(), METRICS, name) or 0)

    def peak_mebibytes(self) -> float:
        return float(mebibytes(self.pid, "VmHWM"))


class StandIn(ThreadingHTTPServer):
    """Lists nodes and pods in pages. Other collections are empty, and every write succeeds."""

    def __init__(self, nodes: Collection, pods: Collection) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.n_nodes = nodes[0]
        self.collections = {"/api/v1/nodes": nodes, "/api/v1/pods": pods}
        self.changes: dict[str, queue.Queue[Object]] = {"/api/v1/pods": queue.Queue()}
        self.events: Counter[str] = Counter()  # by reason

    def show(self, change: str, thing: Object, collection: str = "/api/v1/pods") -> None:
        """Has the collection's watch show that this object was ADDED, MODIFIED or DELETED."""
        self.changes[collection].put({"type": change, "object": thing})

    @contextmanager
    def control(self) -> Iterator[Control]:
        """Runs control against this server, from when it has read all the objects."""
        threading.Thread(target=self.serve_forever, daemon=True).start()
        with self, tempfile.TemporaryDirectory() as folder:
            kubeconfig, log = Path(folder, "kubeconfig"), Path(folder, "log")
            kubeconfig.write_text(
                "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n"
                f"clusters: [{{name: c, cluster: {{server: 'http://127.0.0.1:{self.server_port}'}}}}]"
            )
            command = [KERF, "control", f"--kubeconfig={kubeconfig}"]
            command += [f"--listen={METRICS}", f"--extender-listen={EXTENDER}", "--webhook-listen="]
            start = time.monotonic()
            with running(nullcontext(), log, *command) as process:
                wait_for(lambda: "ledger is whole" in log.read_text(), "the ledger", timeout=300)
                yield Control(process.pid, self.n_nodes, time.monotonic() - start)
            self.shutdown()


class Handler(BaseHTTPRequestHandler):
    server: StandIn

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = parse_qs(url.query)
        self.send_response(200)
        self.end_headers()
        wants_live_pods = "status.phase!=" in query.get("fieldSelector", [""])[0]
        changes = self.server.changes.get(url.path)
        if "watch" in query:
            with suppress(OSError):
                while changes and (wants_live_pods or url.path != "/api/v1/pods"):
                    self.wfile.write(json.dumps(changes.get()).encode() + b"\n")
                self.rfile.read()
            return
        total, make = self.server.collections.get(url.path, (0, node))
        if url.path == "/api/v1/pods" and not wants_live_pods:
            total = 0
        start = int(query.get("continue", ["0"])[0])
        end = min(total, start + int(query["limit"][0]))
        metadata = {"resourceVersion": "1", "continue": str(end) if end < total else ""}
        page = {"metadata": metadata, "items": [make(i) for i in range(start, end)]}
        self.wfile.write(json.dumps(page).encode())

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/events"):
            self.server.events[body["reason"]] += 1
        self.send_response(200)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(b"{}")

    def do_PATCH(self) -> None:
        self.do_POST()

    def log_message(self, format: str, *args: Any) -> None:
        pass
