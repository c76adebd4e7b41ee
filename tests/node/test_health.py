import asyncio

import pytest

from dra.kubelet import sockets
from dra.kubelet.protos import health_pb2
from dra.model.reports import Event
from dra.node.controllers import reset
from tests.support import simulation
from tests.support.node_env import hard, soft
from tests.support.node_harness import eventually

FAILED = {"health": "critical", "faultCodes": ["80E18402"]}
RESETTABLE = {"health": "alarm", "faultCodes": ["80E18005"]}
INFERENCE_CARDS = {"model": "300I-Duo", "count": 4}  # a reset hits a card's two chips


async def told(stream, name, status):
    async for response in stream:
        found = next(each for each in response.devices if each.device.device_name == name)
        if found.health == status:
            return found
    raise AssertionError("the stream ended")


async def test_verdict_stream_events_and_slice_agree_and_the_chip_comes_back(start):
    core = await start({0: "soft"})
    await core.hold("tenant", 0, **soft())
    service = health_pb2.DESCRIPTOR.services_by_name["DRAResourceHealth"]
    stream = sockets.caller(core.kubelet.channel, service, "NodeWatchResources")(health_pb2.WatchRequest())
    core.simulate(chips={"0": FAILED})
    assert "80E18402" in (await told(stream, "npu-0", health_pb2.UNHEALTHY)).message
    await eventually(lambda: core.taint(0) == "unhealthy" and len(core.events("DeviceUnhealthy")) == 2)
    assert [event["involvedObject"]["name"] for event in core.events("DeviceUnhealthy")] == [
        "node-1",
        "tenant",
    ]
    assert (core.chip(0).healthy, core.chip(0).schedulable, core.chip(1).healthy) == (False, False, True)
    assert "takes no new claims: the chip's health is critical" in await core.refusal("late", 0, **soft(10))
    tolerant = core.tenant("diagnosis", 0, **soft(10))
    tolerant["spec"]["devices"]["requests"][0]["exactly"]["tolerations"] = [{"operator": "Exists"}]
    assert not (await core.prepare(tolerant)).error
    core.simulate(chips={})
    await told(stream, "npu-0", health_pb2.HEALTHY)
    await eventually(lambda: core.taint(0) is None and core.events("DeviceRecovered"))
    assert not core.operations("evict")


async def test_without_taints_a_sick_chip_is_never_in_the_slice(site):
    core = await site(chips={"2": FAILED})
    core.stripped = {"taints"}
    await core.start()
    assert not any(
        b'"npu-2"' in line for _, resource, line in core.api._history if resource == "resourceslices"
    )
    assert len(core.published()) == 7
    assert "DRADeviceTaints" in core.notices("FeatureGateOff")[0]
    core.simulate(chips={})
    await eventually(lambda: core.mode(2) == "full")


async def test_an_operator_can_change_a_fault_codes_level(start):
    core = await start(scenario={"chips": {"0": FAILED}})
    core.configure({}, health={"faultLevels": {"0x80e18402": "Ignore"}})
    await eventually(lambda: core.chip(0).healthy and core.taint(0) is None)


async def test_pods_are_moved_off_a_failed_chip_but_not_off_a_cordoned_or_silent_one(start):
    core = await start(evict_from_failed=True, reset_failed=True, scenario=INFERENCE_CARDS)
    for number, name in enumerate(("failed", "cordoned", "unknown", "silent")):
        core.run(await core.hold(name, number))
    cordoned = {"health": "alarm", "faultCodes": ["8118043C"]}
    core.simulate(
        chips={"0": FAILED, "1": cordoned, "2": {"health": "unknown"}, "3": {"calls": {"read": "error"}}}
    )
    await eventually(lambda: core.events("PodEvicted") and core.chip(3).reading is None)
    assert {name for _, name in core.api.objects["pods"]} == {"cordoned", "unknown", "silent"}
    assert [(each.ref.name, each.devices) for each in core.operations("evict")] == [("failed", ("npu-0",))]
    assert [core.chip(n).healthy for n in range(4)] == [False, False, None, None]
    assert not simulation.resets(core.state_dir)


