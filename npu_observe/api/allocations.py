"""Renders a recent allocation as JSON: a summary, and its spans laid out as waterfalls."""

from collections.abc import Iterator, Sequence

from npu_observe.api.waits import startup_spans
from npu_observe.tracing.observer import TraceObserver
from npu_observe.tracing.recent import AllocationTrace
from npu_observe.tracing.root_span import INIT, ROOT, START
from npu_observe.tracing.spans import CLAMPED, ESTIMATED, OPEN, SECOND, Span

Document = dict[str, object]
_DETAILS = {
    "npu.prepare": "Prepare",
    "allocateContainer": "Allocate",
    "npu.evict": "Eviction",
    "npu.unprepare": "Release",
    "npu.container.recovery": "Recovery",
}


def _seconds(start_ns: int, end_ns: int) -> float:
    return round((end_ns - start_ns) / SECOND, 6)


def _phases(allocation: AllocationTrace) -> Document:
    """Where the time until the containers ran went. What has not happened, or was not seen, is null."""
    named: dict[str, list[Span]] = {}
    for span in (*allocation.rebuilt, *(spans[0] for spans in allocation.operations)):
        named.setdefault(span.name, []).append(span)
    attempts = named.get("npu.prepare") or named.get("allocateContainer", [])
    # Prepares after the first that succeeded are repeats, which no container waited for.
    decisive = next((span for span in attempts if not span.failure), attempts[-1] if attempts else None)
    schedule = next(iter(named.get("npu.schedule", ())), None)
    root = next(iter(named.get(ROOT, ())), None)
    last = max(named.get(START, ()), key=lambda span: span.end_ns, default=None)
    if allocation.state == "starting":
        last = None
    # Init containers count as part of the containers' start.
    ready = (decisive or schedule) if INIT in named else None
    retried = decisive is not None and decisive is not attempts[0]
    return {
        "schedule": _seconds(schedule.start_ns, schedule.end_ns) if schedule else None,
        "kubelet": _seconds(schedule.end_ns, attempts[0].start_ns) if schedule and attempts else None,
        "retries": _seconds(attempts[0].start_ns, decisive.start_ns) if decisive and retried else None,
        "prepare": _seconds(decisive.start_ns, decisive.end_ns) if decisive else None,
        "container_start": _seconds(ready.end_ns if ready else last.start_ns, last.end_ns) if last else None,
        "total": _seconds(root.start_ns, last.end_ns) if root and last else None,
    }


def _waiting_seconds(allocation: AllocationTrace) -> float | None:
    """How long a start-up that has not ended has taken so far."""
    if not (allocation.pending and allocation.rebuilt):
        return None
    return _seconds(allocation.rebuilt[0].start_ns, max(span.end_ns for span in allocation.pending))


def summary(allocation: AllocationTrace, tracer: TraceObserver) -> Document:
    identity, attributes = allocation.identity, allocation.attributes
    pod = identity.get("k8s.pod.name")
    others = (spans[0].trace_id for spans in allocation.operations)
    return {
        "trace_id": allocation.trace_id,
        "linked_trace_ids": [trace_id for trace_id in others if trace_id != allocation.trace_id],
        "exported": tracer.is_exported(allocation.trace_id),
        "namespace": identity.get("k8s.namespace.name") or identity.get("npu.container.namespace"),
        "claim": identity.get("npu.claim.name"),
        "claim_uid": identity.get("npu.claim.uid"),
        "pods": attributes.get("npu.pod.names") or ([pod] if pod else []),
        "pod_uid": identity.get("k8s.pod.uid"),
        "devices": attributes.get("npu.device.names", ()),
        "mode": attributes.get("npu.mode"),
        "template": attributes.get("npu.template"),
        "foreign": "npu.claim.foreign" in attributes and "container.id" not in identity,
        "container_id": identity.get("container.id"),
        "core_quota_ratio": attributes.get("npu.quota.core_ratio"),
        "memory_quota_bytes": attributes.get("npu.quota.memory_bytes"),
        "state": allocation.state,
        "error": allocation.failure.message if allocation.failure else None,
        "attempts": allocation.attempts,
        "dropped_operations": allocation.dropped_operations,
        "updated_at": round(allocation.updated_ns / SECOND, 3),
        "startup_seconds": _phases(allocation),
        "waiting_seconds": _waiting_seconds(allocation),
        "held_seconds": attributes.get("npu.claim.held_seconds"),
        "peak_memory_bytes": attributes.get("npu.claim.peak_memory_bytes"),
        "peak_memory_partial": "npu.claim.peak_memory_partial" in attributes,
    }


def waterfalls(allocation: AllocationTrace) -> list[Document]:
    """Start-up takes seconds and a prepare milliseconds, so each operation also gets a scale of its own."""
    own = [spans[0] for spans in allocation.operations if spans[0].trace_id == allocation.trace_id]
    listed = [_waterfall("Start-up", startup_spans(allocation, own))] if allocation.rebuilt else []
    for spans in allocation.operations:
        first = spans[0]
        if len(spans) > 1 or first.trace_id != allocation.trace_id or not allocation.rebuilt:
            title = _DETAILS.get(first.name, first.name)
            listed.append(_waterfall(f"{title}, failed" if first.failure else title, spans))
    return listed


def _waterfall(title: str, spans: Sequence[Span]) -> Document:
    start, end = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
    present = {span.span_id for span in spans if span.span_id}
    children: dict[str | None, list[Span]] = {}
    for span in sorted(spans, key=lambda span: (span.start_ns, span.end_ns)):
        children.setdefault(span.parent_id if span.parent_id in present else None, []).append(span)

    def rows(parent: str | None, depth: int) -> Iterator[Document]:
        for span in children.pop(parent, ()):
            yield _row(span, depth, start)
            yield from rows(span.span_id, depth + 1)

    return {
        "title": title,
        "trace_id": spans[0].trace_id,
        "started_at": round(start / SECOND, 6),
        "duration_seconds": _seconds(start, end),
        "spans": list(rows(None, 0)),
    }


def _row(span: Span, depth: int, origin_ns: int) -> Document:
    attributes = span.attributes
    devices = attributes.get("npu.device.names") if span.name == "npu.device.allocate" else None
    container = attributes.get("k8s.container.name") or attributes.get("container.name")
    subject = devices[0] if devices and isinstance(devices, tuple) else container
    return {
        "name": span.name,
        "subject": subject,
        "span_id": span.span_id or None,  # a wait is no span
        "parent_id": span.parent_id,
        "depth": depth,
        "offset_seconds": _seconds(origin_ns, span.start_ns),
        "duration_seconds": _seconds(span.start_ns, span.end_ns),
        "estimated": ESTIMATED in attributes,
        "clamped": CLAMPED in attributes,
        "open": OPEN in attributes or attributes.get("npu.allocation.outcome") == "open",
        "error": span.failure.message if span.failure else None,
        "attributes": {key: value for key, value in (span.identity | attributes).items() if key != OPEN},
    }
