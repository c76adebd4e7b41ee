import asyncio
import os
import shutil
import stat
import struct
from pathlib import Path

import pytest

from dra.util import tmpfs
from dra.util.files import boot_id, write_atomically
from tests.support import simulation
from tests.support.node_env import hard, soft
from tests.support.node_harness import eventually

MIB = 1 << 20
STATS_SIZE = 209616


@pytest.mark.parametrize(("policy", "number"), [("fixed-share", "1"), ("elastic", "2"), ("best-effort", "3")])
async def test_a_share_gets_its_quota_file_preload_and_shared_memory(start, policy, number):
    core = await start({3: f"soft/{policy}"})
    answer = await core.prepare(core.tenant("a", 3, **soft(29, "4Gi")))
    die = core.published()["npu-3"]["attributes"]["vdieID"]["string"]
    assert core.quota(answer) == {
        "physical-npu-id": "3",
        "virtual-npu-id": "0",
        "aicore-quota": "29",
        "memory-quota": "4096",
        "shm-id": die,
        "scheduling-policy": number,
    }
    mounts = core.given(answer)["mounts"]
    assert all(Path(host).exists() for host in mounts.values())
    preloaded = Path(mounts["/etc/ld.so.preload"]).read_text().split()
    assert preloaded == ["/usr/local/dcmi/libdcmi.so", "/opt/enpu/vcann-rt/lib/libvruntime.so"]
    assert {preloaded[1], "/usr/bin/systemd-detect-virt", f"/dev/shm/{die}_stats"} <= set(mounts)
    assert stat.S_IMODE(Path(mounts[f"/dev/shm/{die}"]).stat().st_mode) == 0o666
    assert answer.devices[0].share_id
    assert simulation.shared(core.state_dir) == {"npu-3"}


async def test_the_flag_and_shared_memory_last_until_the_chips_last_share_goes(start):
    core = await start({0: "soft"})
    first, second = await core.hold("a", 0, **soft()), await core.hold("b", 0, **soft())
    memory = next(path for path in (core.state_dir / "shm/npu-0").iterdir() if path.name.endswith("_stats"))
    with memory.open("r+b") as file:
        file.write(b"live")
    await core.unprepare(first)
    third = core.tenant("c", 0, **soft())
    assert core.quota(await core.prepare(third))["virtual-npu-id"] == "0"
    assert core.quota(await core.prepare(second))["virtual-npu-id"] == "1"
    await core.unprepare(second)
    assert (memory.read_bytes()[:4], simulation.shared(core.state_dir)) == (b"live", {"npu-0"})
    await core.unprepare(third)
    assert core.traces_left() == []


async def test_a_910c_cards_one_flag_stays_on_for_its_other_die(start):
    core = await start({0: "soft", 1: "soft"}, {"model": "910C", "count": 2})
    first, second = await core.hold("a", 0, **soft()), await core.hold("b", 1, **soft())
    await core.unprepare(first)
    assert simulation.shared(core.state_dir) == {"npu-0", "npu-1"}
    await core.unprepare(second)
    assert core.traces_left() == []


async def test_a_flag_that_was_on_before_us_stays_on(start):
    core = await start({0: "soft"})
    await core.node.context.hardware.set_shared(core.chip(0).device, True)
    await core.unprepare(await core.hold("a", 0, **soft()))
    assert core.traces_left() == ["npu-0"]


@pytest.mark.parametrize(
    ("second", "excess"),
    [(soft(41, "1Gi"), "coreCapacity 101 of 100"), (soft(1, "16385Mi"), "memCapacity 32769Mi of 32768Mi")],
)
async def test_over_commitment_is_refused_naming_the_holder(start, second, excess):
    core = await start({0: "soft"})
    await core.hold("first", 0, **soft(60, "16Gi"))
    assert f"{excess}; it is held by default/first" in await core.refusal("late", 0, **second)
    await core.hold("fits", 0, **soft(40, "16Gi"))


async def test_a_burst_fills_exactly_the_share_count_with_distinct_slots(start):
    core = await start({0: "soft"}, share_count=5)
    answers = await asyncio.gather(
        *(core.prepare(core.tenant(f"c{n}", 0, **soft(1, "1Mi"))) for n in range(9))
    )
    assert sorted(core.quota(answer)["virtual-npu-id"] for answer in answers if not answer.error) == list(
        "01234"
    )
    assert all("shareCount 6 of 5" in answer.error for answer in answers if answer.error)


async def test_a_claims_shares_of_one_chip_merge(start):
    core = await start({0: "soft"})
    quota = core.quota(await core.prepare(core.tenant("a", 0, 0, 0, **soft(29, "1Gi"))))
    assert (quota["aicore-quota"], quota["memory-quota"]) == ("87", "3072")
    assert "over-committed" in await core.refusal("b", 0, 0, **soft(7, "1Gi"))


