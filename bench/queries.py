#!/usr/bin/python3
"""What answering a namespace's Queries costs control, with 5,000 nodes and 50,000 pods."""

import json
import queue
import statistics
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from ledger import NODES, PODS, pod
from stand_in import Control, Handler, Object, StandIn, node

ROUNDS = 10
added: queue.Queue[Object] = queue.Queue()
answers: queue.Queue[Object] = queue.Queue()


def query(name: str) -> Object:
    """Its name starts with its command."""
    metadata = {"name": name, "namespace": "team-0", "uid": name, "resourceVersion": "2"}
    return {"metadata": metadata, "spec": {"command": name.partition("-")[0], "pod": "urgent"}}


def urgent_pod() -> Object:
    """It wants all eight cards of a node, so that each node is searched for victims."""
    made = pod(PODS)
    del made["spec"]["nodeName"]
    made["spec"] |= {"priority": 1000, "schedulerName": "kerf-scheduler"}
    made["spec"]["containers"][0]["resources"]["limits"] = {"nvidia.com/gpu": "8"}
    return made


class QueryHandler(Handler):
    def reply(self, body: Object) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() + b"\n")

    def do_GET(self) -> None:
        if "/queries?" in self.path and "watch=" in self.path:
            self.reply({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}})
            with suppress(OSError):
                while True:
                    event = {"type": "ADDED", "object": added.get()}
                    self.wfile.write(json.dumps(event).encode() + b"\n")
        elif "/queries/" in self.path:
            self.reply(query(self.path.rpartition("/")[2]))
        elif self.path.endswith("/pods/urgent"):
            self.reply(urgent_pod())
        else:
            super().do_GET()

    def do_PATCH(self) -> None:
        if "/queries/" in self.path:
            answers.put(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["status"])
            self.reply({})
        else:
            self.do_POST()


def unshared_mebibytes(control: Control) -> float:
    """The pages that the worker does not share with control, or 0 if there is no worker."""
    with suppress(OSError, IndexError, StopIteration):
        worker = Path(f"/proc/{control.pid}/task/{control.pid}/children").read_text().split()[0]
        lines = Path(f"/proc/{worker}/smaps_rollup").read_text().splitlines()
        return int(next(line for line in lines if "Private_Dirty" in line).split()[1]) / 1024
    return 0


def longest_pause(control: Control, stop: threading.Event, pauses: list[float]) -> None:
    while not stop.wait(0.002):
        start = time.monotonic()
        control.extender.request("GET", "/")
        control.extender.getresponse().read()
        pauses.append(time.monotonic() - start)


def measure(control: Control, command: str) -> None:
    seconds, pauses, memory = [], list[float](), 0.0
    stop = threading.Event()
    prober = threading.Thread(target=longest_pause, args=(control, stop, pauses))
    prober.start()
    for n in range(ROUNDS):
        start = time.monotonic()
        added.put(query(f"{command}-{n}"))
        while answers.empty():
            memory = max(memory, unshared_mebibytes(control))
            time.sleep(0.005)
        seconds.append(time.monotonic() - start)
        if "report" not in (answer := answers.get()):
            stop.set()
            sys.exit(f"queries.py: {answer}")
        time.sleep(seconds[-1] + 0.1)  # control's rest
    stop.set()
    prober.join()
    print(
        f"{command} for one namespace, with {NODES} nodes and {PODS} pods: median"
        f" {1000 * statistics.median(seconds):.0f} ms; the worker's own memory {memory:.0f} MiB;"
        f" control's slowest reply meanwhile {1000 * max(pauses):.0f} ms"
    )


def main() -> None:
    server = StandIn((NODES, node), (PODS, pod))
    server.RequestHandlerClass = QueryHandler
    with server.control() as control:
        time.sleep(20)  # until the first round of usage's totals is over, which is no Query's cost
        for command in "status", "why", "usage":
            measure(control, command)


if __name__ == "__main__":
    main()
