"""Odd text, numbers and files cost at most themselves: never a batch, the loop or an API answer."""

import dataclasses
import json
import os
import random

from dra.model.claims import ClaimRef
from dra.util.errors import RefusedError
from npu_observe.api import allocations
from npu_observe.cli import trace
from npu_observe.tracing.observer import JOURNAL_NAME
from npu_observe.tracing.root_journal import RootJournal
from npu_observe.tracing.root_span import RootSpan
from tests.support import odd_values, traced
from tests.support.odd_values import NUMBERS, TEXTS, TIMES
from tests.support.traced import T0


async def finish(tracer, clock):
    clock.advance(100)
    await tracer.tick()
    await tracer.stop()


async def test_every_span_of_odd_claims_is_exported(start, clock, receiver, caplog):
    tracer, choose, claims = await start(), random.Random(1).choice, []
    for error in odd_values.errors() * 4:
        text = choose(TEXTS[:-1])
        share = dataclasses.replace(
            traced.HALF, device=text, core_ratio=choose(NUMBERS), memory_bytes=10**102
        )
        claim = traced.claim(text, shares=(share,), created_at=choose(TIMES), allocated_at=choose(TIMES))
        claim = dataclasses.replace(claim, ref=ClaimRef(text, text, claim.ref.uid), prepared_at=clock.seconds)
        tracer.observe(traced.prepare(clock, claim, RefusedError(*error.args)))
        tracer.observe(traced.prepare(clock, claim))
        times = {"created_at": choose(TIMES), "scheduled_at": choose(TIMES)}
        tracer.observe(traced.pod(claim, choose(TIMES), job=text, traceparent=text, **times))
        claims.append(claim)
    await finish(tracer, clock)

    assert not caplog.records
    for claim in claims:
        (root,) = receiver.find("npu.allocation", trace_id=claim.trace_id)
        assert len(receiver.find("npu.prepare", trace_id=claim.trace_id)) == 2
        assert (
            root.attributes["k8s.pod.name"] == claim.pods[0].name.encode(errors="backslashreplace").decode()
        )
        assert not {"npu.quota.core_ratio", "npu.quota.memory_bytes"} & root.attributes.keys()


async def test_an_error_that_cannot_be_printed_is_named_by_its_type(start, clock, receiver):
    tracer = await start()
    for error in odd_values.errors()[:2]:
        tracer.observe(traced.prepare(clock, traced.claim(), error))
    await tracer.stop()
    assert [span.error for span in receiver.find("npu.prepare")] == ["KeyError", "ValueError"]


def damaged_copies(record):
    """The record, under other ids, with each of its fields in turn replaced by each odd value."""
    values = [
        *TEXTS[:2],
        *NUMBERS,
        None,
        True,
        -1,
        [],
        [5],
        [[]],
        {"\ud83d": "x"},
        ["\ud83d", "\ud83d"],
        "NESTED",
    ]
    saved = record["open"]
    places = [(None, key) for key in saved] + [
        (part, key) for part in ("identity", "attributes") for key in saved[part]
    ]
    for number, (part, key, value) in enumerate((*place, value) for place in places for value in values):
        copy = json.loads(json.dumps(saved))
        copy["identity"]["npu.claim.uid"] = str(number)
        (copy[part] if part else copy)[key] = value
        line = json.dumps({"trace": f"{number + 1:032x}", "open": copy})
        yield line.replace('"NESTED"', "[" * 5000 + "]" * 5000)


async def test_a_damaged_journal_costs_only_its_damaged_lines(start, clock, receiver, tmp_path, caplog):
    tracer, claim, path = await start(), traced.claim(), tmp_path / "state" / JOURNAL_NAME
    tracer.observe(traced.prepare(clock, claim))
    await tracer.stop()
    good = path.read_text().strip()
    path.write_text("\n".join([*damaged_copies(json.loads(good)), "9" * 5000, "\0" * 1_000_000, good, ""]))
    restored = {root.trace_id for root in RootJournal(path).load()}
    tracer = await start()
    tracer.observe(traced.pod(claim, T0))
    await finish(tracer, clock)

    assert not caplog.records
    assert claim.trace_id in restored
    assert sorted(span.trace_id for span in receiver.find("npu.allocation")) == sorted(restored)
    for each in tracer.recent():
        document = allocations.summary(each, tracer) | {"waterfalls": allocations.waterfalls(each)}
        assert trace.render(json.loads(json.dumps(document, allow_nan=False)), 100)


def test_a_line_that_the_disk_took_in_part_does_not_spoil_the_next(tmp_path, monkeypatch):
    journal, write = RootJournal(tmp_path / JOURNAL_NAME), os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:20]))
        journal.note_open(RootSpan("a" * 32, 1, 2))
    journal.note_open(RootSpan("b" * 32, 1, 2))
    journal.close()
    assert [root.trace_id for root in RootJournal(tmp_path / JOURNAL_NAME).load()] == ["a" * 32, "b" * 32]
