"""What an agent's account may not do, and what a client may not cost a listener."""

import os
import socket
import ssl
from contextlib import ExitStack, suppress

import pytest

from e2e import grpc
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
    for node in cluster.nodes:
        cluster.api.accepts("POST", leases, {"metadata": {"name": f"kerf-usage-{node}"}})
    assert allowed(f"{leases}/kerf-usage-node1", note)
    assert not allowed(f"{leases}/kerf-usage-node2", note)
    assert not allowed(f"{leases}/kerf-scheduler", note)
    assert not allowed("/api/v1/nodes/node1", '{"metadata":{"labels":{"a":"b"}}}')
    assert not allowed("/api/v1/nodes/node1", '{"spec":{"unschedulable":true}}')


def capped(cluster, *args, env=()):
    """The release build, since a sanitizer's own memory would drown the figure."""
    command = ["env", *env, "prlimit", f"--data={96 << 20}", ROOT / "build/kerf", *args]
    command += [f"--kubeconfig={cluster.dir}/kubeconfig"]
    return running(cluster.api.network(), cluster.dir / "capped.log", *command)


@pytest.mark.parametrize(
    "port, path, most", [(9396, "/filter", 8 << 20), (9443, "/webhook", 8 << 20), (9395, "/", 0)]
)
def test_unfinished_requests_fit_in_a_memory_cap_and_lock_nobody_out(cluster, port, path, most):
    network = cluster.api.network
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE

    def send(length, body, ending=b"\r\n"):
        with network():
            client = socket.create_connection(("127.0.0.1", port), timeout=30)
        client = held.enter_context(tls.wrap_socket(client) if port == 9443 else client)
        head = f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n".encode()
        with suppress(OSError):
            client.sendall(head + ending + body)
        return client

    def status(client):
        """0 if the server has hung up."""
        with suppress(ConnectionError, ssl.SSLError):
            return int(client.recv(12)[9:] or 0)
        return 0

    def is_up():
        with suppress(OSError):
            return status(send(0, b""))

    flags = "--identity=bystander", "--namespace=kerf"
    with capped(cluster, "control", *flags) as control, ExitStack() as held:
        wait_for(lambda: metric(network(), "127.0.0.1:9395", "kerf_ledger_pods"), "control")
        wait_for(is_up, "the listener")
        large = [send(most, b" " * (most - 1)) for _ in range(30 if most else 0)]
        small = [send(most, b"", ending=b"X: " + b"x" * 15000) for _ in range(400)]
        assert status(send(most + 1, b"")) == 413
        assert status(send(0, b"", ending=b"X: " + b"x" * 17000 + b"\r\n\r\n")) in (400, 413)
        if most:
            assert status(send(101, b"[" * 101)) == 400
        assert {status(client) for client in large + small[:100]} == {0}
        assert metric(network(), "127.0.0.1:9395", "kerf_ledger_pods")
        assert control.poll() is None and mebibytes(control.pid, "VmHWM") < 64


def test_unfinished_grpc_calls_fit_in_a_memory_cap_and_lock_nobody_out(
    cluster, make_node, tmp_path
):
    make_node("lone", "[]")
    path = tmp_path / "device-plugins/nvidia-gpu.sock"
    path.parent.mkdir()
    flags = [f"--{flag}={tmp_path}" for flag in ("kubelet-dir", "state-dir", "host-root")]
    env = f"LD_LIBRARY_PATH={ROOT}/build/sim", "KERF_SIM_GPUS=t4"

    def is_dropped_after(streams, mib):
        """Sends that much on each stream, as fast as flow control allows, and ends none."""
        client = held.enter_context(grpc.unix_socket("connect", path))
        client.settimeout(30)
        replies = grpc.frames(client)
        with suppress(ConnectionError, StopIteration):
            client.sendall(grpc.PREFACE + grpc.frame(grpc.SETTINGS, 0, 0))
            for stream in range(1, 2 * streams, 2):
                client.sendall(grpc.headers(stream, {":path": "/v1beta1.DevicePlugin/Allocate"}))
                for _ in range(32 * mib):
                    two = grpc.frame(grpc.DATA, 0, stream, bytes(16384)) * 2
                    client.sendall(two + grpc.frame(grpc.PING, 0, 0, bytes(8)))
                    while next(replies)[0] != grpc.PING:
                        pass
            return False
        return True

    with (
        capped(cluster, "agent", "--node-name=lone", *flags, env=env) as agent,
        ExitStack() as held,
    ):
        wait_for(path.exists, "the agent's socket")
        assert is_dropped_after(streams=1, mib=5) and is_dropped_after(streams=64, mib=3)
        assert not any(is_dropped_after(streams=1, mib=3) for _ in range(40))
        assert not any(is_dropped_after(streams=64, mib=0) for _ in range(300))
        assert grpc.call(path, "DevicePlugin/GetDevicePluginOptions")
        assert len(os.listdir(f"/proc/{agent.pid}/fd")) < 80
        assert agent.poll() is None and mebibytes(agent.pid, "VmHWM") < 48
