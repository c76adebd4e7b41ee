import subprocess

import pytest

from tests.support import simulation
from tests.support.node_env import hard, soft
from tests.support.node_harness import eventually

REFUSING = {"0": {"calls": {"set_shared": "error"}}}


async def fail_twice(core, chip=0, **consumed):
    claim = core.tenant("stuck", chip, **consumed)
    for _ in range(2):
        assert (await core.prepare(claim)).error
    return claim


async def test_one_failure_withholds_nothing(start):
    core = await start({0: "soft"}, {"chips": REFUSING})
    await core.refusal("a", 0, **soft())
    assert core.chip(0).schedulable


async def test_a_chip_that_keeps_failing_is_withheld_until_a_retry_works(start):
    core = await start({0: "soft", 1: "soft"}, {"chips": REFUSING})
    claim = await fail_twice(core, **soft())
    await eventually(lambda: core.taint(0) == "prepare-failing")
    assert "not offering npu-0: its prepares keep failing" in core.notices("DeviceNotOffered")[0]
    assert core.taint(1) is None
    core.simulate(chips={})
    assert not (await core.prepare(claim)).error
    await eventually(lambda: core.taint(0) is None)


async def test_without_retries_it_returns_after_a_growing_pause_that_survives_a_restart(start):
    core = await start({0: "soft"}, {"chips": REFUSING})
    claim = await fail_twice(core, **soft())
    await core.stop()
    await core.start()
    assert core.taint(0) == "prepare-failing"
    core.clock.skip(301)
    await eventually(lambda: core.taint(0) is None)
    assert (await core.prepare(claim)).error
    core.clock.skip(301)
    await core.sampled(3)
    await eventually(lambda: core.taint(0) == "prepare-failing")
    core.configure({0: "full"})
    await eventually(lambda: (core.mode(0), core.taint(0)) == ("full", None))


async def test_setting_the_clock_back_neither_ends_the_pause_nor_repeats_it_later(start):
    core = await start({0: "soft"}, {"chips": REFUSING})
    await fail_twice(core, **soft())
    core.clock.step(-8 * 3600)
    await core.sampled(3)
    assert core.taint(0) == "prepare-failing"
    core.clock.skip(301)
    await eventually(lambda: core.taint(0) is None)
    core.clock.step(8 * 3600 - 301)
    await core.sampled(3)
    assert core.taint(0) is None


async def test_only_the_chip_that_failed_is_blamed(start):
    core = await start({0: "hard", 1: "hard"}, {"chips": {"1": {"calls": {"create_vnpu": "error"}}}})
    claim = core.tenant("both", 0, 1, **hard())
    for _ in range(2):
        assert (await core.prepare(claim)).error
    assert [core.chip(n).schedulable for n in range(2)] == [True, False]


async def test_a_tenants_bad_request_never_withholds_a_chip(start):
    core = await start({0: "soft", 1: "hard", 2: "hard"}, {"model": "310P3"})
    await fail_twice(core, 0, **soft(101))
    await fail_twice(core, 1, **hard(3, 1))
    media = core.tenant("media", 2, **hard(4, 4))
    opaque = {"driver": "npu.huawei.com", "parameters": {"template": "vir04_4c_dvpp"}}
    media["status"]["allocation"]["devices"]["config"] = [{"source": "FromClaim", "opaque": opaque}]
    assert not (await core.prepare(media)).error
    core.simulate(chips={"2": {"calls": {"create_vnpu": "error"}}})
    await fail_twice(core, 2, **hard(1, 1))
    assert all(core.chip(n).schedulable for n in range(3))


@pytest.mark.parametrize("call", ["create_vnpu", "set_shared"])
async def test_a_call_that_fails_after_taking_effect_leaves_nothing(start, call):
    calls = {call: {"outcome": "error", "afterEffect": True}}
    core = await start({0: "hard" if call == "create_vnpu" else "soft"}, {"chips": {"0": {"calls": calls}}})
    claim = core.tenant("a", 0, **(hard() if call == "create_vnpu" else soft()))
    for _ in range(5):
        assert (await core.prepare(claim)).error
        assert not simulation.vnpus(core.state_dir)
    await core.unprepare(claim)
    await eventually(lambda: core.traces_left() == [])


@pytest.fixture
async def small_disk(site):
    """A node whose state directory is a file system of its own."""
    core = await site({1: "soft", 2: "hard"})
    core.state_dir.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "state", core.state_dir]).returncode:
        pytest.skip("this user may not mount a file system")
    try:
        yield core
    finally:
        await core.stop()
        subprocess.run(["umount", "--lazy", core.state_dir], check=True)


async def test_a_full_disk_withholds_every_chip_until_there_is_room(small_disk):
    core = await small_disk.start()
    claims = [await core.hold("a", 0), await core.hold("b", 1, **soft())]
    with pytest.raises(OSError, match="No space"):
        (core.state_dir / "junk").write_bytes(bytes(8 << 20))
    await eventually(lambda: [core.taint(n) for n in range(8)] == ["state-unwritable"] * 8)
    assert "No space left on device" in core.node.state().not_ready[0]
    assert await core.kubelet.unprepare(*claims) == ["", ""]
    (core.state_dir / "junk").unlink()
    await eventually(lambda: not any(map(core.taint, range(8))) and core.traces_left() == [])
    assert not core.node.state().not_ready


async def test_on_a_read_only_disk_the_daemon_starts_and_pods_can_end(small_disk):
    core = await small_disk.start()
    claims = [await core.hold("a", 0), await core.hold("b", 1, **soft()), await core.hold("c", 2, **hard())]
    await core.stop()
    subprocess.run(["mount", "-o", "remount,ro", core.state_dir], check=True)
    await core.start(ready=False)
    await eventually(lambda: "Read-only file system" in " ".join(core.node.state().not_ready))
    await eventually(lambda: core.taint(3) == "state-unwritable")
    assert await core.kubelet.unprepare(*claims, core.tenant("unknown", 4)) == [""] * 4
    assert not core.held()
    subprocess.run(["mount", "-o", "remount,rw", core.state_dir], check=True)
    await eventually(lambda: core.traces_left() == [] and not any(map(core.taint, range(8))))


async def test_a_whole_die_and_a_soft_die_of_one_910c_card_both_work(start):
    core = await start({1: "soft"}, {"model": "910C", "count": 4})
    whole = await core.hold("whole", 0)
    assert simulation.shared(core.state_dir) == {"npu-0", "npu-1"}  # before its container could forbid it
    share = await core.hold("share", 1, **soft())
    await core.kubelet.unprepare(whole, share)
    assert core.traces_left() == []


async def test_a_die_cannot_turn_soft_while_its_sibling_is_held_without_the_flag(start):
    core = await start(scenario={"model": "910C", "count": 4})
    whole = await core.hold("whole", 0)
    core.configure({1: "soft", 3: "soft"})
    await eventually(lambda: (core.mode(1), core.mode(3)) == (None, "soft"))
    assert "npu-0 on the same card is held whole" in core.chip(1).withheld_reason
    await core.unprepare(whole)
    await eventually(lambda: core.mode(1) == "soft")