async def test_a_container_with_several_soft_chips_or_claims_is_refused(start):
    core = await start({0: "soft", 1: "soft"})
    assert "container main of pod a would get several soft shares" in await core.refusal("a", 0, 1, **soft())
    pod = core.pod("p", {"main": ["x", "y"]})
    answers = await core.kubelet.prepare(
        *(core.claim(name, [pod], [core.result(0, **soft(10))]) for name in "xy")
    )
    assert all("npu-0 of claim x, npu-0 of claim y" in answer.error for answer in answers)
    assert core.traces_left() == []


async def test_several_soft_chips_are_refused_when_the_pod_cannot_be_seen(start):
    core = await start({0: "soft", 1: "soft"})
    claim = core.tenant("a", 0, 1, **soft())
    claim["status"]["reservedFor"][0].update(name="unseen", uid="1234")
    assert "several soft shares" in (await core.prepare(claim)).error


async def test_containers_of_one_pod_may_each_have_their_own_share(start):
    core = await start({0: "soft", 1: "soft"})
    pod = core.pod("p", {"one": ["c/x"], "two": ["c/y"], "three": ["d"]})
    both = core.claim("c", [pod], [core.result(0, "x", **soft(10)), core.result(1, "y", **soft(20))])
    first, second = await core.kubelet.prepare(both, core.claim("d", [pod], [core.result(0, **soft(30))]))
    quotas = [core.quota(first, "x"), core.quota(first, "y"), core.quota(second)]
    assert [(q["physical-npu-id"], q["aicore-quota"]) for q in quotas] == [
        ("0", "10"),
        ("1", "20"),
        ("0", "30"),
    ]


async def test_a_soft_chip_allocated_without_a_quota_names_the_gate(start):
    core = await start({0: "soft"})
    assert "DRAConsumableCapacity" in await core.refusal("a", 0)
    assert "npu-1 is now in full mode, not soft" in await core.refusal("b", 1, **soft())


async def test_a_flag_that_cannot_be_set_fails_the_prepare_cleanly(start):
    core = await start({0: "soft"}, {"chips": {"0": {"calls": {"set_shared": "error"}}}})
    assert "set_shared" in await core.refusal("a", 0, **soft())
    assert core.traces_left() == []


async def test_soft_mode_is_not_offered_until_vcann_rt_is_installed(start):
    core = await start({0: "soft"}, {"missingFiles": ["libvruntime.so"]})
    assert core.mode(0) is None
    assert "lacks /opt/xpu/lib/libvruntime.so" in core.notices("DeviceNotOffered")[0]
    assert "libvruntime.so" in await core.refusal("a", 0, **soft())
    library = core.root / "libvruntime.so"
    library.touch()
    mount = {"hostPath": str(library), "containerPath": "/opt/enpu/vcann-rt/lib/libvruntime.so"}
    core.configure({0: "soft"}, softShareMounts=[mount])
    await eventually(lambda: core.mode(0) == "soft")
    assert core.given(await core.prepare(core.tenant("b", 0, **soft())))["mounts"][
        mount["containerPath"]
    ] == str(library)


async def test_a_chips_tenants_agree_on_its_shared_memory_though_its_id_changes(start, monkeypatch):
    core = await start({0: "soft"})
    first = core.quota(await core.prepare(core.tenant("a", 0, **soft())))
    await core.stop()
    monkeypatch.setattr("dra.vendors.ascend.vcannrt_memory.die_id", lambda device: "OTHER")
    await core.start()
    assert core.quota(await core.prepare(core.tenant("b", 0, **soft())))["shm-id"] == first["shm-id"]


def shared_files(core, answer):
    """The host's paths of the scheduler's file and of the statistics."""
    mounts, name = core.given(answer)["mounts"], core.quota(answer)["shm-id"]
    return Path(mounts[f"/dev/shm/{name}"]), Path(mounts[f"/dev/shm/{name}_stats"])


async def test_changed_sizes_and_modes_of_shared_files_are_undone_and_reported_once(start):
    core = await start({0: "soft"})
    scheduler, stats = shared_files(core, await core.prepare(core.tenant("a", 0, **soft())))
    assert stats.read_bytes() == bytes(STATS_SIZE)
    header = struct.pack("<4I", 0x53544133, 3, STATS_SIZE, 100)
    with stats.open("r+b") as file:
        file.write(header)
    for size in (STATS_SIZE + 1, 1 << 40, 100, 1 << 40):
        os.truncate(stats, size)
        await eventually(lambda: stats.stat().st_size == STATS_SIZE)
        assert stats.read_bytes().startswith(header)
    os.truncate(scheduler, 1 << 40)
    scheduler.chmod(0)
    await eventually(lambda: scheduler.stat().st_size == MIB and scheduler.stat().st_mode & 0o777 == 0o666)
    assert len(core.notices("SharedMemoryTruncated")) == 1


