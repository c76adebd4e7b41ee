"""Builds an allocation's root span, and the child spans that come from Kubernetes' timestamps."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dra.model.pods import Container, Pod
from npu_observe.terminal import encodable
from npu_observe.tracing import ids
from npu_observe.tracing.spans import (
    CLAMPED,
    ESTIMATED,
    OPEN,
    SECOND,
    Attributes,
    Failure,
    Span,
    valid_attributes,
)

ROOT = "npu.allocation"
START, INIT = "npu.container.start", "npu.container.init"
WAIT_FOR_CONTAINER, WAIT_FOR_RETRY = "wait for container", "wait for retry"  # shown, but never exported
ROOT_WAIT_NS = 60 * SECOND
_LATEST_NS = 2**62  # in the year 2116
_MAX_TRACEPARENT = 128  # a valid one has 55 characters, and an annotation can have 256 KiB


def nanoseconds(seconds: float | None) -> int | None:
    """A timestamp from the API, or None if OTLP cannot hold it, as for the years 1 and 9999."""
    return round(seconds * 1e6) * 1000 if seconds is not None and 0 < seconds * SECOND < _LATEST_NS else None


def container_key(span: Span) -> tuple[str, str]:
    return span.name, str(span.attributes.get("k8s.container.name"))


class TraceTime(NamedTuple):
    """The present, as the wall clock would show it if it had not been set since the trace began."""

    now_ns: int
    step_ns: int  # how far the wall clock has been set since then

    def of(self, wall_ns: int) -> int:
        """The trace's time for a recent timestamp, which may be from before or after the step."""
        return min(wall_ns, wall_ns - self.step_ns, key=lambda each: abs(each - self.now_ns))


