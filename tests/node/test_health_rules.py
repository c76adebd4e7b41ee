"""Fault events, and the rules that depend on a chip's past, in the running core."""

import json

import pytest

from dra.node.controllers import reset
from tests.support import dcmi, simulation
from tests.support.node_harness import eventually

NEVER = 3600  # an interval in which only an event can cause a sample
HBM = {"health": "critical", "faultCodes": ["80E01801"]}


async def with_libdcmi(site, host, **options):
    return await (await site()).start(hardware={"backend": "dcmi", "host_root": host.root}, **options)


async def test_the_simulations_events_withhold_chips_between_samples(start):
    core = await start(interval=NEVER)
    hung = {"health": "critical", "faultCodes": ["40F84E00"], "calls": {"read": "error"}}
    core.simulate(chips={"0": HBM, "1": {"health": "alarm"}, "2": {"doubleBitErrors": 1}, "3": hung})
    await eventually(lambda: [core.taint(n) for n in range(5)] == [*["unhealthy"] * 4, None])
    causes = [core.chip(n).health_cause for n in range(4)]
    assert causes == ["fault-code", "chip-state", "double-bit-errors", "fault-code"]
    assert core.chip(3).health_reason.endswith("40F84E00 (chip: no heartbeat); it needs a reset")


async def test_dcmis_events_name_the_right_chip_and_outlive_a_change_of_workers(site, tmp_path):
    host = dcmi.Host(tmp_path, "910B4", physical_ids=(4, 6, 7))
    core = await with_libdcmi(site, host, interval=NEVER)
    host.set_faults(6, [0x80E18005])
    await eventually(lambda: core.chip(6).healthy is False and core.chip(6).reading.fault_codes)
    await core.node.context.sampler.discover()
    host.hang(chip=7)
    host.send_event(7, 0x40F84E00, assertion=1)
    await eventually(lambda: core.chip(7).healthy is False)
    assert core.chip(4).healthy
    host.recover()


async def test_a_replaced_worker_listens_until_its_successor_does(site, tmp_path):
    host = dcmi.Host(tmp_path, "310P3", 2)
    core = await with_libdcmi(site, host, interval=NEVER)
    await core.node.context.hardware.reset(core.chip(0).device)  # no worker is started after it
    host.set_faults(1, [0x80E18005])
    await eventually(lambda: core.chip(1).healthy is False)


@pytest.mark.parametrize("trouble", ["absent", "fail", "crash"])
async def test_samples_find_a_fault_where_there_are_no_events(site, tmp_path, trouble):
    host = dcmi.Host(tmp_path, "910B4", 2, without=["subscribe_fault_event"] * (trouble == "absent"))
    if trouble != "absent":
        getattr(host, trouble)("subscribe_fault_event")
    core = await with_libdcmi(site, host)
    host.set_faults(1, [0x80E18005])
    await eventually(lambda: (core.chip(0).healthy, core.chip(1).healthy) == (True, False))


async def test_a_fault_of_a_millisecond_reaches_the_pod(start):
    core = await start()
    await core.hold("tenant", 0)
    core.simulate(phases=[{"after": "200ms", "chips": {"0": HBM}}, {"after": "201ms"}])
    await eventually(lambda: len(core.events("DeviceFaultPassed")) == 2)
    assert core.notices("DeviceFaultPassed") == [
        "npu-0 had a fault that came and went: 80E01801 (HBM: uncorrectable error)"
    ]
    assert {event["involvedObject"]["name"] for event in core.events("DeviceFaultPassed")} == {
        "node-1",
        "tenant",
    }
    assert (core.chip(0).healthy, core.chip(0).fault_count) == (True, 1)


