import asyncio
import errno
import json
import os
import shutil
import socket

import pytest

from dra.kubelet import sockets
from dra.node.controllers import claim_gc, claim_repair
from dra.node.controllers.claim_repair import ClaimRepair
from dra.util import files
from dra.util.errors import UserError
from npu_observe.demo.fake_kubelet import FakeKubelet
from tests.support import simulation
from tests.support.node_env import hard, soft
from tests.support.node_harness import eventually

MODES = {1: "soft", 2: "hard"}


async def one_of_each(core):
    claims = [
        await core.hold("whole", 0),
        await core.hold("share", 1, **soft()),
        await core.hold("vnpu", 2, **hard()),
    ]
    for claim in claims:
        core.run(claim)
    return claims


async def release_all(core, claims):
    assert await core.kubelet.unprepare(*claims) == [""] * len(claims)


async def test_a_restart_remembers_every_claim(start):
    core = await start(MODES)
    claims = await one_of_each(core)
    before = core.held()
    await core.stop()
    await core.start()
    assert core.held() == before
    assert "held by default/whole" in await core.refusal("late", 0)
    await release_all(core, claims)
    assert core.traces_left() == []
    await asyncio.sleep(0.2)
    assert not core.operations("adopt")  # though their pods still show as running


@pytest.mark.parametrize("keep_vnpus", [False, True])
async def test_a_reboot_rebuilds_everything_for_claims_that_return(start, keep_vnpus):
    core = await start(MODES)
    claims = [*await one_of_each(core), await core.hold("second", 2, **hard(10, 3))]
    await core.stop()
    shutil.rmtree(core.cdi_dir)
    shutil.rmtree(core.state_dir / "claims")  # they are not synced
    simulation.reboot(core.state_dir, keep_vnpus=keep_vnpus)
    await core.start()
    second, vnpu, share, whole = [await core.prepare(claim) for claim in reversed(claims)]
    made = simulation.vnpus(core.state_dir)["npu-2"]
    assert len(made) == 2
    assert made[int(core.given(second)["env"]["ASCEND_VISIBLE_DEVICES"])] == "vir10_3c_16g"
    assert made[int(core.given(vnpu)["env"]["ASCEND_VISIBLE_DEVICES"])] == "vir05_1c_8g"
    assert (core.quota(share)["aicore-quota"], simulation.shared(core.state_dir)) == ("50", {"npu-1"})
    assert "/dev/davinci0" in core.given(whole)["nodes"]
    await release_all(core, claims)
    assert core.traces_left() == []


async def test_a_claim_that_does_not_return_cannot_destroy_the_vnpu_that_took_its_id(start):
    core = await start(MODES)
    gone = await core.hold("gone", 2, **hard())
    simulation.reboot(core.state_dir)
    await core.hold("new", 2, **hard())
    await core.stop()
    await core.start()
    await core.unprepare(gone)
    assert simulation.vnpus(core.state_dir) == {"npu-2": {132: "vir05_1c_8g"}}


