import asyncio
import types

import pytest
from aiohttp import web

from dra.kube import client as client_module
from dra.kube.client import ApiError

NODES = "/api/v1/nodes"


@pytest.fixture
def pauses(monkeypatch):
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr(client_module, "asyncio", types.SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    return taken


@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_is_waited_out_also_for_a_write(server, client, pauses, status):
    server.refuse(status, retry_after=3, times=2)
    await client.request("POST", NODES, {"metadata": {"name": "a"}})
    assert (pauses, len(server.objects["nodes"])) == ([3, 3], 1)


@pytest.mark.parametrize(
    ("status", "header", "expected"),
    [(429, 6, [6, 6]), (429, 0, [0] * 10), (429, 60, []), (503, None, []), (403, 1, [])],
)
async def test_waiting_has_a_limit_and_needs_the_header(server, client, pauses, status, header, expected):
    server.refuse(status, header, times=100)
    with pytest.raises(ApiError) as raised:
        await client.get(NODES)
    assert (raised.value.status, pauses) == (status, expected)
    assert raised.value.pause(0.5) == (60 if header == 60 else 6 if header == 6 else 0.5)


async def test_a_list_is_paged_and_starts_over_if_its_first_page_expires(server, client, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    for name in "abcdef":
        server.put("nodes", {"metadata": {"name": name, "labels": {} if name == "c" else {"npu": "yes"}}})
    for requests in (3, 3 + 3):
        items = await client.items(NODES, labelSelector="npu=yes")
        assert ("".join(each["metadata"]["name"] for each in items), len(server.requests)) == (
            "abdef",
            requests,
        )
        server.intercept = lambda request: server.compact() if "continue" in request.query else None


async def test_a_custom_resource_and_its_status_take_merge_patches(server, client):
    path = "/apis/example.io/v1alpha1/widgets"
    await client.request("POST", path, {"metadata": {"name": "w"}, "spec": {"a": 1, "b": 2}})
    await client.request("PATCH", f"{path}/w", {"spec": {"a": None}})
    await client.request("PATCH", f"{path}/w/status", {"status": {"phase": "Ready"}})
    found = await client.find(f"{path}/w")
    assert (found["spec"], found["status"]) == ({"b": 2}, {"phase": "Ready"})
    assert server.requests[1].content_type == "application/merge-patch+json"
    assert await client.find(f"{path}/other") is None


@pytest.mark.parametrize("body", ["<html>Sign in</html>", "[]", "null"])
async def test_an_answer_that_is_not_the_api_servers_is_an_api_error(server, client, body):
    server.intercept = lambda request: web.Response(text=body)
    with pytest.raises(ApiError, match="not the API server's JSON"):
        await client.get(NODES)
