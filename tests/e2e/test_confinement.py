"""What an agent's account may not do, and what a client may not cost a listener."""

import socket
import urllib.request
from contextlib import ExitStack, suppress

import pytest

from e2e.api import wait_for
from e2e.cluster import ROOT
from e2e.pods import name_of
from e2e.standalone import mebibytes, metric, running


def test_an_agent_can_change_no_node_but_its_own(cluster):
    owner = {"kind": "Pod", "apiVersion": "v1", "name": name_of(cluster.agent("node1"))}
    path = "/api/v1/namespaces/kerf/serviceaccounts/kerf-agent/token"
    token = cluster.api.create(path, {"spec": {"boundObjectRef": owner}})["status"]["token"]

    def allowed(target, patch):
        command = ["curl", "--silent", "--noproxy", "*", "--cacert", cluster.dir / "server.crt"]
        command += ["--oauth2-bearer", token, "--request", "PATCH", "--data", patch]
        command += ["--header", "Content-Type: application/merge-patch+json"]
        reply = cluster.script("exec", *command, f"https://127.0.0.1{target}?dryRun=All")
        assert '"Failure"' not in reply or "kerf's agent may" in reply, reply
        return '"Failure"' not in reply

    note = '{"metadata":{"annotations":{"a":"b"}}}'
    leases = "/apis/coordination.k8s.io/v1/namespaces/kerf/leases"
    assert allowed("/api/v1/nodes/node1", note) and allowed(f"{leases}/kerf-agent-node1", note)
    assert not allowed("/api/v1/nodes/node2", note)
    assert not allowed(f"{leases}/kerf-agent-node2", note)
    assert not allowed(f"{leases}/kerf-scheduler", note)
    assert not allowed("/api/v1/nodes/node1", '{"metadata":{"labels":{"a":"b"}}}')
    assert not allowed("/api/v1/nodes/node1", '{"spec":{"unschedulable":true}}')


def test_unfinished_requests_fit_in_a_memory_cap_and_lock_nobody_out(cluster):
    """The release build, since a sanitizer's own memory would drown the figure."""
    network, address = cluster.api.network, ("127.0.0.1", 9396)
    command = ["prlimit", f"--data={96 << 20}", ROOT / "build/kerf", "control", "--webhook-listen="]
    command += [f"--kubeconfig={cluster.dir}/kubeconfig", "--identity=bystander"]
    command += ["--namespace=kerf"]
    with running(network(), cluster.dir / "capped.log", *command) as control, ExitStack() as held:
        wait_for(lambda: metric(network(), "127.0.0.1:9395", "kerf_ledger_pods"), "control")
        head = b"POST /filter HTTP/1.1\r\nHost: a\r\nContent-Length: 8000000\r\n\r\n"
        clients = []
        for n in range(400):
            with network():
                clients.append(held.enter_context(socket.create_connection(address, timeout=30)))
            with suppress(ConnectionError):
                clients[-1].sendall(head + b" " * (7_000_000 if n < 30 else 10))
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with network(), pytest.raises(urllib.error.HTTPError, match="400"):
            direct.open("http://127.0.0.1:9396/filter", b"not JSON", timeout=30)
        with suppress(ConnectionError):
            assert clients[40].recv(1) == b""
        assert control.poll() is None and mebibytes(control.pid, "VmHWM") < 64
