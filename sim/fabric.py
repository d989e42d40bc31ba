#!/usr/bin/python3
"""A fabric manager whose cards appear in the simulated machines of its nodes.

It speaks Redfish's specific composition over HTTPS, or the Sunfish request over HTTP.
Example: sim/fabric.py --node node1=/tmp/gpus --cards t4:2,a100-40gb --secret-dir /tmp/fabric
"""

import argparse
import base64
import hashlib
import json
import random
import re
import secrets
import ssl
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
KERF_SIM = Path(__file__).resolve().parent.parent / "build/sim/kerf-sim"
ROOT = "/redfish/v1/"
SESSIONS = f"{ROOT}SessionService/Sessions"
BLOCKS = f"{ROOT}CompositionService/ResourceBlocks"
PAGE = 3
MODELS = {
    "t4": "Tesla T4",
    "a10": "NVIDIA A10",
    "a30": "NVIDIA A30",
    "a100-40gb": "NVIDIA A100-SXM4-40GB",
    "a100-pcie-40gb": "NVIDIA A100-PCIE-40GB",
    "a100-80gb": "NVIDIA A100-SXM4-80GB",
    "h100-80gb": "NVIDIA H100 80GB HBM3",
    "h200-141gb": "NVIDIA H200",
}


class Refusal(Exception):
    """Its arguments are an HTTP status and a message."""


@dataclass
class Card:
    key: str
    uuid: str = field(default_factory=lambda: f"GPU-{uuid.uuid4()}")
    zone: int = 1  # a node's processors are in zone 1, and its disk in zones 1 and 2
    health: str = "OK"
    state: str = "Enabled"  # of its block
    gpu_state: str = "Enabled"
    gpus: int = 1  # in its block; only the first reaches a machine
    node: str | None = None
    plugged: bool = False
    composing: bool = False
    reserved: bool = False
    client: str = ""
    version: int = 0  # an ETag never comes back


@dataclass
class Reply:
    status: int
    body: Json | None = None
    headers: dict[str, str] = field(default_factory=dict)


def link(path: str) -> Json:
    return {"@odata.id": path}


def etag(resource: Json) -> str:
    return f'W/"{hashlib.sha256(json.dumps(resource).encode()).hexdigest()[:12]}"'


def words(model: str) -> set[str]:
    return set(re.findall("[a-z0-9]+", model.lower())) - {"nvidia"}


def attempt(action: Callable[[], Reply]) -> Reply:
    try:
        return action()
    except Refusal as refusal:
        status, message = refusal.args
    except (KeyError, IndexError, TypeError, ValueError) as error:
        status, message = 400, f"malformed request: {error!r}"
    return Reply(status, {"error": {"code": "Base.1.0.GeneralError", "message": message}})