@dataclass(slots=True)
class RootSpan:
    """What is known of one allocation, from its request until its containers run."""

    trace_id: str
    first_ns: int  # when the first prepare began, or when we first saw a foreign claim
    last_ns: int  # when the last attempt ended
    identity: Attributes = field(default_factory=dict)
    attributes: Attributes = field(default_factory=dict)
    requested_ns: int | None = None  # by the claim's own timestamps, used when the pod's are unknown
    allocated_ns: int | None = None
    prepared_ns: int | None = None
    failure: Failure | None = None  # of the last attempt
    root_open: bool = True
    exported_before: bool = False  # by an earlier process
    pod: Pod | None = None
    exported: set[tuple[str, str]] = field(default_factory=set)  # spans, by `container_key`
    clock_offset_ns: int = 0  # the wall clock minus the monotonic clock, when the root began

    @property
    def claim_uid(self) -> str:
        return str(self.identity.get("npu.claim.uid", ""))

    @property
    def pod_uid(self) -> str:
        return str(self.identity.get("k8s.pod.uid", ""))

    @property
    def foreign(self) -> bool:
        return "npu.claim.foreign" in self.attributes

    @property
    def deadline_ns(self) -> int:
        return self.first_ns + ROOT_WAIT_NS

    def containers(self) -> list[Container]:
        if self.pod is None or not (self.prepared_ns or self.foreign):
            return []
        claim, named = self.identity.get("npu.claim.name"), self.identity.get("k8s.container.name")
        users = [
            container
            for container in self.pod.containers
            if container.name == named or any(use.claim == claim for use in container.claims)
        ]
        return users or [container for container in self.pod.containers if not container.init]

    def running(self) -> bool:
        containers = self.containers()
        return bool(containers) and all(each.started_at is not None or each.restarted for each in containers)

    def container_spans(self, time: TraceTime) -> list[Span]:
        """Spans for newly started containers, and for the init containers that they waited for.

        One that restarted has none: its first start is unknown.
        """
        spans: dict[tuple[str, str], Span] = {}
        for container in self.containers():
            started = nanoseconds(container.started_at)
            if started is None or container.restarted:
                continue
            inits, free_ns = self._init_spans(container, self._begin_ns(time.of(started)), time)
            span = self._of_container(START, container, free_ns, time.of(started), time)
            spans |= {container_key(each): each for each in (*inits, span) if OPEN not in each.attributes}
        return [span for key, span in spans.items() if key not in self.exported]

    def pending_spans(self, time: TraceTime) -> list[Span]:
        """What the start-up waits for now, and the init containers that have no span yet."""
        if self.failure:
            begin = min(self.last_ns, time.now_ns)
            parent = ids.root_span_id(self.trace_id)
            return [Span(WAIT_FOR_RETRY, self.trace_id, "", parent, begin, time.now_ns, {}, {OPEN: True})]
        spans: dict[tuple[str, str], Span] = {}
        for container in self.containers():
            if container.started_at is None and not container.restarted:
                inits, free_ns = self._init_spans(container, self._begin_ns(time.now_ns), time)
                if not any(OPEN in each.attributes for each in inits):
                    first = next((c for c in self._inits_before(container) if not c.finished_at), container)
                    inits.append(wait := self._of_container(WAIT_FOR_CONTAINER, first, free_ns, None, time))
                    wait.span_id = ""
                spans |= {container_key(each): each for each in inits}
        shown = self.exported | set(map(container_key, self.container_spans(time)))
        return [span for key, span in spans.items() if key not in shown]

    def _begin_ns(self, fallback: int) -> int:
        return self.prepared_ns or min(self._scheduled_ns() or fallback, self.first_ns)

    def _inits_before(self, container: Container) -> list[Container]:
        every = self.pod.containers if self.pod else ()
        return [each for each in every[: every.index(container)] if each.init]

    def _init_spans(self, container: Container, begin: int, time: TraceTime) -> tuple[list[Span], int]:
        """Return the runs of the init containers before this one, and the time at which the last ended."""
        spans = []
        for init in self._inits_before(container):
            started, finished = nanoseconds(init.started_at), nanoseconds(init.finished_at)
            if started and (finished or init.running):
                end = max(time.of(finished), begin) if finished else None
                spans.append(self._of_container(INIT, init, max(time.of(started), begin), end, time))
                begin = spans[-1].end_ns
        return spans, begin

    def _of_container(
        self, name: str, container: Container, start: int, end: int | None, time: TraceTime
    ) -> Span:
        span = self._rebuilt(name, start, time.now_ns if end is None else end, time.now_ns)
        span.attributes |= {"k8s.container.name": container.name} | ({OPEN: True} if end is None else {})
        return span

    def root_spans(self, outcome: str, time: TraceTime) -> list[Span]:
        """The root and its rebuilt children, as they stand now."""
        containers = self.container_spans(time)
        children = list(containers)
        requested = nanoseconds(self.pod.created_at if self.pod else None) or self.requested_ns
        scheduled = self._scheduled_ns()
        if requested and scheduled:
            latest = min([self.first_ns, *(span.start_ns for span in containers)])
            children.insert(0, self._rebuilt("npu.schedule", requested, scheduled, latest))
        start = min(self.first_ns, requested or self.first_ns, *(span.start_ns for span in children))
        ends = [span.end_ns for span in children] + ([] if self.foreign else [self.last_ns])
        if outcome != "running":
            ends.append(min(time.now_ns, self.deadline_ns))

        attributes: Attributes = self.attributes | {"npu.allocation.outcome": outcome}
        if children or start < self.first_ns or self.foreign:
            attributes[ESTIMATED] = True
        if any(container.restarted for container in self.containers()):
            attributes["npu.container.restarted"] = True
        if self.pod and self.pod.job:
            attributes["k8s.job.name"] = self.pod.job
        span_id, end = ids.root_span_id(self.trace_id), max([start, *ends])
        failure = self.failure and Failure(self.failure.type, self.failure.message)
        span = Span(ROOT, self.trace_id, span_id, None, start, end, self.identity, attributes, failure)
        if self.pod and self.pod.traceparent:
            span.traceparent = self.pod.traceparent.strip()[:_MAX_TRACEPARENT].lower()
        return [span, *children]

    def _scheduled_ns(self) -> int | None:
        return nanoseconds(self.pod.scheduled_at if self.pod else None) or self.allocated_ns

    def _rebuilt(self, name: str, start: int, end: int, latest: int) -> Span:
        first = min(start, latest)
        last = max(first, min(end, latest))
        attributes: Attributes = {ESTIMATED: True}
        if (first, last) != (start, end):
            attributes[CLAMPED] = True
        span_id, parent = ids.random_span_id(), ids.root_span_id(self.trace_id)
        return Span(name, self.trace_id, span_id, parent, first, last, self.identity, attributes)

    def saved(self) -> dict[str, Any]:
        """What a restarted daemon needs to finish the root."""
        return {
            "first_ns": self.first_ns,
            "last_ns": self.last_ns,
            "identity": self.identity,
            "attributes": valid_attributes(self.attributes),
            "requested_ns": self.requested_ns,
            "allocated_ns": self.allocated_ns,
            "prepared_ns": self.prepared_ns,
            "failure": self.failure and self.failure[:2],
        }

    @classmethod
    def restored(cls, trace_id: str, saved: dict[str, Any]) -> "RootSpan":
        """Raises KeyError, TypeError or ValueError for a damaged record."""
        failure, identity = saved["failure"], dict(saved["identity"])
        attributes = dict(saved["attributes"])
        first, last, requested, allocated, prepared = (
            _restored_time(saved[f"{name}_ns"])
            for name in ("first", "last", "requested", "allocated", "prepared")
        )
        if not (first and last) or not all(
            isinstance(text, str) for text in (*identity.values(), *(failure or ()))
        ):
            raise ValueError("not a saved root span")
        if not all(isinstance(key, str) and key.isascii() for key in (*identity, *attributes)):
            raise ValueError("not an attribute's name")
        return cls(
            trace_id,
            first,
            last,
            identity,
            valid_attributes({key: restored_attribute(key, value) for key, value in attributes.items()}),
            requested_ns=requested,
            allocated_ns=allocated,
            prepared_ns=prepared,
            failure=Failure(*map(encodable, failure)) if failure else None,
        )


def _restored_time(saved: Any) -> int | None:
    return saved if type(saved) is int and 0 < saved < _LATEST_NS else None


def restored_attribute(key: str, value: Any) -> Any:
    """Check the value's type against its name, since the API and `trace` compute with it."""
    if key.endswith(("names", "ids")):
        if isinstance(value, list) and all(isinstance(each, str) for each in value):
            return tuple(value)
    elif key.endswith(("count", "ratio", "bytes", "seconds")):
        if isinstance(value, int | float):
            return value
    elif isinstance(value, str) or (isinstance(value, int) and key not in ("npu.mode", "npu.template")):
        return value
    raise TypeError(key)
