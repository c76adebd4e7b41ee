import dataclasses
import gc
import json
import tracemalloc

import pytest

from dra.model.claims import ClaimRef, PodRef
from dra.model.devices import Mode
from dra.model.holders import UnknownCause, UnknownHolder
from dra.model.pods import Container
from dra.model.readings import Reading
from dra.model.reports import OperationKind
from npu_observe.metrics.exporter import Exporter, Form
from tests.support import snapshots as s
from tests.support.scrapes import Rig

COUNTERS = [f"npu_{kind}_device_seconds_total" for kind in ("allocated", "used", "unmeasured")]
CHIP = s.chip(0, Mode.FULL, Reading(utilization_ratio=0.5, processes=()))
HELD = s.claim("a", s.whole())


def totals(rig):
    page = rig.page()
    return [page.value(name, namespace="team", mode="full", model="910B4") for name in COUNTERS]


async def settled(rig):
    """The counters with everything charged so far."""
    await rig.sample(0)
    await rig.sample(0)
    return totals(rig)


@pytest.fixture
async def rig(tmp_path):
    rig = await Rig(s.node([CHIP], [HELD]), tmp_path).start()
    await rig.run(100)
    return rig


async def test_time_without_a_reading_is_unmeasured_not_idle(rig):
    rig.change(devices=(dataclasses.replace(CHIP, reading=None),))
    await rig.run(20)
    assert await settled(rig) == [120, 50, 20]


async def test_a_new_counter_shows_zero_for_a_minute(tmp_path):
    rig = await Rig(s.node([CHIP], [HELD]), tmp_path).start()
    await rig.run(55)
    assert totals(rig) == [0, 0, 0]
    await rig.sample()
    assert await settled(rig) == [60, 30, 0]


async def test_a_new_counter_shows_zero_until_it_is_scraped_even_across_a_restart(tmp_path):
    rig = await Rig(s.node([CHIP], [HELD]), tmp_path).start()
    await rig.sample(600)
    await rig.start()
    await rig.sample(600)
    assert totals(rig) == [0, 0, 0]
    assert (await settled(rig))[0] == 1200


async def test_a_claim_between_two_samples_counts(tmp_path):
    rig = await Rig(s.node([CHIP]), tmp_path).start()
    rig.exporter.observe(s.operation(OperationKind.PREPARE, HELD))
    rig.now += 1
    rig.exporter.observe(s.operation(OperationKind.PREPARE, HELD))
    rig.exporter.observe(s.operation(OperationKind.UNPREPARE, HELD, error=OSError()))
    rig.now += 1
    rig.exporter.observe(s.operation(OperationKind.UNPREPARE, HELD))
    await rig.run(90)
    assert totals(rig) == [2, 0, 2]


async def test_refused_and_admin_claims_cost_nothing(tmp_path):
    rig = await Rig(s.node([CHIP], [s.claim("admin", s.whole(admin=True))]), tmp_path).start()
    rig.exporter.observe(s.operation(OperationKind.PREPARE, HELD, error=OSError()))
    await rig.run(90)
    assert not rig.page().series(COUNTERS[0])


async def test_a_crash_takes_nothing_back_and_the_downtime_is_credited(rig):
    seen = totals(rig)
    rig.now += 300
    await rig.start()
    assert all(after >= before for after, before in zip(totals(rig), seen, strict=True))
    assert await settled(rig) == [400, 50, 300]


async def test_only_what_is_on_disk_is_shown(rig):
    rig.now += 5
    rig.exporter.observe(rig.view())
    assert totals(rig)[0] == 100
    await rig.exporter.saved()


async def test_a_claim_released_right_after_a_restart_is_charged_for_the_downtime(rig):
    rig.now += 300
    rig.change(claims=())
    await rig.start()
    rig.exporter.observe(s.operation(OperationKind.UNPREPARE, HELD))
    assert (await settled(rig))[0] == 400


async def test_a_foreign_claim_that_lapses_and_returns_is_not_charged_twice(rig):
    rig.exporter.observe(s.operation(OperationKind.LAPSE, HELD))
    rig.exporter.observe(s.operation(OperationKind.ADOPT, HELD))
    await rig.run(10)
    assert (await settled(rig))[0] == 110


