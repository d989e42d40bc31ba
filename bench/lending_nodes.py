"""A stand-in cluster in which every node lends, and whose server keeps what control writes."""

import itertools
import json
import queue
import uuid
from datetime import UTC, datetime
from urllib.parse import urlsplit

from stand_in import Collection, Handler, Object, StandIn, card_id, node, node_name

# isort: split
from e2e.api import wait_for

NODES = "/api/v1/nodes"
METRICS = "/apis/slo.koordinator.sh/v1alpha1/nodemetrics"
TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha1/noderesourcetopologies"
CONFIG_MAPS = "/api/v1/namespaces/koordinator-system/configmaps"
CONFIG = {
    "colocation-config": {"enable": True, "degradeTimeMinutes": 60},
    "cpu-normalization-config": {"enable": True, "defaultRatio": 1.2},
}
CPU_INFO = {"cpuModel": "Intel(R) Xeon(R) Platinum 8275CL CPU @ 3.00GHz", "turboEnabled": True}


def merge(old: Object, patch: Object) -> Object:
    merged = dict(old)
    for key, value in patch.items():
        merged[key] = merge(old.get(key, {}), value) if isinstance(value, dict) else value
    return {key: value for key, value in merged.items() if value is not None}


def usage(millicores: int, mebibytes: int, cards: list[str] | None = None) -> Object:
    amounts = {"gpu-core": "35", "gpu-memory": "4294967296", "gpu-memory-ratio": "5"}
    on_card = {f"koordinator.sh/{name}": amount for name, amount in amounts.items()}
    devices = [
        {"type": "gpu", "id": card, "minor": minor, "resources": on_card}
        for minor, card in enumerate(cards or [])
    ]
    resources = {"cpu": f"{millicores}m", "memory": str(mebibytes << 20)}
    return {"resources": resources} | ({"devices": devices} if devices else {})


def aggregates(millicores: int, mebibytes: int) -> list[Object]:
    each = {name: usage(millicores, mebibytes) for name in ("avg", "p50", "p90", "p95", "p99")}
    return [{"duration": duration, "usage": each} for duration in ("300s", "600s", "1800s")]


def config_map(_: int) -> Object:
    data = {key: json.dumps(value) for key, value in CONFIG.items()}
    metadata = {"name": "slo-controller-config", "namespace": "koordinator-system", "uid": "c"}
    return {"metadata": metadata, "data": data}


def lending_node(n: int) -> Object:
    capacity = {"cpu": "98", "memory": "1040Gi"}
    more = {"metadata": {"uid": str(uuid.UUID(int=n))}, "status": {"capacity": capacity}}
    return merge(node(n), more)


def topology(n: int) -> Object:
    resources = [
        {"name": name, "capacity": amount, "allocatable": amount, "available": amount}
        for name, amount in (("cpu", "49"), ("memory", "520Gi"))
    ]
    annotations = {"node.koordinator.sh/cpu-basic-info": json.dumps(CPU_INFO)}
    return {
        "metadata": {"name": node_name(n), "annotations": annotations},
        "topologyPolicies": ["None"],
        "zones": [{"name": f"node-{z}", "type": "Node", "resources": resources} for z in (0, 1)],
    }


class LendingCluster(StandIn):
    request_queue_size = 128  # a connection for each request, and control makes many at once

    def __init__(self, n_nodes: int, pods: Collection) -> None:
        super().__init__((n_nodes, lending_node), pods)
        self.RequestHandlerClass = Keeper
        self.pods, self.round = pods, 0
        self.versions = itertools.count(2)
        self.numbers = {node_name(n): n for n in range(n_nodes)}
        self.patches: dict[tuple[str, int], Object] = {}
        self.offered: set[tuple[str, int]] = set()  # what has been given batch-cpu in this round
        self.makers = {NODES: lending_node, METRICS: self.node_metric, TOPOLOGIES: topology}
        self.collections[CONFIG_MAPS] = 1, config_map
        for path in self.makers:
            self.collections[path] = n_nodes, lambda n, path=path: self.stored(path, n)  # type: ignore[misc]
            self.changes[path] = queue.Queue()

    def stored(self, path: str, n: int) -> Object:
        thing = merge(self.makers[path](n), self.patches.get((path, n), {}))
        return merge(thing, {"metadata": {"resourceVersion": str(next(self.versions))}})

    def node_metric(self, n: int) -> Object:
        """As the agent reports. Each round's usage is far enough from the last to need writes."""
        n_pods, make_pod = self.pods
        names = [make_pod(p)["metadata"] for p in range(n, n_pods, self.n_nodes)]
        each = 900 + n % 100 + 1500 * self.round
        pods = [
            {"namespace": name["namespace"], "name": name["name"], "priority": "koord-prod"}
            | {"qos": "LS", "podUsage": usage(each + p, 9000 + p, [card_id(n, p % 8)])}
            for p, name in enumerate(names)
        ]
        cpu, memory = 1500 + each * len(pods), 6000 + 9000 * len(pods)
        status = {
            "updateTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "reporter": "kerf",
            "nodeMetric": {
                "nodeUsage": usage(cpu, memory, [card_id(n, c) for c in range(8)]),
                "systemUsage": usage(1500, 6000),
                "aggregatedNodeUsages": aggregates(cpu, memory),
                "aggregatedSystemUsages": aggregates(1500, 6000),
            },
            "podsMetric": pods,
            "prodReclaimableMetric": {"resource": usage(8000, 30000)},
            "prodPeakMetric": {"resource": usage(cpu, memory)},
        }
        metadata = {"name": node_name(n), "annotations": {"kerf.io/guard": "{}"}}
        return {"metadata": metadata, "spec": {}, "status": status}

    def report_again(self) -> None:
        self.round += 1
        self.offered.clear()
        for n in range(self.n_nodes):
            self.show("MODIFIED", self.stored(METRICS, n), METRICS)

    def wait_for_offers(self) -> None:
        """A watch that control opens anew loses an event here, so stragglers report again."""
        wanted = {(path, n) for path in (NODES, TOPOLOGIES) for n in range(self.n_nodes)}
        counts = [-1]

        def all_offered() -> bool:
            missing = wanted - self.offered
            counts.append(len(missing))
            if counts[-1] == counts[-2] and self.changes[METRICS].empty():
                for _, n in sorted(missing)[:50]:
                    self.show("MODIFIED", self.stored(METRICS, n), METRICS)
            return not missing

        wait_for(all_offered, "every node's and zone's offer", 900, period=2)


class Keeper(Handler):
    """Reads and patches single objects, and shows each patch to the watch."""

    server: LendingCluster

    def find(self) -> tuple[str, int] | None:
        path, _, name = urlsplit(self.path).path.removesuffix("/status").rpartition("/")
        return (path, self.server.numbers[name]) if path in self.server.makers else None

    def answer(self, thing: Object) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(thing).encode())

    def do_GET(self) -> None:
        if key := self.find():
            self.answer(self.server.stored(*key))
        else:
            super().do_GET()

    def do_PATCH(self) -> None:
        if not (key := self.find()):
            super().do_PATCH()
            return
        patch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.patches[key] = merge(self.server.patches.get(key, {}), patch)
        thing = self.server.stored(*key)
        self.answer(thing)
        self.server.show("MODIFIED", thing, key[0])
        if "kubernetes.io/batch-cpu" in json.dumps([patch.get("status"), patch.get("zones")]):
            self.server.offered.add(key)
