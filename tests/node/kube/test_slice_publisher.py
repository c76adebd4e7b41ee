from aiohttp import web

from dra.hardware.vendor import Host
from dra.kube.objects import resourceslice
from dra.model.allocations import AllocatableDevice, SharingMode, TaintReason
from dra.model.devices import Mode, Policy
from dra.node.kube import slice_publisher
from dra.vendors.ascend.vendor import Ascend
from dra.vendors.simulated import presets
from npu_observe.demo import api_rules
from tests.support.node_harness import eventually


def writes(core):
    return sum(method == "PUT" and "resourceslices" in path for method, path, _ in core.requests)


def change_writes(core, monkeypatch, change):
    """Does to each stored slice what a webhook or a newer server might."""

    def put(resource, item, put=core.api.put):
        if resource == "resourceslices":
            change(item["spec"])
        return put(resource, item)

    monkeypatch.setattr(core.api, "put", put)


async def test_chips_return_after_the_slice_was_empty(site):
    core = await site(count=1)
    core.stripped = {"allowMultipleAllocations"}
    core.api.put("nodes", {"metadata": {"name": "node-1", "labels": {"vnpu-mode": "soft"}}})
    await core.start()
    assert core.published() == {}
    core.api.put("nodes", {"metadata": {"name": "node-1"}})
    await eventually(lambda: core.mode(0) == "full")
    assert core.node.state().not_alive == ()


async def test_a_slice_that_stays_wrong_makes_the_node_not_ready_until_it_is_right(start, monkeypatch):
    core = await start(scenario={"count": 2})
    change_writes(core, monkeypatch, lambda spec: spec.update(devices=spec["devices"][:1]))
    core.api.put("resourceslices", next(iter(core.api.objects["resourceslices"].values())))
    await eventually(lambda: writes(core) >= 2)
    core.clock.skip(slice_publisher.SETTLE_SECONDS + 1)
    assert (
        "the stored ResourceSlice is not what it should be: npu-1 is missing" in core.node.state().not_ready
    )
    monkeypatch.delattr(core.api, "put")
    await eventually(lambda: len(core.published()) == 2 and not core.node.state().not_ready)


async def test_endless_conflicts_make_the_node_not_ready(start, monkeypatch):
    core = await start(scenario={"count": 1})
    monkeypatch.setattr(core.api, "_write", lambda *_: web.json_response({"message": "modified"}, status=409))
    core.configure({0: "hard"})
    await eventually(lambda: any(method == "POST" and query for method, _, query in core.requests))
    core.clock.skip(slice_publisher.SETTLE_SECONDS + 1)
    assert any("npu-0 has the wrong attributes" in each for each in core.node.state().not_ready)


async def test_what_a_newer_server_adds_to_a_slice_is_no_difference(site, monkeypatch):
    def add_defaults(spec):
        spec["pool"]["newField"] = 1
        for device in spec["devices"]:
            device["newField"] = "default"

    core = await site({0: "soft"}, count=2)
    change_writes(core, monkeypatch, add_defaults)
    await core.start()
    await core.stop()
    await core.start()
    core.clock.skip(slice_publisher.SETTLE_SECONDS + 1)
    assert writes(core) == 0
    assert not any("ResourceSlice" in each for each in core.node.state().not_ready)


def test_a_slice_with_placeholders_stays_within_the_limit_for_taints(tmp_path):
    offers = [
        AllocatableDevice(
            device=presets.device(presets.PRESETS["910B4"], 64, number, "25.5.0"),
            sharing=SharingMode(Mode.SOFT, Policy.ELASTIC),
            share_count=2,
            taint=TaintReason.UNHEALTHY if number == 0 else None,
        )
        for number in range(40)
    ]
    slices = resourceslice.slices(offers, Ascend(Host(tmp_path)), taints=True, placeholders=True)
    assert [len(devices) for devices in slices] == [32 + 32, 32 + 8]
    assert len({device["name"] for devices in slices for device in devices}) == 104
    assert not any(api_rules.violation("resourceslices", {"spec": {"devices": each}}, 35) for each in slices)
