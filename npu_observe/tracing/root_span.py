"""Builds an allocation's root span, and the child spans that come from Kubernetes' timestamps."""

from dataclasses import dataclass, field
from typing import Any

from dra.model.pods import Container, Pod
from npu_observe.tracing import ids
from npu_observe.tracing.spans import CLAMPED, ESTIMATED, SECOND, Attributes, Failure, Span

ROOT = "npu.allocation"
ROOT_WAIT_NS = 60 * SECOND
_MAX_TRACEPARENT = 128  # a valid one has 55 characters, and an annotation can have 256 KiB


def nanoseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1e6) * 1000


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
    started: set[str] = field(default_factory=set)  # containers whose span has been exported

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

    def container_spans(self, now_ns: int) -> list[Span]:
        """Spans for newly started containers. One that restarted has none: its first start is unknown."""
        spans = []
        for container in self.containers():
            started = nanoseconds(container.started_at)
            if started is None or container.restarted or container.name in self.started:
                continue
            begin = self.prepared_ns or min(self._scheduled_ns() or started, self.first_ns)
            span = self._rebuilt("npu.container.start", begin, started, now_ns)
            span.attributes["k8s.container.name"] = container.name
            spans.append(span)
        return spans

    def root_spans(self, outcome: str, now_ns: int) -> list[Span]:
        """The root and its rebuilt children, as they stand now."""
        containers = self.container_spans(now_ns)
        children = list(containers)
        requested = nanoseconds(self.pod.created_at if self.pod else None) or self.requested_ns
        scheduled = self._scheduled_ns()
        if requested and scheduled:
            latest = min([self.first_ns, *(span.start_ns for span in containers)])
            children.insert(0, self._rebuilt("npu.schedule", requested, scheduled, latest))
        start = min(self.first_ns, requested or self.first_ns, *(span.start_ns for span in children))
        ends = [span.end_ns for span in children] + ([] if self.foreign else [self.last_ns])
        if outcome != "running":
            ends.append(min(now_ns, self.deadline_ns))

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
            "attributes": self.attributes,
            "requested_ns": self.requested_ns,
            "allocated_ns": self.allocated_ns,
            "prepared_ns": self.prepared_ns,
            "failure": self.failure and self.failure[:2],
        }

    @classmethod
    def restored(cls, trace_id: str, saved: dict[str, Any]) -> "RootSpan":
        """Raises KeyError, TypeError or ValueError for a damaged record."""
        failure = saved["failure"]
        return cls(
            trace_id,
            int(saved["first_ns"]),
            int(saved["last_ns"]),
            _restored_attributes(saved["identity"]),
            _restored_attributes(saved["attributes"]),
            requested_ns=int(saved["requested_ns"] or 0) or None,
            allocated_ns=int(saved["allocated_ns"] or 0) or None,
            prepared_ns=int(saved["prepared_ns"] or 0) or None,
            failure=Failure(*map(str, failure)) if failure else None,
        )


def _restored_attributes(saved: Any) -> Attributes:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in dict(saved).items()}
