"""Fills the gaps of a start-up with rows that say what was waited for. These rows are never exported."""

import dataclasses
from collections.abc import Iterator, Sequence

from npu_observe.tracing.recent import AllocationTrace
from npu_observe.tracing.root_span import ROOT, WAIT_FOR_CONTAINER, WAIT_FOR_RETRY
from npu_observe.tracing.spans import ESTIMATED, OPEN, SECOND, Attributes, Span

WAIT_FOR_KUBELET = "wait for kubelet"
_PREPARE = "npu.prepare"
_LEAST_NS = SECOND // 2  # Kubernetes' timestamps cannot show a shorter wait


def startup_spans(allocation: AllocationTrace, own: Sequence[Span]) -> list[Span]:
    """`own` has the first span of each operation in the allocation's own trace."""
    root, *rebuilt = allocation.rebuilt
    if root.name != ROOT:  # the device plugin API tells nothing of the pod
        return [root, *rebuilt, *own]
    # Prepares after the first that succeeded are repeats, which no container waited for.
    attempts = [span for span in own if span.name == _PREPARE]
    needed = next((index + 1 for index, span in enumerate(attempts) if not span.failure), len(attempts))
    steps = [*rebuilt, *attempts[:needed], *allocation.pending]
    # The exported root ends after a minute, so that a backend gets it. The start-up may go on.
    attributes = root.attributes | ({OPEN: True} if allocation.pending else {})
    end_ns = max([root.end_ns, *(span.end_ns for span in steps)])
    root = dataclasses.replace(root, end_ns=end_ns, attributes=attributes)
    return [root, *rebuilt, *own, *allocation.pending, *_gaps(root, steps)]


def _gaps(root: Span, steps: Sequence[Span]) -> Iterator[Span]:
    reached_ns, before = root.start_ns, None
    for step in (*sorted(steps, key=lambda span: (span.start_ns, span.end_ns)), None):
        until_ns = step.start_ns if step else root.end_ns
        if until_ns - reached_ns >= _LEAST_NS:
            name, attributes = _cause(before, step)
            yield Span(name, root.trace_id, "", root.span_id, reached_ns, until_ns, {}, attributes)
        if step and step.end_ns >= reached_ns:
            reached_ns, before = step.end_ns, step


def _cause(before: Span | None, after: Span | None) -> tuple[str, Attributes]:
    if before and before.failure:
        return WAIT_FOR_RETRY, {}
    if after and after.name == _PREPARE:
        return WAIT_FOR_KUBELET, {ESTIMATED: True}
    container = after.attributes.get("k8s.container.name") if after else None
    return WAIT_FOR_CONTAINER, {ESTIMATED: True} | ({"k8s.container.name": container} if container else {})