async def test_a_reset_waits_for_its_whole_group_and_withdraws_it_first(start, monkeypatch):
    monkeypatch.setattr(reset, "LEAST_NOTICE_SECONDS", 0.6)
    core = await start(reset_failed=True, scenario=INFERENCE_CARDS)
    neighbour = await core.hold("neighbour", 1)
    core.simulate(chips={"0": {**RESETTABLE, "resetCures": True}})
    await eventually(lambda: core.taint(0))
    await asyncio.sleep(1)
    assert not simulation.resets(core.state_dir)
    hardware, refused = core.node.context.hardware, asyncio.Event()

    async def slow_reset(device, reset=hardware.reset):
        await refused.wait()
        await reset(device)

    monkeypatch.setattr(hardware, "reset", slow_reset)
    await core.unprepare(neighbour)
    await eventually(lambda: core.chip(1).schedulable is False)
    assert "is being reset" in await core.refusal("late", 1)
    refused.set()
    (operation,) = await eventually(lambda: core.operations("reset"))
    assert (operation.devices, operation.work.error) == (("npu-0", "npu-1"), None)
    told = [each.device for each in core.reports if isinstance(each, Event) and each.reason == "DeviceReset"]
    assert told == ["npu-0", "npu-1"]
    assert any(b'"resetting"' in line for _, _, line in core.api._history)
    await eventually(lambda: core.chip(0).healthy and not core.taint(0) and not core.taint(1))
    assert set(simulation.resets(core.state_dir)) == {"npu-0", "npu-1"}


async def test_a_chip_that_needs_a_reset_when_idle_keeps_its_pod_and_is_reset_after_it(start, monkeypatch):
    monkeypatch.setattr(reset, "LEAST_NOTICE_SECONDS", 0.1)
    core = await start(evict_from_failed=True, reset_failed=True, scenario=INFERENCE_CARDS)
    core.run(claim := await core.hold("tenant", 0))
    core.simulate(chips={"0": {"faultCodes": ["8C084E00"], "resetCures": True}})
    await eventually(lambda: core.taint(0))
    await core.sampled(5)
    assert (core.operations("evict"), simulation.resets(core.state_dir)) == ([], {})
    core.end(claim)
    await core.unprepare(claim)
    await eventually(lambda: core.operations("reset") and core.chip(0).healthy)


async def test_resets_are_bounded_also_across_restarts(start, monkeypatch):
    monkeypatch.setattr(reset, "LEAST_NOTICE_SECONDS", 0.1)
    scenario = {"model": "310P3", "chips": {"0": RESETTABLE}}
    core = await start(reset_failed=True, scenario=scenario, interval=0.02)
    await eventually(lambda: core.notices("ResetsExhausted"))
    await core.stop()
    await core.start(reset_failed=True)
    await eventually(lambda: core.notices("ResetsExhausted"))
    assert simulation.resets(core.state_dir) == {"npu-0": 3}


async def test_a_hung_chip_costs_only_itself(start):
    core = await start({0: "soft", 1: "soft"})
    earlier = await core.hold("earlier", 0, **soft(10))
    core.simulate(chips={"0": {"calls": {"all": "hang"}}})
    stuck = asyncio.create_task(core.prepare(core.tenant("stuck", 0, **soft(10))))
    await core.hold("beside", 1, **soft())
    await eventually(lambda: core.chip(0).reading is None)
    assert all(core.chip(n).reading for n in range(1, 8))
    assert core.chip(0).healthy is None
    assert (await stuck).error
    assert await core.unprepare(earlier) == ""
    assert not core.node.state().not_alive
    core.simulate(chips={})
    await eventually(lambda: core.chip(0).reading and simulation.shared(core.state_dir) == {"npu-1"})
    await core.hold("again", 0, **soft(100))


async def test_a_chip_that_stays_silent_is_withheld_unless_all_are(start):
    core = await start(evict_from_failed=True)
    core.run(await core.hold("a", 0))
    core.simulate(chips={"all": {"health": "unknown"}})
    await eventually(lambda: all(core.chip(n).healthy is None for n in range(8)))
    core.clock.skip(61)
    await core.sampled(3)
    assert not any(map(core.taint, range(8)))
    core.simulate(chips={"0": {"health": "unknown"}})
    await eventually(lambda: [core.taint(n) for n in range(8)] == ["silent", *[None] * 7])
    assert (core.chip(0).healthy, core.operations("evict")) == (None, [])


async def test_a_chip_whose_health_is_unknown_from_the_start_is_withheld_too(start):
    core = await start(scenario={"chips": {"0": {"health": "unknown"}}})
    core.clock.skip(61)
    await eventually(lambda: core.taint(0) == "silent")
    assert "npu-0: its health has long been unknown" in core.notices("DeviceNotOffered")[0]
    assert [each.device for each in core.reports if getattr(each, "reason", "") == "DeviceNotOffered"] == [
        "npu-0"
    ]


