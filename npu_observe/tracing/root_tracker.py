"""Decides when each allocation's root span ends, so that it ends soon and only once."""

from collections.abc import Callable, Collection, Iterator

from dra.model.pods import Pod
from dra.model.reports import Operation, OperationKind
from dra.util.clock import Clock
from npu_observe.tracing.root_journal import RootJournal
from npu_observe.tracing.root_span import ROOT_WAIT_NS, RootSpan, TraceTime, container_key, nanoseconds
from npu_observe.tracing.spans import SECOND, Span

RESTART_GRACE_SECONDS = 5  # for the pods to be listed again
LEAST_STEP_NS = SECOND  # less than this is within the error of Kubernetes' timestamps
RETRY_WINDOW_NS = 600 * SECOND  # kubelet retries a failed prepare every minute or two


class RootTracker:
    """Follows the root span of each claim whose containers have not all started."""

    def __init__(
        self, journal: RootJournal, clock: Clock, ended: Callable[[RootSpan, list[Span]], None]
    ) -> None:
        """`ended` gets a root with its rebuilt children, and later any container that starts after it."""
        self._journal = journal
        self._clock = clock
        self._ended = ended
        self._started = clock.monotonic()
        self._by_claim: dict[str, RootSpan] = {}
        self._by_pod: dict[str, set[str]] = {}  # claim UIDs

    def __iter__(self) -> Iterator[RootSpan]:
        return iter(self._by_claim.values())

    def get(self, claim_uid: str) -> RootSpan | None:
        return self._by_claim.get(claim_uid)

    @property
    def uptime_seconds(self) -> float:
        return self._clock.monotonic() - self._started

    @property
    def started_ns(self) -> int:
        """When this process started, by the wall clock as it is set now."""
        return self._wall_ns() - round(self.uptime_seconds * SECOND)

    def time_of(self, root: RootSpan) -> TraceTime:
        """The root's own time, so that setting the wall clock neither ends it early nor keeps it open."""
        wall_ns = self._wall_ns()
        step_ns = wall_ns - self._monotonic_ns() - root.clock_offset_ns
        if abs(step_ns) < LEAST_STEP_NS:
            step_ns = 0
        return TraceTime(wall_ns - step_ns, step_ns)

    def _wall_ns(self) -> int:
        return round(self._clock.time() * 1e6) * 1000

    def _monotonic_ns(self) -> int:
        return round(self._clock.monotonic() * 1e6) * 1000

    def _start_clock(self, root: RootSpan) -> None:
        # If the root lies in the future, the wall clock was set back: its time goes on from where it was.
        root.clock_offset_ns = max(self._wall_ns(), root.first_ns, root.last_ns) - self._monotonic_ns()

    def restore(self, root: RootSpan) -> None:
        self.finish(root.claim_uid, "superseded")  # the line that closed an earlier root was lost
        self._start_clock(root)
        self._remember(root.claim_uid, root)

    def attempted(self, claim_uid: str, operation: Operation, span: Span, pod: Pod | None) -> RootSpan | None:
        """Record a PREPARE or ADOPT. Return None if it repeats a prepare whose root ended long ago."""
        claim, adopted = operation.claim, operation.kind is OperationKind.ADOPT
        root = self._by_claim.get(claim_uid)
        if root and root.trace_id != span.trace_id:
            self.finish(claim_uid, "superseded")
            root = None
        if root is None:
            prepared_ns = nanoseconds(claim.prepared_at if claim else None) or span.end_ns
            closed = self._journal.is_closed(span.trace_id)
            # With no journal to ask, what an earlier process may have seen counts as exported.
            closed |= self._journal.failing and prepared_ns < self.started_ns
            began_ns = min(span.start_ns, self._wall_ns())  # the clock may have been set back meanwhile
            if not adopted and prepared_ns < began_ns - (0 if closed else ROOT_WAIT_NS):
                return None
            root = RootSpan(span.trace_id, span.start_ns, span.end_ns, root_open=adopted or not closed)
            self._start_clock(root)
            root.exported_before = adopted and closed  # rebuilt all the same, for the recent traces
        elif root.prepared_ns:
            return root

        self._forget(claim_uid)
        root.last_ns, root.failure, root.pod = span.end_ns, span.failure, pod or root.pod
        root.identity = root.identity | span.identity
        if claim:
            root.attributes = span.attributes
            root.allocated_ns = nanoseconds(claim.allocated_at)
            # A standalone claim can be far older than the pod that asks for it.
            root.requested_ns = nanoseconds(claim.created_at) if claim.from_template else None
        if not (span.failure or adopted):
            root.prepared_ns = span.end_ns
        self._remember(claim_uid, root)
        if root.root_open and not root.exported_before:
            self._journal.note_open(root)
        return root

    def pod_changed(self, pod: Pod) -> None:
        for claim_uid in tuple(self._by_pod.get(pod.uid, ())):
            self._by_claim[claim_uid].pod = pod
            self.advance(claim_uid)

    def advance(self, claim_uid: str) -> None:
        root = self._by_claim[claim_uid]
        if root.running() or "container.id" in root.identity:  # a plain container is first seen running
            self.finish(claim_uid, "running")
        elif root.pod and root.pod.finished:
            self.finish(claim_uid, "pod_ended")
        elif root.foreign and not root.pod_uid:
            self.finish(claim_uid, "pod_unknown")
        elif not root.root_open:
            self._end_late_containers(root)

    def finish(self, claim_uid: str, outcome: str) -> None:
        if root := self._forget(claim_uid):
            if root.root_open:
                self._close(root, outcome)
            else:
                self._end_late_containers(root)

    def expire(self) -> None:
        if self.uptime_seconds < RESTART_GRACE_SECONDS:
            return
        for root in self._by_claim.values():
            if root.root_open and self.time_of(root).now_ns >= root.deadline_ns:
                self._close(root, "timeout")

    def prune(self, held: Collection[str]) -> None:
        """Forget failed claims that kubelet neither retries nor releases. `held` are claim UIDs."""
        for claim_uid, root in tuple(self._by_claim.items()):
            unwanted = not root.root_open and claim_uid not in held
            if unwanted and root.last_ns < self.time_of(root).now_ns - RETRY_WINDOW_NS:
                self._forget(claim_uid)

    def _close(self, root: RootSpan, outcome: str) -> None:
        if root.failure:
            outcome = "failed"
        spans = root.root_spans(outcome, self.time_of(root))
        if outcome == "running" and not root.foreign and spans[0].end_ns > root.deadline_ns:
            spans[0].end_ns = max(root.deadline_ns, root.last_ns)  # we were down at the deadline
            spans[0].attributes["npu.allocation.outcome"] = "timeout"
        if not root.exported_before:
            self._journal.note_closed(root.trace_id)
        root.root_open = False
        self._end(root, spans)

    def _end_late_containers(self, root: RootSpan) -> None:
        if spans := root.container_spans(self.time_of(root)):
            self._end(root, spans)

    def _end(self, root: RootSpan, spans: list[Span]) -> None:
        root.exported.update(map(container_key, spans))
        self._ended(root, spans)

    def _remember(self, claim_uid: str, root: RootSpan) -> None:
        self._by_claim[claim_uid] = root
        self._by_pod.setdefault(root.pod_uid, set()).add(claim_uid)

    def _forget(self, claim_uid: str) -> RootSpan | None:
        root = self._by_claim.pop(claim_uid, None)
        if root:
            waiting = self._by_pod[root.pod_uid]
            waiting.discard(claim_uid)
            if not waiting:
                del self._by_pod[root.pod_uid]
        return root
