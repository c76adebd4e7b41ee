"""Holds the fake API server, and the objects of the property tests, to the real API server."""

import asyncio

import pytest
from hypothesis import given

from dra.kube.client import RESOURCE_API, Client
from tests.support import api_contract, odd_objects, odd_reading, real_node
from tests.support import cluster as clusters

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture(scope="module")
def server():
    """No controller runs, so nothing but the tests changes an object."""
    if obstacle := real_node.obstacle():
        pytest.skip(obstacle)
    with clusters.running(api_only=True) as running:
        yield running


@pytest.mark.parametrize("check", api_contract.CHECKS)
def test_the_real_server_keeps_the_contract(server, check):
    if check is api_contract.an_expired_watch_is_answered_with_200_and_an_error_event:
        server.restart("apiserver")  # its history begins anew
    with server.network():
        asyncio.run(api_contract.run(check, server.kubeconfig))


def test_the_real_server_accepts_the_odd_objects_and_we_read_its_answers(server):
    for path in (api_contract.CLAIMS, api_contract.SLICES):
        server.api("DELETE", path)
    server.api("POST", "/api/v1/nodes", {"metadata": {"name": odd_objects.NODE}})
    server.api("POST", f"{RESOURCE_API}/deviceclasses", odd_reading.CLASS)
    if server.get("ServiceAccount", "default") is None:
        server.api("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
    for path, each in zip((api_contract.CLAIMS, PODS), odd_reading.BYSTANDER, strict=True):
        server.api("POST", path, each)

    async def store_and_read(objects):
        api = api_contract.RawApi(server.kubeconfig)
        async with api.session, await Client.connect(server.kubeconfig) as client:
            for path, each in objects.items():
                await api.send("DELETE", f"{path}/odd", {"gracePeriodSeconds": 0})
                status, text = await api.send("POST", path, odd_objects.encoded(each))
                assert status == 201, text[:2000]
                if each.get("status"):
                    status, text = await api.send(
                        "PATCH", f"{path}/odd/status", odd_objects.encoded({"status": each["status"]})
                    )
                    assert status == 200, text[:2000]
            await odd_reading.read_everything(client)

    @odd_objects.seeded(100)
    @given(odd_objects.claims(), odd_objects.pods(), odd_objects.slices())
    def check(claim, pod, resource_slice):
        asyncio.run(
            store_and_read({api_contract.CLAIMS: claim, PODS: pod, api_contract.SLICES: resource_slice})
        )

    with server.network():
        check()
