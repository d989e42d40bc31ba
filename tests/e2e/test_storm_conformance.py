"""The real API server does what the storm's own does: see storm/conformance.py."""

import json
from contextlib import closing

import pytest
from storm.conformance import CASES

from e2e.api import wait_for


class Real:
    def __init__(self, api, namespace):
        self.api, self.namespace = api, namespace

    def call(self, method, url, body=None, kind=None):
        headers = {"Content-Type": kind if method == "PATCH" else "application/json"}
        connection = self.api.connection()
        connection.request(method, url, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        text = response.read().decode()
        self.api.idle.append(connection)
        return response.status, json.loads(text) if text.startswith("{") else text

    def events(self, url, count):
        with closing(self.api.connection()) as connection:
            connection.request("GET", url)
            response = connection.getresponse()
            return [json.loads(response.readline()) for _ in range(count)]

    def compact(self):
        """A CRD's watch cache begins when the CRD is made, and so has no older version."""


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_real_api_server(cluster, case):
    api = cluster.api
    made = api.create("/api/v1/namespaces", {"metadata": {"generateName": "conformance-"}})
    namespace = made["metadata"]["name"]
    path = f"/api/v1/namespaces/{namespace}"
    wait_for(lambda: api.accepts("GET", f"{path}/serviceaccounts/default"), "a ServiceAccount")
    try:
        case(Real(api, namespace))
    finally:
        api.delete(f"{path}/pods?gracePeriodSeconds=0")
        api.delete(path)
