"""The Redfish client against DMTF's mockup server, with its mockup public-composability.

That server stores what is patched, and accepts actions without doing them. So where a block is to
move, the test patches it there. The nodes have no kubelet.
"""

import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from e2e.api import wait_for
from e2e.fabric import Control, Request, installed_generation, offer

SERVER, MOCKUP = (os.environ.get(f"KERF_REDFISH_MOCKUP{end}") for end in ("_SERVER", ""))
PYTHON = os.environ.get("KERF_REDFISH_MOCKUP_PYTHON", sys.executable)  # with the server's needs
pytestmark = pytest.mark.skipif(
    not (SERVER and MOCKUP), reason="needs KERF_REDFISH_MOCKUP_SERVER and KERF_REDFISH_MOCKUP"
)
BLOCK = "/redfish/v1/CompositionService/ResourceBlocks/OffloadBlock9"
GPU, MODEL = f"{BLOCK}/Processors/Block9GPU", "VID2000"

# Both have a disk that is in the GPU's zone, but only the second has its processors there.
FAR, NEAR = "gpu1.example.com", "gpu2.example.com"
SYSTEMS = {FAR: "/redfish/v1/Systems/ComposedSystem", NEAR: "/redfish/v1/Systems/ComposedSystem2"}


class Mockup:
    def __init__(self, api, port, authority, log):
        self.api, self.port, self.log = api, port, log
        self.tls = ssl.create_default_context(cafile=authority)

    def call(self, method, path, body=None):
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        with self.api.network(), closing(connection):
            connection.request(method, path, body and json.dumps(body))
            response = connection.getresponse()
            assert response.status in (200, 204)
            return json.load(response) if method == "GET" else None

    def patch(self, path, **properties):
        self.call("PATCH", path, properties)

    def claim(self):
        block = self.call("GET", BLOCK)
        return block["CompositionStatus"]["Reserved"], block.get("Client")

    def is_up(self):
        try:
            return self.call("GET", "/redfish/v1/")
        except ConnectionRefusedError:
            return False

    def wait_action(self, node, action):
        target = f'POST {SYSTEMS[node]}/Actions/ComputerSystem.{action} HTTP/1.1" 204'
        wait_for(lambda: target in self.log.read_text(), action)


@pytest.fixture
def mockup(cluster, tmp_path, create_object):
    """With a control that uses it. Each system has its node's name without the domain."""
    secret = tmp_path / "secret"
    secret.mkdir()
    for name in "username", "password":
        (secret / name).write_text(f"mockup-{name}")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mockup"
    make += " -addext subjectAltName=IP:127.0.0.1 -out secret/ca.crt -keyout key"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    with cluster.api.network(), socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [PYTHON, "-B", Path(SERVER) / "redfishMockupServer.py", "--short-form", "--ssl"]
    command += ["--host=127.0.0.1", f"--port={port}", f"--dir={MOCKUP}"]
    command += [f"--cert={secret / 'ca.crt'}", f"--key={tmp_path / 'key'}"]
    service = Mockup(cluster.api, port, secret / "ca.crt", tmp_path / "mockup.log")
    with open(service.log, "w") as log, cluster.api.network():
        server = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        wait_for(lambda: server.poll() is not None or service.is_up(), "the mockup server")
        assert server.poll() is None, service.log.read_text()
        for node, system in SYSTEMS.items():
            service.patch(system, HostName=node.partition(".")[0])
            create_object("/api/v1/nodes", {"metadata": {"name": node}})
            offer(cluster, node, 0)
        flags = [f"--fabric-endpoint=127.0.0.1:{port}", f"--fabric-secret-dir={secret}"]
        with Control(cluster, tmp_path, "--fabric-provider=redfish", *flags):
            yield service
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def ask(cluster, ns):
    scope = ns.name if installed_generation(cluster) == 1 else None
    return lambda node: Request(cluster, scope, "gpu", MODEL, 1, node)


@pytest.mark.parametrize(
    "node, path, properties, reason",
    [
        (NEAR, BLOCK, {"Client": "another tenant"}, "is another client's"),
        (FAR, BLOCK, {"Client": ""}, "is in no zone that has all of the node's blocks"),
        (NEAR, BLOCK, {"Status": {"State": "Disabled"}}, "is Disabled"),
        (NEAR, GPU, {"Status": {"State": "Absent"}}, "has a GPU that is Absent"),
    ],
    ids=["client", "zone", "disabled", "absent"],
)
def test_a_block_that_will_not_do_is_left_alone(mockup, ask, node, path, properties, reason):
    mockup.patch(path, **properties)
    request = ask(node)
    request.wait_said(f"no free {MODEL} for node {node}: OffloadBlock9 {reason}")
    request.delete()
    assert mockup.claim() == (False, properties.get("Client"))


def test_a_node_is_found_without_its_domain_and_gets_a_block_and_returns_it(cluster, mockup, ask):
    own = mockup.call("GET", SYSTEMS[NEAR])["Links"]["ResourceBlocks"]

    def compose(state, *blocks):
        mockup.patch(BLOCK, CompositionStatus={"CompositionState": "Composing"})
        mockup.patch(SYSTEMS[NEAR], Links={"ResourceBlocks": [*own, *blocks]})
        mockup.patch(BLOCK, CompositionStatus={"CompositionState": state})

    mockup.patch(BLOCK, Client="")
    request = ask(NEAR)
    mockup.wait_action(NEAR, "AddResourceBlock")
    request.wait_said("the fabric does not keep what is written to it")
    assert mockup.claim() == (True, f"kerf/{NEAR}")
    compose("Composed", {"@odata.id": BLOCK})
    request.wait_said("waiting for kubelet")
    offer(cluster, NEAR, 1)
    request.wait_online(1)

    cluster.api.delete(request.path)
    mockup.wait_action(NEAR, "RemoveResourceBlock")
    compose("Unused")
    request.wait_said("recount")
    offer(cluster, NEAR, 0)
    request.wait_gone()
    assert mockup.claim() == (False, "")
