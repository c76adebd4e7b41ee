import shutil

import pytest

from dra.model.reports import OperationKind
from npu_observe.tracing import recent, root_journal
from npu_observe.tracing.observer import JOURNAL_NAME
from tests.support import traced
from tests.support.traced import SECOND, T0


async def test_a_killed_daemons_root_is_finished_by_the_next(start, clock, receiver, tmp_path):
    first, claim = await start(), traced.claim()
    first.observe(traced.prepare(clock, claim))
    shutil.copytree(tmp_path / "state", tmp_path / "as-killed")
    clock.advance(8)
    second = await start(state_dir=tmp_path / "as-killed")
    second.observe(traced.node(clock, [claim], [traced.pod(claim, T0 + 4)]))
    await second.tick()
    await second.stop()
    await first.stop()

    (root,), (prepare,) = receiver.find("npu.allocation"), receiver.find("npu.prepare")
    assert prepare.parent_id == root.span_id
    assert (root.start_ns, root.end_ns) == ((T0 - 10) * SECOND, (T0 + 4) * SECOND)
    assert root.attributes["npu.device.names"] == ["npu-0"]
    assert receiver.find("npu.container.start")[0].start_ns == prepare.end_ns


@pytest.mark.parametrize("started_at", [None, T0 + 500])
async def test_a_root_whose_minute_ran_out_meanwhile_is_exported_once(start, clock, receiver, started_at):
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.prepare(clock, claim))
    for _ in range(2):
        await tracer.stop()
        clock.advance(600)
        tracer = await start()
        tracer.observe(traced.pod(claim, started_at))
        clock.advance(6)
        await tracer.tick()
    await tracer.stop()

    (root,) = receiver.find("npu.allocation")
    assert (root.end_ns, root.attributes["npu.allocation.outcome"]) == ((T0 + 60) * SECOND, "timeout")


@pytest.mark.parametrize(("later", "journal_lost"), [(5, False), (3600, False), (3600, True)])
async def test_a_repeated_prepare_joins_the_old_root(start, clock, receiver, tmp_path, later, journal_lost):
    claim = traced.claim()
    for _ in range(2):
        tracer = await start()
        for _ in range(2):
            tracer.observe(traced.pod(claim, T0))
            tracer.observe(traced.prepare(clock, claim))
            clock.advance(later)
        await tracer.stop()
        if journal_lost:
            (tmp_path / "state" / JOURNAL_NAME).unlink(missing_ok=True)

    (root,) = receiver.find("npu.allocation")
    assert [span.parent_id for span in receiver.find("npu.prepare")] == [root.span_id] * 4
    assert len(receiver.find("npu.container.start")) == 1


@pytest.mark.parametrize("writable", [True, False])
async def test_a_claim_adopted_again_is_shown_but_not_exported_again(
    start, clock, receiver, tmp_path, writable
):
    if not writable:
        (tmp_path / "state").write_text("a file where the directory should be")
    claim = traced.claim(foreign=True, prepared_at=T0 + 3)
    for _ in range(3):
        tracer = await start()
        clock.advance(100)
        tracer.observe(traced.operation(clock, OperationKind.ADOPT, claim))
        tracer.observe(traced.pod(claim, T0 + 3))
        await tracer.stop()

    names = ["npu.allocation", "npu.schedule", "npu.container.start"]
    assert [span.name for span in receiver.spans] == names
    assert [span.name for span in tracer.recent()[0].spans] == names


async def test_damaged_lines_cost_only_themselves(start, clock, receiver, tmp_path):
    claims = [traced.claim(), traced.claim()]
    for claim in claims:
        tracer = await start()
        tracer.observe(traced.prepare(clock, claim))
        await tracer.stop()
        with open(tmp_path / "state" / JOURNAL_NAME, "ab") as file:
            file.write(b'\0\xff\n[]\n{"trace":5}\n{"trace":"%s","open":{}}\n{"trace":"a' % (b"1" * 32))
    tracer = await start()
    clock.advance(100)
    await tracer.tick()
    await tracer.stop()

    assert [span.trace_id for span in receiver.find("npu.allocation")] == [c.trace_id for c in claims]


async def test_churn_is_forgotten_but_held_and_open_claims_are_not(
    start, clock, receiver, tmp_path, monkeypatch
):
    monkeypatch.setattr(root_journal, "SLACK_LINES", 10)
    monkeypatch.setattr(root_journal, "KEPT_BEYOND_HELD", 5)
    monkeypatch.setattr(recent, "MAX_ALLOCATIONS", 8)
    tracer, held = await start(), traced.claim("held", foreign=True)
    tracer.observe(traced.pod(held, T0))
    tracer.observe(traced.operation(clock, OperationKind.ADOPT, held))
    clock.advance(100)
    for _ in range(50):
        brief = traced.claim(prepared_at=clock.seconds)
        tracer.observe(traced.prepare(clock, brief))
        tracer.observe(traced.unprepare(clock, brief))
    opened = traced.claim("opened", prepared_at=clock.seconds)
    tracer.observe(traced.prepare(clock, opened))
    tracer.observe(traced.node(clock, [held, opened]))
    await tracer.tick()
    await tracer.stop()
    assert len((tmp_path / "state" / JOURNAL_NAME).read_text().splitlines()) == 5 + 2
    assert len(tracer.recent()) == 8

    tracer = await start()
    tracer.observe(traced.operation(clock, OperationKind.ADOPT, held))
    clock.advance(100)
    await tracer.tick()
    await tracer.stop()
    assert [len(receiver.find("npu.allocation", trace_id=c.trace_id)) for c in (held, opened)] == [1, 1]
