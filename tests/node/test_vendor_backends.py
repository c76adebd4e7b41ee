import asyncio

from tests.support import dcmi, rebellions
from tests.support.node_harness import eventually


def backend_of(host):
    return {name: getattr(host.options, name) for name in ("backend", "host_root", "vendor_flags")}


async def test_a_sliced_chip_is_not_offered_whole_when_its_vnpus_cannot_be_listed(site, tmp_path):
    host, core = dcmi.Host(tmp_path, "910B4", 2), await site()
    await core.start(hardware=backend_of(host))
    await core.node.context.hardware.create_vnpu(core.chip(0).device, "vir05_1c_8g")
    await eventually(lambda: core.mode(0) is None)
    host.fail("get_device_info")
    await eventually(lambda: core.chip(0).reading.partitions is None)
    await asyncio.sleep(0.2)
    assert (core.mode(0), core.mode(1)) == (None, "full")


async def test_a_failed_call_during_rediscovery_changes_no_attribute(site, tmp_path):
    host, core = dcmi.Host(tmp_path, "910B4", 2), await site()
    await core.start(hardware=backend_of(host))
    before = core.chip(0).device
    assert before.uuid
    host.fail("get_device_die_v2")
    await core.node.context.sampler.discover()
    assert core.node.context.sampler.devices["npu-0"] == before


async def test_an_rsd_group_that_reaches_beyond_the_claim_is_left_alone(site, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.node_harness.DRIVER", "npu.rebellions.ai")
    monkeypatch.setattr("npu_observe.demo.objects.DRIVER", "npu.rebellions.ai")
    with rebellions.Host(tmp_path) as host:
        core = await (await site()).start(hardware=backend_of(host))
        monkeypatch.setattr(
            core, "result", lambda chip, plain=core.result: {**plain(chip), "device": f"rbln{chip}"}
        )
        await core.node.context.hardware.create_group([core.chip(0).device, core.chip(1).device])
        assert "RSD group 1 also holds rbln0, and is not ours" in await core.refusal("a", 1, 2)
        assert host.groups() == {1: ("rbln0", "rbln1")}
        claim = await core.hold("b", 0, 1, 2)
        assert list(host.groups().values()) == [("rbln0", "rbln1", "rbln2")]
        assert await core.unprepare(claim) == ""
        assert (host.groups(), core.traces_left()) == ({}, [])


async def test_a_search_for_ascend_chips_leaves_another_vendors_alone(site, tmp_path):
    with rebellions.Host(tmp_path) as host:
        core = await (await site()).start(hardware=backend_of(host) | {"backend": "ascend"}, ready=False)
        state = core.node.state()
        assert state.devices == ()
        assert [problem.partition(":")[0] for problem in state.not_ready[1:]] == ["dcmi", "npu-smi"]
