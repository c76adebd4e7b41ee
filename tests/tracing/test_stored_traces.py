"""The recent allocations, as `trace` and the page show them after a restart."""

import dataclasses
import json
import random

import pytest

from dra.util.errors import RefusedError
from npu_observe import journal
from npu_observe.api import allocations
from npu_observe.tracing import recent, stored_traces
from tests.support import traced
from tests.support.snapshots import NO_API_SERVER
from tests.support.traced import T0


@pytest.fixture(params=["exported", "not exported"])
def restart(request, start, receiver, monkeypatch):
    monkeypatch.setattr(journal, "STOP_SECONDS", 30)

    async def restart(tracer=None):
        if tracer:
            await tracer.stop()
        return await start(receiver.grpc_endpoint if request.param == "exported" else None)

    return restart


def shown(tracer):
    found = [
        allocations.summary(each, tracer) | {"all": allocations.waterfalls(each)} for each in tracer.recent()
    ]
    return json.loads(json.dumps(found))


def states(tracer):
    return {each["pods"][0]: each["state"] for each in shown(tracer)}


def run(tracer, clock, claim):
    tracer.observe(traced.prepare(clock, claim, RefusedError("not yet")))
    tracer.observe(traced.prepare(clock, claim))
    tracer.observe(traced.pod(claim, T0))


async def test_they_read_the_same_and_a_repeated_prepare_keeps_the_start_up(restart, clock):
    tracer, done, held = await restart(), traced.claim("done"), traced.claim("held")
    run(tracer, clock, done)
    run(tracer, clock, held)
    tracer.observe(traced.unprepare(clock, done))
    before = shown(tracer)
    assert before[1]["startup_seconds"]["total"] > 0

    tracer = await restart(tracer)
    assert shown(tracer) == before
    clock.advance(5)
    tracer.observe(traced.pod(held, T0))
    tracer.observe(traced.prepare(clock, held))
    assert shown(tracer)[0]["startup_seconds"] == before[1]["startup_seconds"]


async def test_a_start_up_that_the_restart_interrupted_is_finished(restart, clock):
    tracer, claim = await restart(), traced.claim()
    tracer.observe(traced.prepare(clock, claim))
    tracer = await restart(tracer)
    assert states(tracer) == {"train": "starting"}
    clock.advance(8)
    tracer.observe(traced.pod(claim, T0 + 4))
    [trace] = shown(await restart(tracer))
    assert (trace["state"], trace["startup_seconds"]["total"]) == ("held", 14)
    assert trace["startup_seconds"]["prepare"] == 0.006


async def test_what_ended_while_no_daemon_ran_is_not_shown_as_held(restart, clock):
    tracer = await restart()
    kept, gone, retried, given_up = map(traced.claim, ("kept", "gone", "retried", "given-up"))
    for claim in (kept, gone):
        run(tracer, clock, claim)
    for claim in (retried, given_up):
        tracer.observe(traced.prepare(clock, claim, RefusedError("no")))
    before, tracer = states(tracer), await restart(tracer)

    state = traced.node(clock, [kept], [traced.pod(retried)])
    tracer.observe(dataclasses.replace(state, unknown_holders=NO_API_SERVER))
    await tracer.tick()
    assert states(tracer) == before
    tracer.observe(state)
    await tracer.tick()
    assert states(tracer) == {
        "kept": "held",
        "gone": "released",
        "retried": "failed",
        "given-up": "abandoned",
    }
    assert states(await restart(tracer))["gone"] == "released"


async def test_the_file_follows_the_bound_on_memory(restart, clock, tmp_path, monkeypatch):
    monkeypatch.setattr(recent, "MAX_ALLOCATIONS", 3)
    monkeypatch.setattr(journal, "SLACK_BYTES", 0)
    tracer = await restart()
    for number in range(15):
        run(tracer, clock, traced.claim(f"pod-{number}"))
        tracer = await restart(tracer)
    assert list(states(tracer)) == ["pod-14", "pod-13", "pod-12"]
    assert len((tmp_path / "state" / stored_traces.FILE_NAME).read_bytes().splitlines()) <= 8


def places(value):
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(each, dict | list):
            yield from places(each)


async def test_no_damage_to_a_record_stops_the_daemon_or_its_api(start, clock, tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "STOP_SECONDS", 30)
    tracer, file = await start(None), tmp_path / "state" / stored_traces.FILE_NAME
    run(tracer, clock, traced.claim())
    await tracer.stop()
    line, chance, lines = file.read_text(), random.Random(1), []
    for number in range(250):
        record = json.loads(line) | {"id": f"{number + 1:032x}"}
        holder, key = chance.choice(list(places(record)))
        holder[key] = chance.choice([None, [], [[]], {}, "x", "", -1, 10**400, 0.5, True])
        lines.append(json.dumps(record))
    file.write_text("\n".join(lines))
    assert 0 < len(shown(await start(None))) < 250
