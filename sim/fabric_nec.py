#!/usr/bin/python3
"""NEC's configuration manager and layout-apply, as the operator's client knows them.

The list of applies, and the rule that a suspended one blocks all others, are open-source CDIM's.
Example: sim/fabric_nec.py --node node1=/tmp/gpus --cards t4:2
"""

import argparse
import secrets
import time

from fabric import Card, Fabric
from fabric_server import (
    Answer,
    Call,
    Failure,
    Json,
    Manager,
    Violation,
    expect,
    model_name,
    read_options,
    run,
)

API = "/cdim/api/v1"
IO_ADAPTER = "destinationFabricAdapter"


def device_id(card: Card) -> str:
    """It tells nothing of the card's UUID."""
    return f"dev-{card.uuid[-12:][::-1]}"


def adapter(name: str, kind: str, role: str, links: list[Json]) -> Json:
    device: Json = {"deviceID": name, "type": kind, "links": links}
    device |= {"attribute": {"deviceSpecificInformation": {"status": role}}}
    return {"detected": True, "device": device | {"status": {"state": "Enabled", "health": "OK"}}}


class NEC(Manager):
    def __init__(self, hardware: Fabric) -> None:
        super().__init__(hardware)
        self.node_ids = {node: f"cdim-{node}" for node in hardware.nodes}
        self.applies: list[Json] = []
        self.lists_applies = True
        self.lag = 0.0  # the configuration manager shows a change only after this long
        self.stale: dict[str, tuple[float, str | None]] = {}  # by card UUID: until, and its node

    def error(self, call: Call, status: int, code: str, message: str) -> Json:
        return {"code": code, "message": message}

    def resources(self) -> dict[str, Json]:
        found: list[Json] = []
        for node in self.hardware.nodes:
            links = [{"type": IO_ADAPTER, "deviceID": f"io-{node}"}]
            host = adapter(f"host-{node}", "sourceFabricAdapter", "eesv", links)
            found += [host | {"nodeIDs": [self.node_ids[node]]}]
            found += [adapter(f"io-{node}", IO_ADAPTER, "eeio", []) | {"nodeIDs": []}]
        for card in self.hardware.cards:
            until, was_on = self.stale.get(card.uuid, (0, None))
            on = was_on if time.monotonic() < until else card.node
            device = {
                "deviceID": device_id(card),
                "type": "GPU",
                "model": model_name(card),
                "status": {"state": "Enabled", "health": card.health},
                "links": [{"type": t, "deviceID": f"io-{on}"} for t in ("eeio", IO_ADAPTER) if on],
            }
            found += [
                {"detected": True, "device": device, "nodeIDs": [self.node_ids[on]] if on else []}
            ]
        return {resource["device"]["deviceID"]: resource for resource in found}

    def route_manager(self, call: Call) -> Answer:
        expect([call.method, call.headers.get("authorization")], ["GET", None], "the call")
        resources = self.resources()
        if call.target == f"{API}/resources?detail=true":
            return 200, {"count": len(resources), "resources": list(resources.values())}
        if call.target == f"{API}/nodes?detail=true":
            nodes = [
                {"id": node, "resources": [r for r in resources.values() if node in r["nodeIDs"]]}
                for node in self.node_ids.values()
            ]
            return 200, {"count": len(nodes), "nodes": nodes}
        collection, _, name = call.path.rpartition("/")
        if collection != f"{API}/resources" or call.query:
            raise Violation(404, "notFound", "no such path")
        if name not in resources:
            raise Failure(404, "notFound", "no such resource")
        return 200, resources[name]

    def finish(self, apply: Json, fault: str = "") -> None:
        """Ends an apply, or resumes one that is suspended."""
        [procedure] = apply["procedures"]
        node, add = procedure["sourceDeviceID"][len("io-") :], procedure["operation"] == "connect"
        [card] = [
            c for c in self.hardware.cards if device_id(c) == procedure["destinationDeviceID"]
        ]
        apply["status"] = fault or (
            "COMPLETED" if card.node == (None if add else node) else "FAILED"
        )
        if apply["status"] == "COMPLETED":
            self.stale[card.uuid] = time.monotonic() + self.lag, card.node
            self.hardware.move(card, node if add else None)

    def start(self, call: Call) -> Answer:
        given = call.body()["procedures"][0]
        choices = {
            "operation": ["connect", "disconnect"],
            "sourceDeviceID": [f"io-{node}" for node in self.hardware.nodes],
            "destinationDeviceID": [device_id(card) for card in self.hardware.cards],
        }
        procedure = {key: given[key] if given[key] in ok else ok for key, ok in choices.items()}
        procedure |= {"operationID": 1, "dependencies": []}
        expect(call.body(), {"procedures": [procedure]}, "the body")
        statuses = {apply["status"] for apply in self.applies}
        if "IN_PROGRESS" in statuses:
            raise Failure(409, "E40010", "another apply is running")
        if "SUSPENDED" in statuses:
            raise Failure(409, "E40027", "another apply is suspended")
        self.admit(call)
        apply = {
            "applyID": secrets.token_hex(5),
            "status": "IN_PROGRESS",
            "procedures": [procedure],
        }
        self.applies.append(apply)
        fault = self.next_fault(procedure["operation"] == "connect")
        self.later(self.delay, lambda: self.finish(apply, fault))
        return 202, {"applyID": apply["applyID"]}

    def route_applier(self, call: Call) -> Answer:
        if (call.method, call.target) == ("POST", f"{API}/layout-apply"):
            return self.start(call)
        if (call.method, call.target) == ("GET", f"{API}/layout-apply?fields=procedures"):
            if not self.lists_applies:
                raise Failure(405, "E40001", "method not allowed")
            latest = [dict(apply) for apply in self.applies[::-1][:20]]
            return 200, {"count": len(latest), "applyResults": latest}
        for apply in self.applies:
            if (call.method, call.target) == ("GET", f"{API}/layout-apply/{apply['applyID']}"):
                return 200, dict(apply)
        raise Violation(404, "E40020", "no such path")

    def serve(self, host: str, manager_port: int, apply_port: int) -> dict[str, str]:
        """Starts serving, and returns the operator's variables."""
        return {
            "CDI_PROVIDER_TYPE": "NEC",
            "NEC_CDIM_IP": host,
            "CONFIGURATION_MANAGER_PORT": str(
                self.listen((host, manager_port), self.route_manager)
            ),
            "LAYOUT_APPLY_PORT": str(self.listen((host, apply_port), self.route_applier)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=5060, help="layout-apply gets the next")
    parser.add_argument("--lag", type=float, default=0, metavar="SECONDS", help="of the lists")
    options, hardware = read_options(parser)
    manager = NEC(hardware)
    manager.lag = options.lag
    facts = manager.serve(options.address, options.port, options.port + 1)
    run(manager, options, facts | manager.node_ids)


if __name__ == "__main__":
    main()
