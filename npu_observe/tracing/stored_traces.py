"""Converts a recent allocation to and from its record in the state directory."""

import sys
from collections.abc import Sequence
from typing import Any

from npu_observe.journal import Record
from npu_observe.tracing.recent import STATES, AllocationTrace
from npu_observe.tracing.root_span import restored_attribute
from npu_observe.tracing.spans import Attributes, Failure, Span, is_reportable

FILE_NAME = "recent-traces.jsonl"
VERSION = 1


def record_of(allocation: AllocationTrace) -> Record:
    """Links and tracebacks are left out: only export needs them, and a restored span is never exported."""
    return {
        "identity": allocation.identity,
        "attributes": allocation.attributes,
        "state": allocation.state,
        "failure": allocation.failure and allocation.failure[:2],
        "updated_ns": allocation.updated_ns,
        "attempts": allocation.attempts,
        "dropped_operations": allocation.dropped_operations,
        "operations": [_span_records(spans) for spans in allocation.operations],
        "rebuilt": _span_records(allocation.rebuilt),
    }


def _span_records(spans: Sequence[Span]) -> list[Record]:
    """A span with no trace or identity of its own has those of the span before it."""
    records: list[Record] = []
    for before, span in zip((None, *spans), spans, strict=False):
        record: Record = {"name": span.name, "id": span.span_id, "parent": span.parent_id}
        record |= {"start_ns": span.start_ns, "end_ns": span.end_ns, "attributes": span.attributes}
        if before is None or (before.trace_id, before.identity) != (span.trace_id, span.identity):
            record |= {"trace": span.trace_id, "identity": span.identity}
        if span.failure:
            record["failure"] = span.failure[:2]
        records.append(record)
    return records


def restored_trace(trace_id: str, record: Record) -> AllocationTrace:
    """Raises LookupError, TypeError, ValueError or AttributeError for a damaged record."""
    operations = [_spans(spans) for spans in record["operations"]]
    if record["state"] not in STATES or not all(operations):
        raise ValueError("not a stored allocation")
    return AllocationTrace(
        trace_id,
        identity=_identity(record["identity"]),
        attributes=_attributes(record["attributes"]),
        state=record["state"],
        failure=_failure(record["failure"]),
        updated_ns=_whole(record["updated_ns"]),
        attempts=_whole(record["attempts"]),
        dropped_operations=_whole(record["dropped_operations"]),
        operations=operations,
        rebuilt=_spans(record["rebuilt"]),
    )


def _spans(records: list[Record]) -> list[Span]:
    spans: list[Span] = []
    for record in records:
        is_first = "trace" in record
        span = Span(
            name=_text(record["name"]),
            trace_id=_text(record["trace"]) if is_first else spans[-1].trace_id,
            span_id=_text(record["id"]),
            parent_id=None if record["parent"] is None else _text(record["parent"]),
            start_ns=_whole(record["start_ns"]),
            end_ns=_whole(record["end_ns"]),
            identity=_identity(record["identity"]) if is_first else spans[-1].identity,
            attributes=_attributes(record["attributes"]),
            failure=_failure(record.get("failure")),
        )
        spans.append(span)
    return spans


def _text(value: Any) -> str:
    """Thousands of spans repeat a few names, which are then held once. Anything but text raises."""
    return sys.intern(value)


def _whole(value: Any) -> int:
    if type(value) is not int or not is_reportable(value):
        raise ValueError("not a count or a time")
    return value


def _identity(stored: Record) -> Attributes:
    return {_text(key): _text(value) for key, value in stored.items()}


def _attributes(stored: Record) -> Attributes:
    return {_text(key): restored_attribute(key, value) for key, value in stored.items()}


def _failure(stored: Any) -> Failure | None:
    return None if stored is None else Failure(*map(_text, stored))