DAMAGE = {
    "truncated": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "garbled": lambda data: b"\xff\x00" + data[2:],
    "mistyped": lambda data: data.replace(b'"shares":[', b'"shares":[7,'),
    "missing": None,
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_checkpoint_is_kept_reported_and_rebuilt(start, damage):
    core = await start(MODES)
    claims = await one_of_each(core)
    before, directory, spoilt = core.held(), core.state_dir / "checkpoint", []
    await core.stop()
    for path in directory.iterdir():
        if DAMAGE[damage]:
            spoilt.append(DAMAGE[damage](path.read_bytes()))
            path.write_bytes(spoilt[-1])
        else:
            path.unlink()
    await core.start()
    assert core.held() == before
    assert ["rebuilt from its CDI file" in each for each in core.notices("CheckpointDamaged")] == [True] * 3
    await release_all(core, claims)
    assert sorted(path.read_bytes() for path in directory.iterdir()) == sorted(spoilt)
    assert all(".damaged-" in each for each in core.traces_left())


async def test_claims_that_no_record_explains_are_held_until_they_end_and_nothing_is_destroyed(start):
    core = await start(MODES)
    claims = await one_of_each(core)
    await core.stop()
    shutil.rmtree(core.cdi_dir)
    shutil.rmtree(core.state_dir / "checkpoint")
    await core.start()
    held = core.held()
    assert all(claim.foreign for claim in held.values())
    sizes = {name: (claim.shares[0].mode, claim.shares[0].core_ratio) for name, claim in held.items()}
    assert sizes == {"whole": ("full", 1), "share": ("soft", 0.5), "vnpu": ("hard", 0.25)}
    assert [core.taint(n) for n in range(3)] == [None, "foreign-claims", "foreign-claims"]
    assert "held by default/whole" in await core.refusal("a", 0)
    assert "default/share, which is not in our checkpoint" in await core.refusal("b", 1, **soft(1))
    await release_all(core, claims[:2])
    core.end(claims[2])
    await eventually(lambda: not core.held() and not core.taint(1) and not core.taint(2))
    assert len(core.operations("adopt")) == len(core.operations("lapse")) == 3
    assert simulation.vnpus(core.state_dir) == {"npu-2": {132: "vir05_1c_8g"}}


async def test_observing_only_attributes_claims_and_changes_nothing(site):
    core = await site()
    core.run(core.tenant("theirs", 3, device_class="fixed", **soft(30, "2Gi")))
    core.tenant("waiting", 4)
    await core.start(driver="none")
    (share,) = (await eventually(core.held))["theirs"].shares
    assert (share.core_ratio, share.memory_bytes, share.policy) == (0.3, 2 * 1024**3, "fixed-share")
    assert list(core.held()) == ["theirs"]
    assert {method for method, _, _ in core.requests} == {"GET"}
    assert not any(path.exists() for path in (core.state_dir, core.cdi_dir, core.kubelet_dir))


async def test_with_the_api_server_down_known_claims_still_prepare_and_all_unprepare(start):
    core = await start(MODES)
    claims = await one_of_each(core)
    core.api_down = True
    await core.stop()
    shutil.rmtree(core.cdi_dir)
    await core.start(ready=False)
    assert core.quota(await core.prepare(claims[1]))["aicore-quota"] == "50"
    unknown = core.tenant("new", 5)
    assert "503" in (await core.prepare(unknown)).error
    await release_all(core, [*claims, unknown])
    assert core.traces_left() == []
    assert core.node.state().not_ready
    assert not core.node.state().not_alive
    core.api_down = False
    await eventually(lambda: not core.node.state().not_ready)


async def test_a_full_disk_at_any_write_fails_that_claim_alone_and_leaves_the_old_state_whole(
    start, monkeypatch
):
    core = await start(MODES)
    old = await one_of_each(core)
    before = (
        sorted(map(str, core.traces_left())),
        {path: path.read_bytes() for path in core.root.rglob("*.json")},
    )
    before[1].pop(core.state_dir / "simulated/hardware.json")
    real, room = os.fchmod, [0]

    def fchmod(descriptor, mode):  # once in each write, between opening and writing
        room[0] -= 1
        if room[0] < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(descriptor, mode)

    monkeypatch.setattr(files.os, "fchmod", fchmod)
    for chip, capacity in ((3, {}), (1, soft(10)), (2, hard())):
        claim = core.tenant(f"new-{chip}", chip, **capacity)
        for writes in range(20):
            room[0] = writes
            if not (error := (await core.prepare(claim)).error):
                break
            assert "No space left on device" in error
            assert sorted(map(str, core.traces_left())) == before[0]
        assert 1 < writes < 19
        room[0] = 0
        assert await core.unprepare(claim) == ""
    assert all(path.read_bytes() == data for path, data in before[1].items())
    await release_all(core, old)
    assert core.traces_left() == []


async def test_a_claim_that_kubelet_forgot_is_released_once_nothing_can_be_using_it(start, monkeypatch):
    core = await start(MODES)
    whole, share, vnpu = await one_of_each(core)
    core.simulate(chips={"1": {"processes": [core.process(share, 100)]}})
    await eventually(lambda: core.chip(1).reading.processes)
    monkeypatch.setattr(claim_gc, "GRACE_SECONDS", 0)
    core.api.delete("pods", "whole", "default")  # its claim is still reserved
    core.end(share)
    core.end(vnpu)
    await eventually(lambda: "vnpu" not in core.held())
    await asyncio.sleep(0.3)
    assert (set(core.held()), simulation.vnpus(core.state_dir)) == ({"whole", "share"}, {})
    core.simulate(chips={})
    await eventually(lambda: set(core.held()) == {whole["metadata"]["name"]})


async def test_claims_are_released_even_if_no_chip_can_be_found(start):
    core = await start()
    claim = await core.hold("a", 0)
    await core.stop()
    core.simulate(count=0)
    await core.start(ready=False)
    assert "no NPU was found" in core.node.state().not_ready
    assert await core.unprepare(claim) == ""
    assert core.traces_left() == []


async def test_chips_that_appear_late_are_offered(site):
    core = await site(count=0)
    await core.start(ready=False)
    assert (core.node.state().searched, core.node.state().not_alive) == (True, ())
    core.simulate(count=2)
    await eventually(lambda: len(core.published()) == 2)


@pytest.mark.parametrize("driver", ["dra", "device-plugin"])
async def test_a_second_instance_is_refused_and_disturbs_nothing(start, site, driver):
    first = await start()
    second = await site()
    second.state_dir = first.state_dir
    with pytest.raises(UserError, match="another npu-observe is using"):
        await second.start(driver=driver)
    second.state_dir, second.kubelet_dir = second.root / "state", first.kubelet_dir
    with pytest.raises(UserError, match="another driver is serving"):
        await second.start(driver=driver)
    await second.stop()
    await first.kubelet.channel.close()
    first.kubelet = await FakeKubelet.register(first.kubelet_dir, "npu.huawei.com")
    await first.hold("a", 0)


async def test_deleted_sockets_come_back_and_stopping_removes_them(start):
    core = await start()
    paths = list(core.kubelet_dir.rglob("*.sock"))
    for path in paths:
        path.unlink()
    await eventually(lambda: all(map(sockets.is_live, paths)))
    assert "registered" in core.node.state().not_ready[0]
    await core.stop()
    assert (len(paths), list(core.kubelet_dir.rglob("*.sock"))) == (2, [])
    assert core.published()


async def test_another_drivers_files_are_left_alone(site):
    core = await site()
    theirs = [
        core.kubelet_dir / "plugins/npu.huawei.com/checkpoint.json",
        core.cdi_dir / "k8s.npu.huawei.com-npu_1.yaml",
    ]
    for path in theirs:
        files.write_atomically(path, json.dumps({"theirs": 1}).encode())
    await core.start()
    await core.unprepare(await core.hold("a", 0))
    assert [json.loads(path.read_text()) for path in theirs] == [{"theirs": 1}] * 2


async def test_a_slow_chip_is_answered_for_within_the_deadline_and_its_work_completes(start, monkeypatch):
    monkeypatch.setattr("dra.kubelet.rpc.PATIENCE_SECONDS", 0.5)
    core = await start(MODES, {"chips": {"2": {"calls": {"create_vnpu": {"delay": "2s"}}}}})
    slow = core.tenant("slow", 2, **hard())
    assert "still at work" in (await core.prepare(slow)).error
    await eventually(lambda: core.operations("prepare"))
    assert "/dev/davinci132" in core.given(await core.prepare(slow))["nodes"]
    assert len(simulation.vnpus(core.state_dir)["npu-2"]) == 1


async def test_a_restart_rebuilds_the_deleted_cdi_files_of_running_pods(start):
    core = await start(MODES)
    answers = await core.kubelet.prepare(*await one_of_each(core))
    before = [core.given(answer) for answer in answers]
    await core.stop()
    shutil.rmtree(core.cdi_dir)
    await core.start()
    await eventually(lambda: len(core.operations("prepare")) == 3)
    assert [core.given(answer) for answer in answers] == before


async def test_lost_quota_files_are_rebuilt_once_the_chip_allows(start, monkeypatch):
    monkeypatch.setattr(claim_repair, "REPAIR_AGAIN_SECONDS", 0.1)
    core = await start(MODES)
    claim = core.tenant("a", 1, **soft())
    mounts = core.given(await core.prepare(claim))["mounts"].values()
    core.run(claim)
    await core.stop()
    for name in ("claims", "shm", "checkpoint"):
        shutil.rmtree(core.state_dir / name)
    core.simulate(chips={"1": {"calls": {"is_shared": "error"}}})
    await core.start()
    assert (await eventually(lambda: core.operations("prepare")))[0].work.error
    core.simulate(chips={})
    await eventually(lambda: all(map(os.path.exists, mounts)))


async def test_a_forgotten_claim_gives_way_to_a_new_one_of_its_name(start, monkeypatch):
    monkeypatch.setattr(claim_gc, "GRACE_SECONDS", 0)
    core = await start()
    core.end(await core.hold("a", 0))
    again = core.tenant("a", 0)
    await eventually(lambda: core.notices("ClaimForgotten") and not core.held())
    assert not (await core.prepare(again)).error


async def test_a_prepare_that_outlives_its_call_cannot_overtake_the_unprepare(start, monkeypatch):
    core = await start()
    claims, fetching = core.node.driver.informers.claims, asyncio.Event()

    async def slowly(ref, fetch=claims.fetch):
        fetching.set()
        await asyncio.sleep(0.3)
        return await fetch(ref)

    monkeypatch.setattr(claims, "fetch", slowly)
    claim = core.tenant("a", 0)
    call = asyncio.create_task(core.prepare(claim))
    await fetching.wait()
    call.cancel()
    assert await core.unprepare(claim) == ""
    await eventually(lambda: core.operations("prepare"))
    assert core.traces_left() == []


async def test_a_socket_that_another_driver_took_is_reported_and_left_to_it(start):
    core = await start()
    path = core.kubelet_dir / "plugins/npu.huawei.com/dra.sock"
    with socket.socket(socket.AF_UNIX) as theirs:
        path.unlink()
        theirs.bind(str(path))
        theirs.listen(64)
        await eventually(lambda: "another driver is serving" in " ".join(core.node.state().not_ready))
        await core.stop()
        assert sockets.is_live(path)
        assert not list(path.parent.glob(".*"))


async def test_a_pod_list_that_keeps_failing_does_not_close_the_node(site, monkeypatch):
    monkeypatch.setattr("dra.node.controllers.foreign_claims.STARTUP_PATIENCE", 0.3)
    core = await site()
    core.failing_path = "/api/v1/pods"
    await core.start()
    await core.hold("a", 0)
    assert len(core.published()) == 8


async def test_an_unusable_cdi_directory_stops_start_up(site):
    core = await site()
    core.cdi_dir.touch()
    with pytest.raises(UserError, match="check --cdi-dir"):
        await core.start()


async def test_an_unprepare_that_is_under_way_is_not_taken_for_lost_files(start, monkeypatch):
    core = await start()
    claim = await core.hold("train", 0)
    core.run(claim)
    driver, store = core.node.driver, core.node.context.store
    await eventually(lambda: any(pod.phase == "Running" for pod in driver.informers.pods.by_uid.values()))
    removing, sweeping = asyncio.Event(), asyncio.Event()

    async def slow_remove(*arguments, remove=store.remove):
        removing.set()
        await sweeping.wait()
        await remove(*arguments)

    monkeypatch.setattr(store, "remove", slow_remove)
    unpreparing = asyncio.create_task(core.unprepare(claim))
    await removing.wait()
    sweeping.set()
    await ClaimRepair(core.node.context, driver.allocator, driver.informers).sweep()
    await unpreparing
    assert len(core.operations("prepare")) == 1
