"""A node that is cut into slices: what it publishes, what its cards really hold, and plans."""

import json
import re
import subprocess

from e2e.api import wait_for
from e2e.cluster import ROOT
from e2e.pods import container, name_of, pod

LABEL = "nos.nebuly.com/gpu-partitioning"
SLICES, SPEC = "kerf.io/slices", "kerf.io/spec-slices"
PLAN, APPLIED = (f"nos.nebuly.com/{part}-partitioning-plan" for part in ("spec", "status"))
FAILED = "kerf.io/failed-plan"
RULES, ASKED, STATUS = (f"kerf.io/{part}-modes" for part in ("card", "spec", "status"))
COUNT, OWN_COUNTS = "nos.nebuly.com/spec-gpu-", "kerf.io/spec-counts"
LOOP = "exec gpu-probe --loop"


def slice_pod(name, resource, then=LOOP, **options):
    """`resource` is such as mig-1g.5gb or gpu-10gb. The pod keeps a process on its slice."""
    return pod(name, container(then=then, **{resource: 1}), **options)


def assert_undisturbed(ns, pod):
    """Its loop, which prints every error, goes on."""

    def rounds():
        return re.findall(r"(?m)^loop \d+: (\w+)", ns.cluster.log(ns.latest(pod), "main"))

    before = len(rounds())
    wait_for(lambda: len(rounds()) > before, f"{name_of(pod)} to go on")
    assert set(rounds()) == {"ok"}


class CutNode:
    def __init__(self, cluster, name):
        self.cluster, self.name, self.path = cluster, name, f"/api/v1/nodes/{name}"

    def annotations(self):
        return self.cluster.api.get(self.path)["metadata"]["annotations"]

    def annotate(self, changes):
        self.cluster.api.patch(self.path, {"metadata": {"annotations": changes}})

    def label(self, value, key=LABEL):
        self.cluster.api.patch(self.path, {"metadata": {"labels": {key: value}}})

    def events(self, reason):
        return self.cluster.events({"metadata": {"name": self.name}}, reason)

    def layouts(self):
        return {card["id"]: card for card in json.loads(self.annotations().get(SLICES, "[]"))}

    def shared(self):
        return {card["id"] for card in self.cluster.cards(self.name)}

    def sim(self, *args):
        state = {"KERF_SIM_STATE": self.cluster.dir / self.name / "sim"}
        command = [ROOT / "build/sim/kerf-sim", *map(str, args)]
        return subprocess.check_output(command, env=state, text=True).splitlines()

    def modes(self):
        """The cards that are in MIG mode or exclusive, by the simulator's word."""
        return {line.split()[1] for line in self.sim("list") if "mig=0 exclusive=0" not in line}

    def hardware(self, card):
        """{(profile, start): UUID} by the simulator's word. One with no UUID is half made."""
        [slot] = [line.split()[0] for line in self.sim("list") if card in line]
        rows = [line.replace("+", ".").split() for line in self.sim("instances")]
        return {(row[1], int(row[2])): " ".join(row[4:]) for row in rows if row[0] == slot}

    def devices_of(self, ns, pod, container="main"):
        """The UUIDs of the MIG devices whose capability nodes the pod's container has."""
        minors = dict(line.split() for line in self.sim("mig-minors"))
        cards = {line.split()[0]: re.search(r"minor=(\d+)", line)[1] for line in self.sim("list")}
        nodes, found = ns.device_nodes(pod, container), []
        for slot, _, _, instance, *uuids in map(str.split, self.sim("instances")):
            key = f"gpu{cards[slot]}/gi{instance.removeprefix('id=')}/ci0/access"
            found += uuids if f"nvidia-cap{minors[key]}" in nodes else []
        return found

    def offered(self, card):
        """The same by the agent's, of the slices that kubelet lists."""
        slices = self.layouts().get(card, {}).get("slices", [])
        return {(s["profile"], s["start"]): s.get("uuid") for s in slices if s.get("listed")}

    def wait_settled(self, cards):
        """Waits until these cards can be cut, and the MIG ones have had their first plan."""

        def settled():
            now = self.annotations()
            layouts = {card["id"]: card for card in json.loads(now.get(SLICES, "[]"))}
            new = [uuid for uuid, card in layouts.items() if not card.get("mps")]
            new = [uuid for uuid in new if uuid not in now.get(SPEC, "")]
            healthy = {uuid for uuid, card in layouts.items() if card.get("health")}
            return healthy == set(cards) and not new and now.get(PLAN) == now.get(APPLIED)

        wait_for(settled, f"{len(cards)} cards that can be cut", period=0.05)

    def plan(self, card, cuts):
        """Writes a plan as control would, for one card, and yields its id."""
        now = self.annotations()
        others = [other for other in json.loads(now.get(SPEC, "[]")) if other["id"] != card]
        slices = [{"profile": profile, "start": start} for profile, start in cuts]
        number = str(int(now.get(PLAN, 0)) + 1)
        self.annotate({SPEC: json.dumps([*others, {"id": card, "slices": slices}]), PLAN: number})
        return number

    def outcome(self, number):
        now = self.annotations()
        return next((key for key in (APPLIED, FAILED) if now.get(key) == number), None)

    def apply(self, card, cuts):
        number = self.plan(card, cuts)
        return wait_for(lambda: self.outcome(number), f"plan {number} to end", period=0.02)

    def restore(self):
        """Removes the label, the rules and the plan, and waits until the cards are as they were."""
        self.label(None)
        self.annotate({RULES: None})
        gone = {SLICES, STATUS, ASKED}
        wait_for(lambda: not (gone & self.annotations().keys() or self.modes()), "no more slices")
        ours = [key for key in self.annotations() if key.startswith("nos.nebuly.com/spec-")]
        self.annotate(dict.fromkeys([*ours, SPEC, OWN_COUNTS]))