async def test_a_standalone_claim_is_free_between_two_uses(rig):
    rig.exporter.observe(s.operation(OperationKind.UNPREPARE, HELD))
    rig.now += 500
    rig.change(claims=(dataclasses.replace(HELD, prepared_at=rig.now),))
    await rig.run(10)
    assert (await settled(rig))[0] == 110


async def test_a_claim_older_than_the_first_start_is_charged_from_that_start(tmp_path):
    old = dataclasses.replace(HELD, foreign=True, prepared_at=s.START - 86400)
    rig = await Rig(s.node([CHIP], [old], driver="none"), tmp_path).start()
    await rig.run(100)
    assert (await settled(rig))[0] == 100


async def test_a_device_plugin_claim_is_charged_from_allocate_once_it_is_named(tmp_path):
    unnamed = dataclasses.replace(HELD, ref=ClaimRef("", "", HELD.ref.uid))
    rig = await Rig(s.node([CHIP], [unnamed], driver="device-plugin"), tmp_path).start()
    await rig.run(10)
    assert not rig.page().series(COUNTERS[0]) + rig.page().series("npu_claim_info")
    rig.change(claims=(HELD,))
    await rig.run(90)
    assert (await settled(rig))[0] == 100


async def test_an_idle_counter_expires_but_not_before_it_was_scraped(rig):
    rig.change(claims=())
    rig.exporter.observe(s.operation(OperationKind.UNPREPARE, HELD))
    await rig.sample(7200)
    assert totals(rig)[0] == 100
    await rig.sample()
    assert totals(rig) == [None] * 3


async def test_an_observer_without_claims_makes_no_state_directory(tmp_path):
    rig = await Rig(s.node([CHIP], driver="none"), tmp_path / "state").start()
    await rig.run(20)
    await rig.exporter.stop()
    assert not list(tmp_path.iterdir())


async def test_an_observer_hands_its_counters_to_a_driver_and_then_leaves_the_file_alone(tmp_path, caplog):
    def observer():
        return Rig(s.node([CHIP], [HELD], driver="none"), tmp_path).start()

    early = await observer()
    await early.run(100)
    driver = Rig(s.node([CHIP]), tmp_path)
    driver.now = early.now
    await driver.start()
    assert totals(driver)[0] == 100
    saved = (tmp_path / "chargeback.json").read_bytes()
    late = await observer()
    for each in (early, late):
        await each.run(100)
        assert (await settled(each))[0] is None
        assert each.page().value("npu_observe_chargeback_saved") == 0
    for each in (driver, early, late):
        await each.exporter.stop()
    assert (tmp_path / "chargeback.json").read_bytes() == saved
    assert caplog.text.count("its own --state-dir") == 2


async def test_a_daemon_that_never_ran_leaves_the_file_alone(rig, tmp_path):
    second = Exporter(rig.settings, rig.view)
    await second.start()
    await rig.run(10)
    saved = (tmp_path / "chargeback.json").read_bytes()
    await second.stop()
    assert (tmp_path / "chargeback.json").read_bytes() == saved


@pytest.mark.parametrize("damage", [b"", b"[]", b"\xff{", b'{"version":2}', b'{"version":1,"saved_at":NaN}'])
async def test_a_damaged_file_is_kept_and_counting_starts_again_from_zero(rig, tmp_path, damage, caplog):
    (tmp_path / "chargeback.json").write_bytes(damage)
    await rig.start()
    assert totals(rig) == [0, 0, 0]
    assert (tmp_path / "chargeback.damaged").read_bytes() == damage
    assert "unreadable" in caplog.text


async def test_counters_stand_still_while_the_file_cannot_be_written_and_then_catch_up(rig, tmp_path, caplog):
    (tmp_path / "chargeback.json.partial").mkdir()
    await rig.run(20)
    assert (await settled(rig))[0] == 100
    assert rig.page().value("npu_observe_chargeback_saved") == 0
    assert len(caplog.records) == 1
    await rig.start()
    assert totals(rig)[0] == 100
    (tmp_path / "chargeback.json.partial").rmdir()
    assert (await settled(rig))[0] == 120


