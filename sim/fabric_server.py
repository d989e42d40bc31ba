"""What the simulated servers of FTI and NEC share: strict reading, faults on demand, and HTTP."""

import argparse
import json
import random
import ssl
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from fabric import MODELS, Card, Fabric

Json = dict[str, Any]
Answer = tuple[int, Json]


class Failure(Exception):
    """An error that a correct client may meet: an HTTP status, the API's code, and a message."""


class Violation(Failure):
    """A request that the operator's client would never send. The server also keeps a list."""


@dataclass
class Call:
    method: str
    target: str
    headers: dict[str, str]
    text: str

    @property
    def path(self) -> str:
        return unquote(urlsplit(self.target).path)

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def is_change(self) -> bool:
        return self.method != "GET" and not self.path.endswith("/token")

    def body(self) -> Any:
        expect(self.headers.get("content-type"), "application/json", "Content-Type")
        return json.loads(self.text)


@dataclass
class Faults:
    """Each list is used up from the front, one item for each change."""

    statuses: list[int] = field(default_factory=list)  # refused, with no effect
    late: list[int] = field(default_factory=list)  # answered so, and carried out all the same
    attaches: list[str] = field(default_factory=list)  # the failed state in which each ends
    detaches: list[str] = field(default_factory=list)


def expect(got: Any, wanted: Any, what: str) -> None:
    """Equal, and of the same types: Go would not take 1.0 or true for 1."""
    if json.dumps(got, sort_keys=True) != json.dumps(wanted, sort_keys=True):
        raise Violation(400, "E000400", f"{what}: got {got!r}, want {wanted!r}")


def model_name(card: Card) -> str:
    """A fabric spells a model in its own way, and takes no other."""
    return MODELS[card.key].replace(" ", "-")


class Manager:
    """A fabric manager. `hardware` has the cards, and plugs them into the nodes' machines."""

    def __init__(self, hardware: Fabric) -> None:
        self.hardware, self.lock = hardware, hardware.lock
        self.faults = Faults()
        self.violations: list[str] = []
        self.changes: list[Call] = []
        self.servers: list[ThreadingHTTPServer] = []
        self.delay = 0.0  # a change takes this long
        self.hangs: Callable[[Call], float] = lambda call: 0  # seconds before it is even read
        self.loses: Callable[[Call], bool] = lambda call: False  # carried out, with no reply

    def error(self, call: Call, status: int, code: str, message: str) -> Json:
        raise NotImplementedError

    def later(self, seconds: float, action: Callable[[], None]) -> None:
        def run() -> None:
            with self.lock:
                action()

        timer = threading.Timer(seconds, run)
        timer.daemon = True
        timer.start()

    def next_fault(self, add: bool) -> str:
        states = self.faults.attaches if add else self.faults.detaches
        return states.pop(0) if states else ""

    def admit(self, call: Call) -> None:
        """For a change that is well formed."""
        self.changes.append(call)
        if self.faults.statuses:
            raise Failure(self.faults.statuses.pop(0), "E000500", "the fabric is out of order")

    def respond(self, route: Callable[[Call], Answer], call: Call) -> Answer:
        try:
            with self.lock:
                answer = route(call)
                if call.is_change and self.faults.late:
                    raise Failure(self.faults.late.pop(0), "E000504", "the gateway gave up")
                return answer
        except (LookupError, TypeError, ValueError) as error:
            failure: Failure = Violation(400, "E000400", f"malformed request: {error!r}")
        except Failure as error:
            failure = error
        status, code, message = failure.args
        if isinstance(failure, Violation):
            self.violations.append(f"{call.method} {call.target}: {message}")
        return status, self.error(call, status, code, message)

    def listen(
        self,
        address: tuple[str, int],
        route: Callable[[Call], Answer],
        tls: ssl.SSLContext | None = None,
    ) -> int:
        """Starts serving, and returns the port."""
        manager = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def exchange(self) -> None:
                text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                headers = {name.lower(): value for name, value in self.headers.items()}
                call = Call(self.command, self.path, headers, text)
                time.sleep(manager.hangs(call))
                status, body = manager.respond(route, call)
                # Not one byte, which tempts an HTTP library to send the request again.
                self.close_connection = manager.loses(call)
                if self.close_connection:
                    return
                content = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = exchange

            def log_message(self, format: str, *args: Any) -> None:
                pass

        class Server(ThreadingHTTPServer):
            def handle_error(self, request: Any, client_address: Any) -> None:
                if not isinstance(sys.exception(), OSError):  # a client that was killed
                    super().handle_error(request, client_address)

        server = Server(address, Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.servers.append(server)
        return server.server_port

    def close(self) -> None:
        for server in self.servers:
            server.shutdown()
            server.server_close()


def read_options(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, Fabric]:
    add = parser.add_argument
    add("--node", action="append", required=True, metavar="NAME=KERF_SIM_STATE")
    add("--cards", required=True, metavar="MODEL[:COUNT],...")
    add("--address", default="127.0.0.1", help="an IPv4 address of this machine")
    add("--delay", type=float, default=0, metavar="SECONDS", help="for each change")
    add("--fail", type=int, action="append", metavar="STATUS", help="the answer to one change")
    add("--hang", type=float, default=0, metavar="SECONDS", help="before each change is read")
    add("--lose", type=float, default=0, metavar="FRACTION", help="of the replies")
    options = parser.parse_args()
    nodes = [node.partition("=") for node in options.node]
    try:
        states = {name: Path(state) if state else None for name, _, state in nodes}
        return options, Fabric(states, options.cards)
    except ValueError as error:
        parser.error(f"--cards: {error}")


def run(manager: Manager, options: argparse.Namespace, facts: dict[str, str]) -> None:
    """Prints what a client needs to know, and serves for ever."""
    chance: float = options.lose
    seconds: float = options.hang
    manager.delay, manager.faults.statuses = options.delay, options.fail or []
    manager.hangs = lambda call: seconds if call.is_change else 0
    manager.loses = lambda call: random.random() < chance
    print("\n".join(f"{name}={value}" for name, value in facts.items()), flush=True)
    threading.Event().wait()