async def test_counts_and_verdicts_last_across_restarts_until_a_release(start):
    core = await start(scenario={"count": 2})
    worn = {"1": {"doubleBitErrors": 2}}
    for count in (1, 2, 3):
        core.simulate(chips={"0": HBM} | worn)
        await eventually(lambda: core.chip(0).health_cause == "fault-code" and not core.chip(1).healthy)
        assert len(core.notices("DeviceFlapping")) == (count == 3)
        since = core.chip(0).unhealthy_since
        await core.stop()
        await core.start()
        assert (core.chip(0).unhealthy_since, core.chip(0).fault_count) == (since, count)
        core.simulate(chips=worn)
        await eventually(lambda: core.chip(0).health_cause != "fault-code")
    assert [core.chip(n).health_cause for n in (0, 1)] == ["flapping", "double-bit-errors"]
    for name in ("npu-0", "npu-1"):
        core.node.context.health.release(name)
    await eventually(lambda: not core.taint(0) and not core.taint(1))
    await core.stop()
    await core.start()
    assert [core.chip(n).healthy for n in (0, 1)] == [True, True]


async def test_a_dead_link_is_read_again_out_of_turn_and_an_uncabled_node_loses_nothing(site):
    core = await site(count=3, chips={"all": {"roce": "down"}})
    core.configure({}, health={"roceLink": {"downSeconds": 1, "upSeconds": 0}})
    await core.start(link_interval=NEVER)
    await eventually(lambda: core.chip(2).links)
    core.clock.skip(30)
    await core.sampled(5)
    assert all(core.chip(n).healthy for n in range(3))
    core.simulate(chips={"1": {"roce": "down"}, "2": {"roce": "down", "deviceIP": "none"}})
    await eventually(lambda: core.chip(2).links.roce_has_address is False and core.taint(1))
    await eventually(lambda: [core.chip(n).health_cause for n in range(3)] == [None, "link-down", None])
    await core.stop()
    await core.start(link_interval=NEVER)
    assert core.taint(1) == "unhealthy"
    core.simulate(chips={})
    await eventually(lambda: core.taint(1) is None)


async def test_a_fault_that_no_reset_cures_is_not_reset(start, monkeypatch):
    monkeypatch.setattr(reset, "LEAST_NOTICE_SECONDS", 0.1)
    chips = {"0": {"health": "critical", "faultCodes": ["80E18402"]}, "1": HBM | {"resetCures": True}}
    core = await start(reset_failed=True, scenario={"model": "310P3", "chips": chips})
    await eventually(lambda: core.chip(1).healthy)
    assert simulation.resets(core.state_dir) == {"npu-1": 1}
    assert core.chip(0).health_reason.endswith("a reset will not help")


async def test_odd_saved_values_cost_nothing_else(site):
    core = await site(count=2)
    odd = {"since": "x", "faults_at": [None, 1e999], "fault_total": [], "double_bit_reason": 3}
    history = {"npu-0": odd | {"flapping_reason": "it is flapping", "last_fault_at": 9e9}, "npu-1": 7}
    core.state_dir.mkdir(exist_ok=True)
    (core.state_dir / "devices.json").write_text(json.dumps({"health.v1": history}))
    await core.start()
    assert [core.chip(n).health_cause for n in (0, 1)] == ["flapping", None]
    core.clock.skip(48 * 3600)
    await eventually(lambda: core.chip(0).healthy)


async def test_a_further_code_on_an_unhealthy_chip_is_told_once(start):
    core = await start(scenario={"count": 1, "chips": {"0": {"faultCodes": ["80CB8009"]}}})
    core.simulate(chips={"0": {"faultCodes": ["80CB8009", "81078605"]}})  # a harmless one is no news
    await eventually(lambda: "81078605" in core.chip(0).health_reason)
    core.simulate(chips={"0": {"faultCodes": ["80CB8009", "80E18402"]}})
    await eventually(lambda: "80E18402" in core.chip(0).health_reason)
    assert ["80E18402" in each for each in core.notices("DeviceUnhealthy")] == [False, True]
    await core.stop()
    await core.start()
    await core.sampled(3)
    assert core.notices("DeviceUnhealthy") == []
    await core.stop()
    core.simulate(chips={"0": HBM})
    await core.start()
    assert ["80E01801" in each for each in core.notices("DeviceUnhealthy")] == [True]