class Fabric:
    """`nodes` gives each node's KERF_SIM_STATE, or None for a node that has no machine."""

    def __init__(self, nodes: dict[str, Path | None], cards: str, sunfish: bool = False) -> None:
        self.nodes, self.sunfish = nodes, sunfish
        self.cards: list[Card] = []
        self.stock(cards)
        self.credentials = ("kerf", secrets.token_hex(8))
        self.tokens: set[str] = set()
        self.tasks: list[Reply | None] = []
        self.lock = threading.RLock()
        self.history: list[tuple[str, str, str]] = []  # node, UUID, and "plugged" or how it left

        self.delay = 0.0  # a change takes this long; with Redfish, as a task
        self.failing = 0  # the HTTP status of every write
        self.dark = False  # cards that are attached do not reach their machines
        self.fail_next: list[int] = []  # the HTTP statuses of the next writes
        self.stale = 0  # so many actions meet a system that has changed since it was read
        self.failing_tasks = 0  # so many tasks end in an error, and change nothing
        self.system_version = 0
        self.faults: list[str] = []  # what a client did that is allowed, and harms others
        self.bare = False  # no sessions, actions, Client or card UUIDs
        self.loses: Callable[[str, str, str], bool] = lambda method, path, body: False
        self.before_unplug: Callable[[Card], None] = lambda card: None

    def stock(self, cards: str) -> None:
        for item in filter(None, cards.split(",")):
            key, _, count = item.partition(":")
            if key not in MODELS:
                raise ValueError(f"{key}: want one of {', '.join(MODELS)}")
            self.cards += [Card(key) for _ in range(int(count or 1))]

    def simulate(self, card: Card, *args: str) -> str:
        state = self.nodes[str(card.node)]
        variables = {"KERF_SIM_STATE": str(state)}
        if not state:
            return "clean"
        return subprocess.check_output([KERF_SIM, *args], env=variables, text=True).strip()

    def plug(self, card: Card) -> None:
        self.simulate(card, "plug", card.key, card.uuid)
        card.plugged = True

    def move(self, card: Card, node: str | None) -> Reply:
        if node:
            card.node = node
            self.history.append((node, card.uuid, "plugged"))
            if not self.dark:
                self.plug(card)
        else:
            self.before_unplug(card)
            how = self.simulate(card, "unplug", card.uuid) if card.plugged else "clean"
            self.history.append((str(card.node), card.uuid, how))
            card.node, card.plugged = None, False
        card.composing = False
        card.version += 1
        return Reply(204)

    def set_count(self, request: Json) -> Reply:
        """Sunfish. The cards that go are the oldest, which are the likeliest to be in use."""
        [wish], node = request["Processors"]["Members"], request["Name"]
        if node not in self.nodes or wish["ProcessorType"] != "GPU":
            raise Refusal(404, f"there is no node {node}")
        cards = [card for card in self.cards if words(wish["Model"]) <= words(MODELS[card.key])]
        held, free = ([card for card in cards if card.node == where] for where in (node, None))
        more = wish["@Redfish.RequestCount"] - len(held)
        if more > len(free):
            raise Refusal(409, f"only {len(free)} are free")
        time.sleep(self.delay)
        for card in free[:more] if more > 0 else held[:-more]:
            self.move(card, node if more > 0 else None)
        return Reply(204)

    def block(self, number: int) -> Json:
        card, path = self.cards[number], f"{BLOCKS}/Card{number}"
        state = "Composing" if card.composing else "Composed" if card.node else "Unused"
        return {
            "Oem": {"Version": card.version},
            "Status": {"State": card.state, "Health": card.health},
            "CompositionStatus": {"Reserved": card.reserved, "CompositionState": state},
            "Processors": [link(f"{path}/Processors/GPU{n}") for n in range(card.gpus)],
            "Links": {
                "ComputerSystems": [link(self.system_path(card.node))] if card.node else [],
                "Zones": [link(f"{ROOT}CompositionService/ResourceZones/{card.zone}")],
            },
        } | ({} if self.bare else {"Client": card.client})

    def system_path(self, node: str) -> str:
        return f"{ROOT}Systems/Host{list(self.nodes).index(node)}"

    def system(self, node: str) -> Json:
        own = [f"{BLOCKS}/{kind}{list(self.nodes).index(node)}" for kind in ("Host", "Disk")]
        own += [f"{BLOCKS}/Card{n}" for n, card in enumerate(self.cards) if card.node == node]
        actions = {
            f"#ComputerSystem.{name}": {"target": f"{self.system_path(node)}/Actions/{name}"}
            for name in ([] if self.bare else ["AddResourceBlock", "RemoveResourceBlock"])
        }
        links = {"ResourceBlocks": [link(path) for path in own]}
        names = {"HostName": node.partition(".")[0], "Oem": {"Version": self.system_version}}
        return names | {"Links": links, "Actions": actions}

    def node_at(self, path: str) -> str:
        return next(node for node in self.nodes if self.system_path(node) == path)

    def resources(self) -> dict[str, Json]:
        service = f"{ROOT}CompositionService"
        root = {"Systems": link(f"{ROOT}Systems"), "CompositionService": link(service)}
        tree: dict[str, Json] = {
            ROOT: root | {"Links": {} if self.bare else {"Sessions": link(SESSIONS)}},
            service: {"ServiceEnabled": True, "ResourceBlocks": link(BLOCKS)},
        }
        for n, node in enumerate(self.nodes):
            tree[self.system_path(node)] = self.system(node)
            for kind, zones in ("Host", [1]), ("Disk", [1, 2]):
                tree[f"{BLOCKS}/{kind}{n}"] = {
                    "CompositionStatus": {"CompositionState": "Composed"},
                    "Links": {"Zones": [link(f"{service}/ResourceZones/{z}") for z in zones]},
                }
        for n, card in enumerate(self.cards):
            tree[f"{BLOCKS}/Card{n}"] = self.block(n)
            for gpu in range(card.gpus):
                tree[f"{BLOCKS}/Card{n}/Processors/GPU{gpu}"] = {
                    "ProcessorType": "GPU",
                    "Model": MODELS[card.key],
                    "Status": {"State": card.gpu_state, "Health": "OK"},
                    "UUID": None if self.bare or gpu else card.uuid.removeprefix("GPU-"),
                }
        for collection in f"{ROOT}Systems", BLOCKS:
            members = [link(path) for path in tree if path.rpartition("/")[0] == collection]
            for skip in range(0, len(members) or 1, PAGE):
                page: Json = {"Members": members[skip : skip + PAGE]}
                if skip + PAGE < len(members):
                    page["Members@odata.nextLink"] = f"{collection}?$skip={skip + PAGE}"
                tree[f"{collection}?$skip={skip}" if skip else collection] = page
        return tree

    def card_at(self, path: str) -> Card:
        if not re.fullmatch(rf"{BLOCKS}/Card\d+", path):
            raise Refusal(400, f"{path} cannot be moved")
        return self.cards[int(path.rpartition("Card")[2])]

    def compose(self, node: str, block: str, add: bool) -> Reply:
        card = self.card_at(block)
        if card.composing or card.node != (None if add else node):
            raise Refusal(409, f"{block} is not {'free' if add else 'in this system'}")
        if add and (card.zone != 1 or not card.reserved):
            raise Refusal(400, f"{block} is in another zone, or is not reserved")
        if add and ({card.state, card.gpu_state} != {"Enabled"} or card.gpus > 1):
            self.faults.append(f"{block} was added, and is not one working card")
        if not self.delay:
            return self.move(card, node if add else None)
        card.composing, number = True, len(self.tasks)
        self.tasks.append(None)

        def finish() -> None:
            with self.lock:
                self.tasks[number] = attempt(lambda: self.end_task(card, node if add else None))

        threading.Timer(self.delay, finish).start()
        return Reply(202, {"TaskState": "Running"}, {"Location": f"{ROOT}TaskMonitors/{number}"})

    def end_task(self, card: Card, node: str | None) -> Reply:
        if self.failing_tasks:
            self.failing_tasks -= 1
            card.composing = False
            card.version += 1
            raise Refusal(500, "the task has failed")
        return self.move(card, node)

    def patch(self, path: str, resource: Json, body: Json) -> Reply:
        if "HostName" not in resource:
            card = self.card_at(path)
            if set(body) - set(resource):
                raise Refusal(400, f"{path} has no such property")
            client = body.get("Client", card.client)
            if card.client and not card.client.startswith("kerf/"):
                if card.client != self.credentials[0] or client != card.client:
                    self.faults.append(f"{path} was taken from the client {card.client}")
            if card.zone != 1 and body["CompositionStatus"]["Reserved"]:
                self.faults.append(f"{path} was reserved, and no node can have it")
            card.client, card.reserved = client, body["CompositionStatus"]["Reserved"]
            card.version += 1
            return Reply(204)
        had, wanted = resource["Links"]["ResourceBlocks"], body["Links"]["ResourceBlocks"]
        [(at, change)] = [(at, item) for at, item in enumerate(wanted) if item != {}]
        if len(wanted) != len(had) + bool(change):
            raise Refusal(400, "that would drop other blocks")
        return self.compose(self.node_at(path), (change or had[at])["@odata.id"], bool(change))

    def log_in(self, body: Json) -> Reply:
        if (body["UserName"], body["Password"]) != self.credentials:
            raise Refusal(401, "wrong user name or password")
        self.tokens.add(token := secrets.token_hex(8))
        return Reply(201, {}, {"X-Auth-Token": token, "Location": f"{SESSIONS}/{len(self.tokens)}"})

    def answer(self, method: str, path: str, headers: dict[str, str], text: str) -> Reply:
        body, tree = json.loads(text or "{}"), self.resources()
        basic = f"Basic {base64.b64encode(':'.join(self.credentials).encode()).decode()}"
        known = headers.get("x-auth-token") in self.tokens or headers.get("authorization") == basic
        if (method, path) == ("POST", SESSIONS):
            return self.log_in(body)
        if not (self.sunfish or known or (method, path) == ("GET", ROOT)):
            raise Refusal(401, "log in first")
        if self.failing and method != "GET":
            raise Refusal(self.failing, "the fabric is out of order")
        if self.fail_next and method != "GET":
            raise Refusal(self.fail_next.pop(0), "not just now")
        if self.sunfish and (method, path) == ("PATCH", f"{ROOT}Systems/System"):
            return self.set_count(body)
        if self.sunfish or headers.get("odata-version") != "4.0":
            raise Refusal(400, "not a request of this protocol")
        if task := re.fullmatch(rf"{ROOT}TaskMonitors/(\d+)", path):
            return self.tasks[int(task[1])] or Reply(202, {"TaskState": "Running"})
        owner, _, action = path.partition("/Actions/")
        if owner not in tree:
            raise Refusal(404, f"there is no {path}")
        resource = tree[owner]
        if method == "GET":
            return Reply(200, link(path) | resource, {"ETag": etag(resource)})
        if method == "PATCH":
            if headers.get("if-match") != etag(resource):
                raise Refusal(412 if "if-match" in headers else 428, "the ETag does not match")
            return self.patch(path, resource, body)
        if method != "POST" or f"#ComputerSystem.{action}" not in resource["Actions"]:
            raise Refusal(405, f"{method} is not allowed on {path}")
        block = body["ResourceBlock"]["@odata.id"]
        if self.stale:
            self.stale -= 1
            self.system_version += 1
            resource = self.system(self.node_at(owner))
        for key, its in ("ResourceBlockETag", tree[block]), ("ComputerSystemETag", resource):
            if body.get(key, etag(its)) != etag(its):
                raise Refusal(428, f"{key} does not match")
        return self.compose(self.node_at(owner), block, action.startswith("Add"))

    def serve(self, host: str, port: int, secret_dir: Path) -> ThreadingHTTPServer:
        """Starts serving. For Redfish it first writes the files of kerf's Secret."""
        fabric = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def exchange(self) -> None:
                text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                headers = {name.lower(): value for name, value in self.headers.items()}
                with fabric.lock:
                    reply = attempt(lambda: fabric.answer(self.command, self.path, headers, text))
                    self.close_connection = fabric.loses(self.command, self.path, text)
                if self.close_connection:
                    # Half a reply: after none at all, an HTTP library may itself ask again.
                    self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")
                    return
                content = b"" if reply.body is None else json.dumps(reply.body).encode()
                self.send_response(reply.status)
                for name, value in (reply.headers | {"Content-Length": str(len(content))}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PATCH = do_DELETE = exchange

            def log_message(self, format: str, *args: Any) -> None:
                pass

        class Server(ThreadingHTTPServer):
            def handle_error(self, request: Any, client_address: Any) -> None:
                if not isinstance(sys.exception(), OSError):  # a client that was killed
                    super().handle_error(request, client_address)

        server = Server((host, port), Handler)
        if not self.sunfish:
            context = self.write_secret(host, secret_dir)
            server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        return server

    def write_secret(self, host: str, folder: Path) -> ssl.SSLContext:
        folder.mkdir(exist_ok=True)
        for name, value in zip(("username", "password"), self.credentials, strict=True):
            (folder / name).write_text(value)
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30"
        command += f" -subj /CN=fabric -addext subjectAltName=IP:{host} -out ca.crt -keyout .key"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "ca.crt", folder / ".key")
        (folder / ".key").unlink()
        return context


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--node", action="append", required=True, metavar="NAME=KERF_SIM_STATE")
    add("--cards", required=True, metavar="MODEL[:COUNT],...")
    add("--address", default="127.0.0.1", help="an IPv4 address of this machine")
    add("--port", type=int, default=5060)
    add("--secret-dir", type=Path, default=Path("fabric-secret"), help="gets kerf's credentials")
    add("--sunfish", action="store_true")
    add("--delay", type=float, default=0, metavar="SECONDS", help="for each change")
    add("--fail", type=int, default=0, metavar="STATUS", help="the answer to every write")
    add("--lose", type=float, default=0, metavar="FRACTION", help="of the replies")
    options = parser.parse_args()
    nodes = [node.partition("=") for node in options.node]
    try:
        states = {name: Path(state) if state else None for name, _, state in nodes}
        fabric = Fabric(states, options.cards, options.sunfish)
    except ValueError as error:
        parser.error(f"--cards: {error}")
    fabric.delay, fabric.failing = options.delay, options.fail
    chance: float = options.lose
    fabric.loses = lambda method, path, body: random.random() < chance
    server = fabric.serve(options.address, options.port, options.secret_dir)
    print(f"serving on {options.address}:{server.server_port}", flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main()
