"""Bursts of claims and shares, with control killed before one of a bind's writes.

Control and its kube-scheduler run outside any pod here, so that they start again at once. The
burst is judged by the API server's own history. KERF_THOROUGH runs 21 bursts, in place of 3.
"""

import json
import os
import random
import re
import socket
import subprocess
import threading
from contextlib import ExitStack
from functools import partial

import pytest

from e2e.api import wait_for
from e2e.claims import GPU, Claims, booked, most_held, results, user, wants
from e2e.pods import container, name_of, node_of, pod
from e2e.proxy import Proxy
from e2e.standalone import running

NODES, CARDS, CARD_MIB, PODS = 2, 4, 16000, 36
SIZES = 3000, 4000, 6000, 8000
WRITES = {
    "finalizer": r"PATCH .*/resourceclaims/[^/]+$",
    "allocation": r"PUT .*/resourceclaims/.*/status$",
    "binding": r"POST .*/binding$",
}
ROUNDS = 7 if os.environ.get("KERF_THOROUGH") else 1
# Python writes this with spaces, so the claim's finalizer takes the binary encoding.
SETTING = {"opaque": {"driver": GPU, "parameters": {"kind": "GpuConfig", "sharing": {}}}}


class Scheduler:
    """kerf control behind a proxy, and a real kube-scheduler for the name by-hand."""

    def __init__(self, stack, cluster, ns, folder):
        self.stack, self.cluster, self.log = stack, cluster, folder / "control.log"
        self.proxy = stack.enter_context(Proxy(cluster, folder / "kubeconfig"))
        (folder / "settings.yaml").write_text("nvidia: {schedulerName: by-hand, dra: true}")
        self.flags = [f"--config={folder}/settings.yaml", f"--namespace={ns.name}"]
        self.flags += ["--extender-listen=127.0.0.1:19401"]
        # Before 1.33 the backoff after a failed bind is short, which keeps this test so.
        config = [cluster.binary, "scheduler-config", "--kube-version=1.32", *self.flags]
        config += [f"--kubeconfig={cluster.dir}/kubeconfig", f"--output={folder}/scheduler.yaml"]
        subprocess.run(config, check=True)
        self.start_control()
        program = os.environ.get("KERF_KUBE_SCHEDULER", "kube-scheduler")
        self.run(
            folder / "scheduler.log",
            program,
            f"--config={folder}/scheduler.yaml",
            "--secure-port=0",
        )

    def run(self, log, *command):
        return self.stack.enter_context(running(self.cluster.api.network(), log, *command))

    def start_control(self):
        flags = [f"--kubeconfig={self.proxy.kubeconfig}", f"--identity={socket.gethostname()}"]
        flags += ["--webhook-listen=", "--listen=127.0.0.1:19400", *self.flags]
        flags += [f"--without={name}" for name in ("lending", "slices", "fabric", "intel")]
        self.control = self.run(self.log, self.cluster.binary, "control", *flags)

    def kill_before(self, write, number):
        """Returns an event that is set once control has died in place of that write."""
        killed, left = threading.Event(), iter(range(number, -PODS * 100, -1))

        def intercept(method, path):
            if re.match(write, f"{method} {path}") and next(left) == 1:
                self.control.kill()
                killed.set()
                return 503, "{}"

        self.proxy.intercept = intercept
        return killed


@pytest.fixture
def scheduler(cluster, ns, make_node, tmp_path):
    card = {"count": 10, "devmem": CARD_MIB, "devcore": 100, "health": True}
    for n in range(NODES):
        cards = [card | {"id": f"GPU-far{n}-{i}", "index": i} for i in range(CARDS)]
        make_node(f"far{n}", json.dumps(cards))
        cluster.api.patch(f"/api/v1/nodes/far{n}", {"metadata": {"labels": {"far": "yes"}}})
    with ExitStack() as stack:
        yield Scheduler(stack, cluster, ns, tmp_path)
    log = (tmp_path / "control.log").read_text()
    assert "Sanitizer" not in log and "runtime error" not in log, log[-3000:]


def make_burst(claims, prefix, templates, dice):
    """Pods that ask for more than the cards hold, and the MiB of each by its name."""
    options = {"schedulerName": "by-hand", "nodeSelector": {"far": "yes"}}
    shared = claims.create(f"{prefix}-shared", wants(memory="4000Mi"), config=[SETTING])
    pods, sizes = [], {}
    for i in range(PODS):
        name, mib = f"{prefix}-{i}", dice.choice(SIZES)
        if i % 2:
            pods.append(pod(name, container(gpu=1, gpumem=mib), **options))
        elif i % 12:
            pods.append(user(name, templates[mib], **options))
        else:
            pods.append(user(name, shared, **options))
            mib = 4000
        sizes[name] = mib
    dice.shuffle(pods)
    return pods, sizes


def is_settled(claims, sizes):
    """Every pod is bound or fits nowhere, and every allocated claim has a bound pod."""
    pods = claims.api.items(f"{claims.ns.path}/pods")
    bound = {one["metadata"]["uid"]: one for one in pods if node_of(one)}
    allocated = [claim for claim in claims.all() if results(claim)]
    for claim in allocated:
        if not all(consumer["uid"] in bound for consumer in claim["status"]["reservedFor"]):
            return False
    used = most_held(
        [
            {"type": "ADDED", "object": one | {"kind": kind}}
            for kind, things in (("Pod", pods), ("Claim", allocated))
            for one in things
        ]
    )
    cards = [f"GPU-far{n}-{i}" for n in range(NODES) for i in range(CARDS)]
    room = max(CARD_MIB - used[card, "devmem"] for card in cards)
    return all(node_of(one) or sizes[name_of(one)] > room for one in pods) and bound


def test_bursts_overbook_nothing_and_strand_no_claim(cluster, ns, scheduler):
    claims = Claims(ns)
    templates = {mib: claims.template(f"t{mib}", wants(memory=f"{mib}Mi")) for mib in SIZES}
    for number, (name, write) in enumerate([*WRITES.items()] * ROUNDS):
        dice = random.Random(number)
        since = cluster.api.get(claims.path)["metadata"]["resourceVersion"]
        killed = scheduler.kill_before(write, dice.randint(1, 5))
        manifests, sizes = make_burst(claims, f"b{number}", templates, dice)
        pods = ns.create_all(manifests)
        assert killed.wait(60), f"burst {number} made too few writes of a {name}"
        scheduler.control.wait()
        scheduler.start_control()
        for one in [one for one in pods if node_of(ns.latest(one))][:3]:
            ns.delete(one, force=True)

        bound = wait_for(
            partial(is_settled, claims, sizes), f"burst {number} to settle", period=0.3
        )
        assert 15 <= len(bound) < PODS - 3
        for one in bound.values():
            if "resourceClaims" in one["spec"]:
                claim = claims.of(one)
                assert one["metadata"]["uid"] in {c["uid"] for c in claim["status"]["reservedFor"]}
                assert booked(claim)[0]["id"].startswith(f"GPU-{node_of(one)}-")
        ns.empty()
        claims.wait_released()
        most = most_held(claims.history(since))
        assert CARD_MIB - 3000 < max(most[key] for key in most if key[1] == "devmem") <= CARD_MIB
