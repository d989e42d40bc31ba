"""ResourceClaims for tests, and what can be read from one."""

import json
from collections import Counter

from e2e.api import wait_for
from e2e.pods import container, held, name_of, pod

RESOURCES = "/apis/resource.k8s.io/v1"
GPU, MIG, HAMI = "gpu.nvidia.com", "mig.nvidia.com", "hami-core-gpu.project-hami.io"
FINALIZER = "resource.kubernetes.io/delete-protection"
OF_CARD = f"device.attributes['{GPU}']"


def wants(device_class=GPU, where=None, memory=None, cores=None, **more):
    """A request's `exactly`, or an alternative. `where` is a selector."""
    amounts = {k: v for k, v in {"memory": memory, "cores": cores}.items() if v is not None}
    return (
        {"deviceClassName": device_class, **more}
        | ({"selectors": [{"cel": {"expression": where}}]} if where else {})
        | ({"capacity": {"requests": amounts}} if amounts else {})
    )


def devices(*requests, **more):
    """A claim's spec.devices. A request that is a list has alternatives."""

    def named(n, request):
        if isinstance(request, list):
            choices = [one | {"name": f"a{i}"} for i, one in enumerate(request)]
            return {"name": f"r{n}", "firstAvailable": choices}
        return {"name": f"r{n}", "exactly": request}

    return {"requests": [named(n, request) for n, request in enumerate(requests)], **more}


def user(name, *claims, main=None, **options):
    """A pod whose container uses these claims or templates."""

    def entry(claim):
        field = f"resourceClaim{claim['kind'].removeprefix('ResourceClaim')}Name"
        return {"name": name_of(claim), field: name_of(claim)}

    main = main or container()
    main["resources"]["claims"] = [{"name": name_of(claim)} for claim in claims]
    return pod(name, main, resourceClaims=[entry(claim) for claim in claims], **options)


def results(claim):
    return claim["status"].get("allocation", {}).get("devices", {}).get("results", [])


def booked(claim):
    """The devices of kerf's own setting in the allocation: each has an id, memory and cores."""
    for config in claim["status"].get("allocation", {}).get("devices", {}).get("config", []):
        if (own := config["opaque"]["parameters"]).get("kind") == "Booking":
            return [
                device | {"cores": 0} if own.get("loan") else device for device in own["devices"]
            ]
    return []


def claim_holds(claim):
    """As pods.held() for a pod."""
    total = Counter()
    for device in booked(claim):
        if uuid := device["memory"] and device["id"]:
            total.update({(uuid, "devmem"): device["memory"], (uuid, "devcore"): device["cores"]})
            total[uuid, "count"] += 1
    return total


class Claims:
    """The claims of one test's namespace."""

    def __init__(self, ns):
        self.ns, self.api = ns, ns.api
        self.path = f"{RESOURCES}/namespaces/{ns.name}/resourceclaims"

    def create(self, name, *requests, **more):
        body = {"metadata": {"name": name}, "spec": {"devices": devices(*requests, **more)}}
        return self.api.create(self.path, body)

    def template(self, name, *requests, **more):
        spec = {"spec": {"devices": devices(*requests, **more)}}
        path = self.path.replace("resourceclaims", "resourceclaimtemplates")
        return self.api.create(path, {"metadata": {"name": name}, "spec": spec})

    def all(self):
        return self.api.items(self.path)

    def latest(self, claim):
        return self.api.get(f"{self.path}/{name_of(claim)}")

    def of(self, one):
        """The first claim of a bound pod."""
        one = self.api.get(self.ns.pod_path(one))
        named = one["status"].get("resourceClaimStatuses") or one["spec"]["resourceClaims"]
        return self.api.get(f"{self.path}/{named[0]['resourceClaimName']}")

    def wait_released(self):
        """With its pods gone, no claim may keep a device, or be kept from being deleted."""
        wait_for(
            lambda: not any(claim["status"] for claim in self.all()), "claims to be deallocated"
        )
        self.api.delete(self.path)
        wait_for(lambda: not self.all(), "claims to be deleted")

    def history(self, since):
        """The events of the namespace's claims and pods after a resourceVersion, in their order."""
        events = []
        for path in self.path, f"{self.ns.path}/pods":
            query = f"?watch=1&timeoutSeconds=1&resourceVersion={since}"
            with self.api.open("GET", path + query) as stream:
                events += map(json.loads, stream)
        return sorted(events, key=lambda event: int(event["object"]["metadata"]["resourceVersion"]))


def most_held(events):
    """The most that was booked at any one time, by (UUID, field of the node's card record)."""
    holds, most = {}, Counter()
    for event in events:
        thing = event["object"]
        read = held if thing["kind"] == "Pod" else claim_holds
        holds[thing["metadata"]["uid"]] = Counter() if event["type"] == "DELETED" else read(thing)
        most |= sum(holds.values(), Counter())
    return most
