#!/usr/bin/python3
"""FTI's identity, cluster and fabric managers, as the operator's client knows them.

Where that client leaves the server's behaviour open, this one takes the harder course.
Example: sim/fabric_fti.py --node node1=/tmp/gpus --cards t4:2 --secret-dir /tmp/fti
"""

import argparse
import base64
import json
import re
import secrets
import time
import uuid
from pathlib import Path
from urllib.parse import parse_qsl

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

HEALTH = {"OK": "00", "Warning": "10", "Critical": "20"}
MOST_DEVICES = 8  # of a model on a machine


def id_of(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, name))


def condition(model: str) -> Json:
    return {"column": "model", "operator": "eq", "value": model}


class FTI(Manager):
    def __init__(self, hardware: Fabric) -> None:
        super().__init__(hardware)
        self.tenant, self.cluster = id_of("tenant"), id_of("cluster")
        self.machines = {id_of(node): node for node in hardware.nodes}
        self.credentials = {
            "username": "kerf",
            "password": f'p&"+ {secrets.token_hex(8)}',
            "client_id": "cdi",
            "client_secret": secrets.token_hex(16),
        }
        self.realm = "tenant-1"
        self.tokens: dict[str, float] = {}  # when each expires
        self.token_seconds = 300
        self.echoes = False  # errors quote the request, credentials and all
        self.counts: dict[tuple[str, str], int] = {}  # CM's device_count, less what is listed
        self.failed: dict[str, tuple[str, str]] = {}  # by card UUID, its node and CM's status

    def error(self, call: Call, status: int, code: str, message: str) -> Json:
        if self.echoes:
            form = dict(parse_qsl(call.text))
            sent = [form.get("password"), form.get("client_secret"), call.text[-160:]]
            message += f": {call.headers.get('authorization') or ' '.join(map(str, sent))}"
        if call.path.startswith("/id_manager/"):
            return {"error": code, "error_description": message}
        return {"status": status, "detail": {"code": code, "message": message}}

    def grant_token(self, call: Call) -> Answer:
        expect(call.headers.get("content-type"), "application/x-www-form-urlencoded", "its type")
        expect(call.headers.get("authorization"), None, "Authorization")
        form = dict(parse_qsl(call.text, keep_blank_values=True, strict_parsing=True))
        given = {name: form.pop(name) for name in self.credentials}
        fixed = {"grant_type": "password", "scope": "openid", "response_type": "id_token token"}
        expect(form, fixed, "the form")
        if given != self.credentials:
            raise Failure(401, "invalid_grant", "wrong credentials")
        expiry = int(time.time()) + self.token_seconds
        parts = [json.dumps(part).encode() for part in ({"alg": "none"}, {"exp": expiry})]
        parts.append(secrets.token_bytes(32))
        token = b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts).decode()
        self.tokens[token] = expiry
        more = {"refresh_token": secrets.token_hex(16), "expires_in": self.token_seconds}
        return 200, {"access_token": token, "token_type": "Bearer"} | more

    def node_of(self, machine: str) -> str:
        if machine not in self.machines:
            raise Failure(404, "E020404", "no such machine")
        return self.machines[machine]

    def free_cards(self, model: str) -> list[Card]:
        return [
            card
            for card in self.hardware.cards
            if model_name(card) == model
            and not (card.node or card.composing or card.uuid in self.failed)
        ]

    def start_change(self, card: Card, node: str | None) -> None:
        card.composing = True
        self.lock.release()  # other calls are answered meanwhile
        time.sleep(self.delay)
        self.lock.acquire()
        self.hardware.move(card, node)

    def fm_machine(self, machine: str, cards: list[Card]) -> Json:
        resources = [
            {
                "res_uuid": id_of(card.uuid),
                "res_name": "gpu",
                "res_type": "gpu",
                "res_status": 4,
                "res_op_status": HEALTH[card.health],
                "res_serial_num": card.uuid,
                "res_spec": {"condition": [condition(model_name(card))]},
            }
            for card in cards
        ]
        described = {"mach_uuid": machine, "tenant_uuid": self.tenant, "resources": resources}
        return {"data": {"machines": [described]}}

    def fm_update(self, call: Call, machine: str) -> Answer:
        """Each PATCH brings one more card."""
        node, body, add = self.node_of(machine), call.body(), call.method == "PATCH"
        given = body["tenants"]["machines"][0]["resources"][0]["res_specs"][0]
        spec: Json = {"res_type": "gpu", "res_num": 1}
        if add:
            model = given["res_spec"]["condition"][0]["value"]
            spec["res_spec"] = {"condition": [condition(model)]}
            cards = self.free_cards(model)
        else:
            spec["res_uuid"] = given["res_uuid"]
            held = [card for card in self.hardware.cards if card.node == node]
            cards = [c for c in held if id_of(c.uuid) == spec["res_uuid"] and not c.composing]
        machines = [{"mach_uuid": machine, "resources": [{"res_specs": [spec]}]}]
        expect(body, {"tenants": {"tenant_uuid": self.tenant, "machines": machines}}, "the body")
        self.admit(call)
        if not cards:
            raise Failure(404, "E020405", "no such resource is available")
        if fault := self.next_fault(add):
            if not add:
                raise Failure(500, "E020500", fault)
            cards[0].health = fault
        self.start_change(cards[0], node if add else None)
        return 200, self.fm_machine(machine, cards[:1]) if add else {}

    def fm(self, call: Call, machine: str, rest: str) -> Answer:
        query = {"tenant_uuid": self.tenant}
        if (call.method, rest) == ("GET", "/available-reserved-resources"):
            model = json.loads(call.query["condition"])["value"]
            expect(json.loads(call.query["condition"]), condition(model), "the condition")
            expect(
                call.query | {"condition": ""}, query | {"res_type": "gpu", "condition": ""}, "?"
            )
            return 200, {"fabric_id": 1, "reserved_res_num_per_fabric": len(self.free_cards(model))}
        expect(call.query, query, "the query")
        if (call.method, rest) in [("PATCH", "/update"), ("DELETE", "/update")]:
            return self.fm_update(call, machine)
        expect([call.method, rest], ["GET", ""], "the call")
        node = self.node_of(machine)
        answer = self.fm_machine(machine, [c for c in self.hardware.cards if c.node == node])
        memory = {"res_uuid": id_of(f"{node}/memory"), "res_type": "memory", "res_op_status": "00"}
        answer["data"]["machines"][0]["resources"].insert(0, memory)
        return 200, answer

    def listed(self, node: str, model: str) -> list[Card]:
        """A device that is on its way is not listed yet, and one that is leaving looks as ever."""
        return [
            card
            for card in self.hardware.cards
            if model_name(card) == model
            and node in (card.node, self.failed.get(card.uuid, [None])[0])
        ]

    def cm_spec(self, node: str, model: str) -> Json:
        devices = [
            {
                "device_id": card.uuid,
                "status": self.failed.get(card.uuid, (node, "ADD_COMPLETE"))[1],
                "status_reason": "the link stayed down" if card.uuid in self.failed else "",
                "detail": {"res_uuid": id_of(card.uuid), "res_op_status": HEALTH[card.health]},
            }
            for card in self.listed(node, model)
        ]
        return {
            "spec_uuid": id_of(f"{node}/{model}"),
            "type": "gpu",
            "selector": {"version": "1", "expression": {"conditions": [condition(model)]}},
            "min_resspec_count": 0,
            "max_resspec_count": MOST_DEVICES,
            "device_count": len(devices) + self.counts.get((node, model), 0),
            "devices": devices or None,
        }

    def cm_change(self, node: str, card: Card, add: bool) -> None:
        """The count changes at once, and the device later."""
        key, step, fault = (node, model_name(card)), 1 if add else -1, self.next_fault(add)
        self.counts[key] = self.counts.get(key, 0) + step
        card.composing = True

        def finish() -> None:
            self.counts[key] -= step
            card.composing = False
            self.failed.pop(card.uuid, None)
            if fault:
                self.failed[card.uuid] = node, fault
            elif add or card.node:
                self.hardware.move(card, node if add else None)

        self.later(self.delay, finish)

    def cm_resize(self, call: Call, node: str, specs: dict[str, str]) -> Answer:
        [(action, given)] = call.body().items()
        model, add = specs[given["spec_uuid"]], action == "increase_resource_count"
        count = self.cm_spec(node, model)["device_count"]
        wanted = {"spec_uuid": given["spec_uuid"], "device_count": count + (1 if add else -1)}
        cards = self.free_cards(model)
        if not add:
            expect(action, "remove_resources", "the action")
            cards = [card for card in self.listed(node, model) if [card.uuid] == given["devices"]]
            if not cards or (cards[0].composing and given["device_count"] == count):
                raise Failure(409, "E030409", "the device has left, or is leaving")
            wanted["devices"] = [cards[0].uuid]
        expect(given, wanted, action)
        self.admit(call)
        if not cards or wanted["device_count"] > MOST_DEVICES:
            raise Failure(400, "E030400", "no such resource is available")
        self.cm_change(node, cards[0], add)
        return 202, {}

    def cm(self, call: Call, machine: str, rest: str) -> Answer:
        expect(call.query, {}, "the query")
        node, models = self.node_of(machine), sorted(set(map(model_name, self.hardware.cards)))
        if (call.method, rest) == ("POST", "/actions/resize"):
            return self.cm_resize(call, node, {id_of(f"{node}/{model}"): model for model in models})
        expect([call.method, rest], ["GET", ""], "the call")
        specs = [{"spec_uuid": id_of(f"{node}/cpu"), "type": "cpu", "devices": None}]
        specs += [self.cm_spec(node, model) for model in models]
        cluster = {"cluster_uuid": self.cluster, "machine": {"uuid": machine, "resspecs": specs}}
        return 200, {"data": {"tenant_uuid": self.tenant, "cluster": cluster}}

    def route(self, call: Call) -> Answer:
        token_path = f"/id_manager/realms/{self.realm}/protocol/openid-connect/token"
        if (call.method, call.target) == ("POST", token_path):
            return self.grant_token(call)
        scheme, _, token = call.headers.get("authorization", "").partition(" ")
        if scheme != "Bearer" or token not in self.tokens:
            raise Violation(401, "E010401", "not a token of this server")
        if self.tokens[token] <= time.time():
            raise Failure(401, "E010401", "the token has expired")
        cm = "/cluster_manager/cluster_autoscaler/v3"
        cm += f"/tenants/{self.tenant}/clusters/{self.cluster}"
        for start, api in (cm, self.cm), ("/fabric_manager/api/v1", self.fm):
            if match := re.fullmatch(f"{start}/machines/([^/]+)(.*)", call.path):
                return api(call, match[1], match[2])
        raise Violation(404, "E000404", "no such path")

    def serve(self, host: str, port: int, secret_dir: Path) -> dict[str, str]:
        """Writes the files of the Secret, starts serving, and returns the operator's variables."""
        tls = self.hardware.write_secret(host, secret_dir)
        for name, value in (self.credentials | {"realm": self.realm}).items():
            (secret_dir / name).write_text(value)
        return {
            "CDI_PROVIDER_TYPE": "FTI_CDI",
            "FTI_CDI_ENDPOINT": f"{host}:{self.listen((host, port), self.route, tls)}",
            "FTI_CDI_TENANT_ID": self.tenant,
            "FTI_CDI_CLUSTER_ID": self.cluster,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=5060)
    parser.add_argument("--secret-dir", type=Path, default=Path("fabric-secret"))
    options, hardware = read_options(parser)
    manager = FTI(hardware)
    facts = manager.serve(options.address, options.port, options.secret_dir)
    run(manager, options, facts | {node: machine for machine, node in manager.machines.items()})


if __name__ == "__main__":
    main()
