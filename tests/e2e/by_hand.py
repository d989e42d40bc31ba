"""Claims that a test allocates itself, as control would, so that it can also allocate wrongly."""

import json
from dataclasses import dataclass

from e2e.pods import STAY, container, name_of, pod

RESOURCES = "/apis/resource.k8s.io/v1"
DRIVER = "gpu.nvidia.com"
FACTS = "kerf.io/device-facts"


@dataclass
class Result:
    """`id` is a card's UUID or a slice's ID. `request` may be "NAME/ALTERNATIVE"."""

    id: str
    memory: int = 0
    cores: int = 0
    request: str = "gpu"
    admin: bool = False


def facts_of(cluster, node="node1"):
    text = cluster.api.get(f"/api/v1/nodes/{node}")["metadata"]["annotations"].get(FACTS)
    return text and json.loads(text)


def device_name(facts, device_id):
    [card] = [card for card in facts["cards"] if device_id.startswith(card["uuid"])]
    if device_id == card["uuid"]:
        return f"gpu-{card['minor']}"
    name, start = device_id.removeprefix(card["uuid"] + "-").rsplit("-", 1)
    [profile] = [p for p in facts["models"][card["model"]]["profiles"] if p["name"] == name]
    return f"gpu-{card['minor']}-mig-{name.replace('.', '')}-{profile['id']}-{start}"


def request_for(result):
    name, _, alternative = result.request.partition("/")
    wanted = {"deviceClassName": DRIVER if len(result.id) == 40 else "mig.nvidia.com"}
    if alternative:
        return {"name": name, "firstAvailable": [wanted | {"name": alternative}]}
    return {"name": name, "exactly": wanted | ({"adminAccess": True} if result.admin else {})}


def claimant(name, *claims, then=STAY):
    """A container. Each of `claims` is "CLAIM" or "CLAIM/REQUEST"."""
    uses = [dict(zip(("name", "request"), claim.split("/"), strict=False)) for claim in claims]
    return container(name, then) | {"resources": {"claims": uses}}


def claiming(name, *containers, **options):
    """Its claims are in the order in which the containers first name them."""
    names = dict.fromkeys(use["name"] for one in containers for use in one["resources"]["claims"])
    claims = [{"name": claim, "resourceClaimName": claim} for claim in names]
    return pod(name, *containers, resourceClaims=claims, schedulerName="by-hand", **options)


class Claims:
    """The claims of one namespace, all on one node."""

    def __init__(self, ns, node="node1"):
        self.ns, self.api, self.node, self.planned = ns, ns.api, node, {}
        self.path = f"{RESOURCES}/namespaces/{ns.name}/resourceclaims"

    def add(self, name, *results, loan=False, by_kerf=True):
        """Creates a claim, which gets these results when a pod first uses it. Returns its UID."""
        requests = {result.request: request_for(result) for result in results}
        metadata = {"name": name, "finalizers": ["resource.kubernetes.io/delete-protection"]}
        spec = {"devices": {"requests": list(requests.values())}}
        self.planned[name] = self.allocation(results, loan, by_kerf)
        return self.api.create(self.path, {"metadata": metadata, "spec": spec})["metadata"]["uid"]

    def allocation(self, results, loan, by_kerf):
        facts = facts_of(self.ns.cluster, self.node)
        stored = [
            {"request": r.request, "driver": DRIVER, "pool": self.node}
            | {"device": device_name(facts, r.id)}
            | ({"adminAccess": True} if r.admin else {})
            for r in results
        ]
        amounts = [{"cores": r.cores, "id": r.id, "memory": r.memory} for r in results]
        booking = {"apiVersion": "kerf.io/v1", "devices": amounts, "kind": "Booking"}
        booking |= {"loan": True} if loan else {}
        own = {"source": "FromClass", "opaque": {"driver": DRIVER, "parameters": booking}}
        here = {"key": "metadata.name", "operator": "In", "values": [self.node]}
        return {
            "devices": {"results": stored, "config": [own] if by_kerf else []},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [here]}]},
        }

    def reserve(self, name, user):
        claim = self.api.get(f"{self.path}/{name}")
        status = claim["status"]
        status.setdefault("allocation", self.planned[name])
        consumer = {"resource": "pods", "name": name_of(user), "uid": user["metadata"]["uid"]}
        status["reservedFor"] = [*status.get("reservedFor", []), consumer]
        headers = {
            "Content-Type": "application/json",
            "Impersonate-User": "system:serviceaccount:kerf:kerf-control",
        }
        body = json.dumps(claim, separators=(",", ":"))
        connection = self.api.connection()
        connection.request("PUT", f"{self.path}/{name}/status", body, headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        connection.close()

    def start(self, manifest):
        """Creates the pod, allocates and reserves its claims, and binds it."""
        created = self.ns.create(manifest)
        for use in manifest["spec"]["resourceClaims"]:
            self.reserve(use["resourceClaimName"], created)
        binding = {"metadata": {"name": name_of(created)}, "target": {"name": self.node}}
        self.api.create(f"{self.ns.pod_path(created)}/binding", binding)
        return created
