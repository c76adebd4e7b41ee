"""The wall clock is set while a root span is open."""

import dataclasses

import pytest

from dra.util.errors import RefusedError
from npu_observe.api import allocations
from tests.support import traced
from tests.support.traced import SECOND, T0

pytestmark = pytest.mark.parametrize("step", [-8 * 3600, -30, 30, 8 * 3600])


def ending(receiver):
    (root,) = receiver.find("npu.allocation")
    return root.attributes["npu.allocation.outcome"], round(root.end_ns / SECOND - T0)


async def test_a_root_times_out_after_a_real_minute(start, clock, receiver, step):
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.prepare(clock, claim))
    clock.step(step)
    for seconds, state in ((58, "starting"), (3, "held")):
        clock.advance(seconds)
        await tracer.tick()
        assert tracer.find(claim.trace_id).state == state
    await tracer.stop()
    assert ending(receiver) == ("timeout", 60)


@pytest.mark.parametrize("started_after_the_step", [False, True])
async def test_the_step_is_not_counted_as_start_up_time(start, clock, receiver, step, started_after_the_step):
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.prepare(clock, claim, RefusedError("busy")))
    clock.advance(2)
    clock.step(step * started_after_the_step)
    tracer.observe(traced.prepare(clock, dataclasses.replace(claim, prepared_at=clock.seconds)))
    clock.advance(5)
    started_at = int(clock.seconds)
    clock.step(step * (not started_after_the_step))
    await tracer.tick()
    tracer.observe(traced.pod(claim, started_at))
    phases = allocations.summary(tracer.find(claim.trace_id), tracer)["startup_seconds"]
    await tracer.stop()

    assert ending(receiver) == ("running", 7)
    assert [round(phases[name]) for name in ("retries", "container_start", "total")] == [2, 5, 17]


async def test_a_step_while_the_daemon_is_down_does_not_keep_a_root_open(start, clock, receiver, step):
    tracer = await start()
    tracer.observe(traced.prepare(clock, traced.claim()))
    await tracer.stop()
    clock.step(step)
    tracer = await start()
    clock.advance(61)
    await tracer.tick()
    await tracer.stop()
    assert ending(receiver) == ("timeout", 60)


@pytest.mark.parametrize("during_the_prepare", [False, True])
async def test_a_new_claim_is_not_taken_for_an_old_one(
    start, clock, receiver, tmp_path, step, during_the_prepare
):
    (tmp_path / "state").write_text("a file where the directory should be")
    tracer, claim = await start(), traced.claim(prepared_at=T0 + step + 1)
    clock.advance(1)
    clock.step(step * (not during_the_prepare))
    call = traced.prepare(clock, claim)
    clock.step(step * during_the_prepare)
    tracer.observe(call)
    clock.advance(61)
    await tracer.tick()
    await tracer.stop()
    assert [span.trace_id for span in receiver.find("npu.allocation")] == [claim.trace_id]