async def test_an_idle_counter_does_not_expire_before_its_last_value_is_saved_and_scraped(rig, tmp_path):
    (tmp_path / "chargeback.json.partial").mkdir()
    await rig.run(20)
    rig.change(claims=())
    rig.exporter.observe(s.operation(OperationKind.UNPREPARE, HELD))
    for _ in range(3):
        await rig.sample(86400)
        assert totals(rig)[0] == 100
    (tmp_path / "chargeback.json.partial").rmdir()
    assert (await settled(rig))[0] == 120


@pytest.mark.parametrize("step", [8 * 3600, -8 * 3600, 2, -2])
@pytest.mark.parametrize("restart", [False, True])
async def test_setting_the_wall_clock_changes_no_counter(rig, step, restart):
    for direction in (1, -1, 1, -1):
        rig.clock.step(direction * step)
        if restart:
            await rig.start()
        await rig.run(20)
    assert await settled(rig) == [180, 90, 0]
    if not restart:
        assert rig.page().value("npu_device_busy_seconds_total") == 90


def pod(finished_at=None, **changes):
    main = dataclasses.replace(s.pod("a").containers[0], running=not finished_at, finished_at=finished_at)
    return {"pod-a": dataclasses.replace(s.pod("a", main), **changes)}


OTHER_POD = {"pod-other": s.pod("other")}
DOWN = 3 * 86400


@pytest.mark.parametrize("foreign", [False, True], ids=["ours", "foreign"])
@pytest.mark.parametrize(
    ("pods", "charged"),
    [
        (pod(s.START + 700, phase="Succeeded"), 700),
        (pod(s.START + 700, terminating=True), 700),
        (pod(s.START + 700), 700),  # kubelet keeps the phase Running until it could unprepare
        (pod(phase="Failed"), 100),
        (OTHER_POD, 100),
        ({}, 100),
    ],
    ids=["succeeded", "terminating", "exited", "no-time", "deleted", "no-api"],
)
async def test_a_claim_that_ended_during_downtime_is_charged_as_far_as_its_pod_tells(
    rig, pods, charged, foreign
):
    rig.now += DOWN
    rig.change(pods={}, claims=() if foreign else (HELD,))
    await rig.start()
    rig.change(pods=pods)
    await rig.run(130)
    rig.change(claims=())
    if not foreign:
        rig.exporter.observe(s.operation(OperationKind.UNPREPARE, HELD))
    assert (await settled(rig))[0] == charged


@pytest.mark.parametrize("step", [8 * 3600, -8 * 3600])
@pytest.mark.parametrize("step_first", [False, True])
async def test_a_pods_end_is_placed_across_a_step_of_the_clock(rig, step, step_first):
    rig.clock.step(step * step_first)
    rig.change(pods=pod(rig.now + 600, phase="Succeeded"))
    rig.clock.step(step * (not step_first))
    rig.now += 3600
    await rig.start()
    assert (await settled(rig))[0] == 700


async def test_a_pod_that_is_seen_only_after_the_unprepare_and_between_two_rounds_still_tells(rig):
    rig.now += DOWN
    rig.change(pods={}, claims=())
    await rig.start()
    rig.exporter.observe(s.operation(OperationKind.UNPREPARE, HELD))
    await rig.run(20)
    rig.exporter.observe(pod(s.START + 700, terminating=True)["pod-a"])
    assert (await settled(rig))[0] == 700


@pytest.mark.parametrize(("is_released", "charged"), [(True, 700), (False, 4100)])
async def test_a_pod_that_stopped_after_its_init_container_has_ended_if_kubelet_releases_it(
    rig, is_released, charged
):
    containers = (Container(name="init", init=True, finished_at=s.START + 700), Container(name="main"))
    rig.change(pods={"pod-a": s.pod("a", *containers)})
    rig.now += 3600
    await rig.start()
    if is_released:
        rig.change(claims=())
        rig.exporter.observe(s.operation(OperationKind.UNPREPARE, HELD))
    await rig.run(400)
    assert (await settled(rig))[0] == charged