async def test_a_restart_remembers_a_silent_chip_until_its_health_is_known(start):
    core = await start(scenario={"count": 2, "chips": {"0": {"health": "unknown"}}})
    core.clock.skip(61)
    await eventually(lambda: core.taint(0) == "silent")
    await core.stop()
    await core.start()
    await core.sampled(2)
    assert [core.taint(0), core.taint(1)] == ["silent", None]
    assert "long been unknown" in await core.refusal("a", 0)
    core.simulate(chips={})
    await eventually(lambda: core.taint(0) is None)
    await core.stop()
    core.simulate(chips={"0": {"health": "unknown"}})
    await core.start()
    assert core.taint(0) is None


async def test_a_restart_does_not_announce_codes_again_that_the_reason_had_no_room_for(start):
    codes = [f"ABCD000{n}" for n in range(7)]
    core = await start(scenario={"count": 1, "chips": {"0": {"health": "critical", "faultCodes": codes}}})
    await core.stop()
    await core.start()
    await core.sampled(2)
    assert (core.taint(0), core.notices("DeviceUnhealthy")) == ("unhealthy", [])


async def test_a_pod_that_reached_a_chip_as_it_failed_is_evicted_too(start):
    core = await start(evict_from_failed=True, scenario={"chips": {"0": FAILED}})
    await core.refusal("late", 0)
    await eventually(lambda: not core.api.objects["pods"])


async def test_what_a_failed_chip_will_not_release_does_not_block_its_reset(start, monkeypatch):
    monkeypatch.setattr(reset, "LEAST_NOTICE_SECONDS", 0.3)
    core = await start({0: "hard"}, {"model": "310P3"}, reset_failed=True)
    claim = await core.hold("a", 0, **hard(1, 1))
    core.simulate(chips={"0": {**RESETTABLE, "resetCures": True, "calls": {"destroy_vnpu": "error"}}})
    await core.unprepare(claim)
    await eventually(lambda: simulation.resets(core.state_dir) and core.traces_left() == [])


async def test_a_chip_that_has_never_answered_is_not_offered_on_trust(start):
    core = await start(scenario={"chips": {"0": {"calls": {"read": "error"}}}})
    assert [core.taint(0), core.taint(1)] == ["silent", None]
    assert "it has not answered since the daemon started" in await core.refusal("a", 0)
    core.simulate(chips={})
    await eventually(lambda: core.taint(0) is None)


@pytest.mark.parametrize("then", [{"calls": {"read": "error"}}, {"health": "unknown"}])
async def test_a_restart_remembers_an_unhealthy_chip_until_it_is_well(start, then):
    core = await start(scenario={"chips": {"0": FAILED}})
    await core.stop()
    core.simulate(chips={"0": then})
    await core.start()
    assert (core.taint(0), core.chip(0).healthy) == ("unhealthy", False)
    assert "80E18402" in await core.refusal("a", 0)
    core.simulate(chips={})
    await eventually(lambda: core.taint(0) is None)
    await core.stop()
    await core.start(interval=60)
    assert core.chip(0).healthy


async def test_one_good_sample_after_a_restart_does_not_end_a_fault(start):
    core = await start(scenario={"chips": {"0": FAILED}})
    await core.stop()
    core.simulate(chips={})
    await core.start(interval=60)
    assert core.taint(0) == "unhealthy"


async def test_a_reset_that_never_reached_the_chip_uses_up_no_attempt(start, monkeypatch):
    monkeypatch.setattr(reset, "LEAST_NOTICE_SECONDS", 0.1)
    chip = {**RESETTABLE, "resetCures": True, "calls": {"reset": "unsupported"}}
    core = await start(reset_failed=True, scenario={"model": "310P3", "chips": {"0": chip}}, interval=0.05)
    for tries in range(1, 6):
        await eventually(lambda n=tries: core.clock.skip(1) or len(core.operations("reset")) >= n)
    assert {each.work.attributes["npu.reset.attempt"] for each in core.operations("reset")} == {1}
    core.simulate(chips={"0": {**RESETTABLE, "resetCures": True}})
    await eventually(lambda: core.clock.skip(1) or simulation.resets(core.state_dir))
    assert not core.notices("ResetsExhausted")


async def test_a_chip_that_is_no_longer_found_has_an_event_of_its_own(start):
    core = await start(scenario={"count": 2})
    core.simulate(count=1)
    await core.node.context.sampler.discover()
    core.clock.skip(10)
    await eventually(lambda: core.notices("DeviceNotOffered"))
    (event,) = (each for each in core.reports if getattr(each, "reason", "") == "DeviceNotOffered")
    assert (event.device, "no longer found" in event.message) == ("npu-1", True)
