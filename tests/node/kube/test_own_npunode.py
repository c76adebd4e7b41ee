import asyncio
from unittest.mock import AsyncMock

import pytest
from aiohttp import web

from dra.node.controllers import npunode
from dra.node.kube import own_npunode
from npu_observe.demo.fake_apiserver import refusal
from npu_observe.demo.fake_kubelet import FakeKubelet
from tests.support.node_harness import eventually


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(own_npunode, "WRITE_PAUSE_SECONDS", 0.02)


def status(core):
    return core.npu_node().get("status", {})


def states(core):
    return [each["state"] for each in status(core).get("devices", ())]


def writes(core):
    return [path for method, path, _ in core.requests if "npunodes" in path and method != "GET"]


@pytest.mark.parametrize("before", [{}, {"health": "alarm", "faultCodes": ["8118043C"]}])
async def test_a_failure_is_written_without_waiting_for_a_regular_sample(start, before):
    core = await start(scenario={"count": 1, "chips": {"0": before}}, interval=3600)
    await eventually(lambda: states(core) == ["unhealthy" if before else "free"])
    core.simulate(chips={"0": {"health": "critical", "faultCodes": ["80E18402"]}})
    await eventually(lambda: status(core)["devices"][0].get("failed"))


async def test_the_first_status_does_not_wait_for_a_regular_sample_either(start, monkeypatch):
    monkeypatch.setattr(FakeKubelet, "register", AsyncMock(return_value=None))  # only time ends the start-up
    core = await start(scenario={"count": 1}, ready=False, interval=3600)
    await eventually(core.npu_node)
    await asyncio.sleep(1)  # until the start-up's own changes have stopped waking the writer
    core.clock.skip(npunode.STARTUP_SECONDS)
    await eventually(lambda: states(core))


async def test_the_status_follows_the_chips_and_is_written_only_on_a_change(start):
    core = await start(scenario={"count": 3})
    await core.hold("train", 1)
    core.simulate(chips={"2": {"health": "critical", "faultCodes": ["80E18402"]}})
    await eventually(lambda: states(core) == ["free", "held", "unhealthy"])
    await eventually(lambda: [each.get("failed") for each in status(core)["devices"]] == [None, None, True])
    found = core.npu_node()
    core.api.put("npunodes", found | {"status": found["status"] | {"ofTheController": 1}})
    await core.sampled(3)
    before = status(core)

    node = core.api.objects["nodes"]["", core.name]["metadata"]
    assert [each["uid"] for each in found["metadata"]["ownerReferences"]] == [node["uid"]]
    assert before["devices"][2]["faultCodes"] == ["80E18402"]
    assert [each["pod"] for each in before["devices"][1]["holders"]] == ["train"]
    assert [each["type"] for each in before["conditions"] if each["status"] != "True"] == ["DevicesHealthy"]

    core.requests.clear()
    await core.sampled(5)
    await core.stop()
    core.clock.skip(3600)
    await core.start()
    await core.sampled(5)
    assert (writes(core), status(core)) == ([], before)

    core.api.put("npunodes", core.npu_node() | {"status": {"ofTheController": 1}})
    await eventually(lambda: status(core) == before)


async def test_all_else_works_without_the_definition_which_is_picked_up_later(site):
    core = await site(count=1)
    core.intercept = lambda request: refusal(404, "not found") if "npunodes" in request.path else None
    await core.start()
    await core.hold("train", 0)
    assert not writes(core)
    core.intercept = lambda request: None
    await eventually(lambda: states(core) == ["held"])


async def test_a_definition_that_drops_fields_causes_no_loop(site):
    core = await site(count=1)

    async def prune(request):
        body = await request.json()
        del body["status"]["devices"]
        return web.json_response(core.api.put("npunodes", core.npu_node() | {"status": body["status"]}))

    core.intercept = lambda request: prune(request) if request.path.endswith("node-1/status") else None
    await core.start()
    await eventually(lambda: status(core))
    await core.sampled(3)
    core.requests.clear()
    await core.sampled(5)
    assert not writes(core)


async def test_a_node_without_chips_gets_no_object_but_one_that_lost_them_says_so(site):
    core = await site(count=0)
    await core.start(ready=False)
    await asyncio.sleep(0.3)
    assert not writes(core)
    core.api.put("npunodes", {"metadata": {"name": core.name}, "spec": {}})
    core.clock.skip(20)
    await eventually(lambda: status(core))
    assert (status(core)["conditions"][0]["status"], status(core)["counts"]["total"]) == ("False", 0)