async def test_an_unknown_builds_statistics_are_cut_only_past_the_limit(start):
    core = await start({0: "soft"}, interval=600)
    _, stats = shared_files(core, await core.prepare(core.tenant("a", 0, **soft(10))))
    stats.write_bytes(b"x" * MIB)
    await core.hold("b", 0, **soft(10))
    assert stats.read_bytes() == b"x" * MIB
    stats.write_bytes(b"x" * (MIB + 1))
    await core.hold("c", 0, **soft(10))
    assert stats.read_bytes() == bytes(STATS_SIZE)


@pytest.mark.parametrize("rebooted", [False, True])
async def test_a_new_tenant_joins_the_first_releases_shared_memory_of_this_boot(start, rebooted):
    core = await start({0: "soft"})
    earlier = await core.hold("earlier", 0, **soft())
    await core.stop()
    directory = core.state_dir / "shm/npu-0"
    tmpfs.unmount(core.state_dir / "tmpfs/npu-0")
    shutil.rmtree(directory)
    write_atomically(directory / "boot-id", b"earlier" if rebooted else boot_id().encode())
    write_atomically(directory / "OLD", b"live", mode=0o666)
    write_atomically(directory / "OLD_stats", b"", mode=0o666)
    with (directory / "OLD").open("rb") as mapped:
        await core.start()
        claim = core.tenant("a", 0, **soft())
        scheduler, stats = shared_files(core, await core.prepare(claim))
        assert os.path.samestat(scheduler.stat(), os.fstat(mapped.fileno())) != rebooted
    assert (scheduler.read_bytes(), stats.stat().st_size) == (b"" if rebooted else b"live", STATS_SIZE)
    await core.unprepare(earlier)
    await core.unprepare(claim)
    assert core.traces_left() == []


async def test_links_into_a_tmpfs_that_is_gone_are_replaced(start):
    core = await start({0: "soft"})
    claim = core.tenant("a", 0, **soft())
    files = shared_files(core, await core.prepare(claim))
    core.run(claim)
    await core.stop()
    for path in files:
        path.unlink()
        path.symlink_to(f"../../gone/{path.name}")
    await core.start()
    await eventually(lambda: all(path.exists() for path in files))


async def test_shared_memory_that_no_claim_uses_is_removed(start):
    core = await start({0: "soft", 1: "soft"})
    kept = shared_files(core, await core.prepare(core.tenant("a", 0, **soft())))
    left = [core.state_dir / "shm/npu-1", core.state_dir / "tmpfs/npu-2"]
    for directory in left:
        write_atomically(directory / "OLD_stats", b"old")
    await eventually(lambda: not any(directory.exists() for directory in left))
    assert all(path.exists() for path in kept)


async def test_a_chip_beside_a_vnpu_is_not_taken_for_a_vnpu_in_either_order(start):
    core = await start({1: "hard"})
    pod = core.pod("p", {"both": ["chips/x", "vnpu"], "alone": ["chips/y"]})
    chips, vnpu = await core.kubelet.prepare(
        core.claim("chips", [pod], [core.result(0, "x"), core.result(2, "y")]),
        core.claim("vnpu", [pod], [core.result(1, **hard())]),
    )
    assert core.given(chips, "x")["env"] == {"ASCEND_VISIBLE_DEVICES": "void"}
    assert core.given(chips, "y")["env"] == {"ASCEND_VISIBLE_DEVICES": "2"}
    assert core.given(vnpu)["env"] == {"ASCEND_VISIBLE_DEVICES": "void"}


async def test_a_vnpu_gives_way_to_a_chip_that_was_prepared_for_an_earlier_pod(start):
    core = await start({1: "hard"})
    chip = await core.prepare(core.tenant("chip", 0))
    pod = core.pod("later", {"main": ["chip", "vnpu"]})
    vnpu = await core.prepare(core.claim("vnpu", [pod], [core.result(1, **hard())]))
    assert core.given(chip)["env"] == {"ASCEND_VISIBLE_DEVICES": "0"}
    assert core.given(vnpu)["env"] == {"ASCEND_VISIBLE_DEVICES": "void"}


async def test_a_whole_card_suits_a_pod_that_the_watch_has_not_seen(start, monkeypatch):
    core = await start({1: "hard"})
    monkeypatch.setattr(core.api, "_deliver", lambda *_: None)
    pod = core.pod("p", {"both": ["chip", "vnpu"], "second": ["chip"]})
    core.claim("vnpu", [pod], [core.result(1, **hard())])
    chip = await core.prepare(core.claim("chip", [pod], [core.result(0)]))
    assert ("GET", "/api/v1/namespaces/default/pods/p", {}) in core.requests
    assert core.given(chip)["env"] == {"ASCEND_VISIBLE_DEVICES": "void"}
    assert simulation.shared(core.state_dir) == {"npu-0"}