async def test_a_process_on_the_chip_shows_that_a_deleted_pod_still_runs(rig):
    rig.now += 500
    reading = Reading(utilization_ratio=0.5, processes=(s.process("a", s.GIB),))
    rig.change(pods=OTHER_POD, devices=(s.chip(0, Mode.FULL, reading),))
    await rig.start()
    assert (await settled(rig))[0] == 600


@pytest.mark.parametrize(("pods", "charged"), [({}, 1000), (OTHER_POD, 100)], ids=["no-api", "deleted"])
async def test_without_any_pod_in_sight_a_claim_that_is_not_released_counts_as_running(rig, pods, charged):
    rig.now += 500
    rig.change(pods=pods)
    await rig.start()
    await rig.run(400)
    assert (await settled(rig))[0] == charged


async def test_a_claim_whose_pod_was_replaced_during_downtime_is_charged_from_the_new_pod(rig):
    rig.now += DOWN
    successor = dataclasses.replace(s.pod("b"), created_at=rig.now - 50)
    rig.change(claims=(dataclasses.replace(HELD, pods=(PodRef("b", "pod-b"),)),), pods={"pod-b": successor})
    await rig.start()
    assert (await settled(rig))[0] == 150


@pytest.mark.parametrize("uptime", [30, 2 * 86400])
async def test_nothing_is_charged_across_a_reboot(rig, uptime):
    rig.now += DOWN
    rig.clock.reboot()
    rig.now += uptime
    await rig.start()
    rig.exporter.observe(s.operation(OperationKind.PREPARE, HELD))
    await rig.run(20)
    assert (await settled(rig))[0] == 120


async def test_after_a_reboot_a_foreign_claim_is_charged_from_its_containers_start(rig):
    rig.clock.reboot()
    rig.now += 500
    rig.change(claims=(dataclasses.replace(HELD, foreign=True, prepared_at=rig.now - 200),))
    await rig.start()
    assert (await settled(rig))[0] == 300


@pytest.mark.parametrize(("reboot", "charged"), [(False, 600), (True, 100)])
async def test_downtime_after_the_first_release_is_placed_by_the_wall_clock(rig, tmp_path, reboot, charged):
    document = json.loads((tmp_path / "chargeback.json").read_text())
    del document["boot"], document["minor_version"]
    (tmp_path / "chargeback.json").write_text(json.dumps(document))
    rig.now += 400
    if reboot:
        rig.clock.reboot()
    rig.now += 100
    await rig.start()
    assert (await settled(rig))[0] == charged


async def test_claim_cycles_leave_nothing_behind(rig):
    async def cycles(first, count):
        for number in range(first, first + count):
            claim = s.claim(f"c{number}", s.soft(), prepared_at=rig.now)
            rig.exporter.observe(s.operation(OperationKind.PREPARE, claim))
            rig.exporter.observe(s.operation(OperationKind.UNPREPARE, claim))
            if number % 200 == 0:
                await rig.sample()
                rig.exporter.scrape(Form())
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        warm = await cycles(0, 1500)
        assert await cycles(1500, 1500) - warm < 30_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("pods", "charged"),
    [(None, 1100), (pod(s.START + 700, phase="Succeeded"), 700), ({}, 100)],
    ids=["running", "succeeded", "deleted"],
)
async def test_a_foreign_claim_is_not_charged_on_the_word_of_a_stale_pod_list(tmp_path, pods, charged):
    foreign = dataclasses.replace(HELD, foreign=True)
    rig = await Rig(s.node([CHIP], [foreign], driver="none"), tmp_path).start()
    await rig.run(100)
    rig.change(unknown_holders=(UnknownHolder(UnknownCause.POD_LIST, "503"),))
    await rig.sample(1000)
    assert (await settled(rig))[0] == 100
    rig.change(unknown_holders=())
    if pods is not None:
        rig.exporter.observe(pods.get("pod-a") or dataclasses.replace(s.pod("a"), terminating=True))
        rig.change(pods=pods, claims=())
        rig.exporter.observe(s.operation(OperationKind.LAPSE, foreign))
    assert (await settled(rig))[0] == charged
