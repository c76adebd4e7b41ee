"""Decides when each allocation's root span ends, so that it ends soon and only once."""

from collections.abc import Callable, Collection, Iterator

from dra.model.pods import Pod
from dra.model.reports import Operation, OperationKind
from npu_observe.tracing.root_journal import RootJournal
from npu_observe.tracing.root_span import ROOT_WAIT_NS, RootSpan, nanoseconds
from npu_observe.tracing.spans import SECOND, Span

RESTART_GRACE_NS = 5 * SECOND  # for the pods to be listed again
RETRY_WINDOW_NS = 600 * SECOND  # kubelet retries a failed prepare every minute or two


class RootTracker:
    def __init__(
        self, journal: RootJournal, clock: Callable[[], int], ended: Callable[[RootSpan, list[Span]], None]
    ) -> None:
        """`ended` gets a root with its rebuilt children, and later any container that starts after it."""
        self._journal = journal
        self._clock = clock
        self._ended = ended
        self._born_ns = clock()
        self._by_claim: dict[str, RootSpan] = {}
        self._by_pod: dict[str, set[str]] = {}  # claim UIDs

    def __iter__(self) -> Iterator[RootSpan]:
        return iter(self._by_claim.values())

    def get(self, claim_uid: str) -> RootSpan | None:
        return self._by_claim.get(claim_uid)

    def restore(self, startup: RootSpan) -> None:
        self._remember(startup.claim_uid, startup)

    def attempted(self, claim_uid: str, operation: Operation, span: Span, pod: Pod | None) -> RootSpan | None:
        """Take in a PREPARE or ADOPT. None if it only repeats what is long over."""
        claim, adopted = operation.claim, operation.kind is OperationKind.ADOPT
        startup = self._by_claim.get(claim_uid)
        if startup and startup.trace_id != span.trace_id:
            self.finish(claim_uid, "superseded")
            startup = None
        if startup is None:
            prepared_ns = nanoseconds(claim.prepared_at if claim else None) or span.end_ns
            closed = self._journal.is_closed(span.trace_id)
            # With no journal to ask, what an earlier process may have seen counts as exported.
            closed |= self._journal.failing and prepared_ns < self._born_ns
            if not adopted and prepared_ns < span.start_ns - (0 if closed else ROOT_WAIT_NS):
                return None
            startup = RootSpan(span.trace_id, span.start_ns, span.end_ns, root_open=adopted or not closed)
            startup.exported_before = adopted and closed  # rebuilt all the same, for the store
        elif startup.prepared_ns:
            return startup

        self._forget(claim_uid)
        startup.last_ns, startup.failure, startup.pod = span.end_ns, span.failure, pod or startup.pod
        startup.identity = startup.identity | span.identity
        if claim:
            startup.attributes = span.attributes
            startup.allocated_ns = nanoseconds(claim.allocated_at)
            # A standalone claim can be far older than the pod that asks for it.
            startup.requested_ns = nanoseconds(claim.created_at) if claim.from_template else None
        if not (span.failure or adopted):
            startup.prepared_ns = span.end_ns
        self._remember(claim_uid, startup)
        if startup.root_open and not startup.exported_before:
            self._journal.note_open(startup)
        return startup

    def pod_changed(self, pod: Pod) -> None:
        for claim_uid in tuple(self._by_pod.get(pod.uid, ())):
            self._by_claim[claim_uid].pod = pod
            self.advance(claim_uid)

    def advance(self, claim_uid: str) -> None:
        startup = self._by_claim[claim_uid]
        if startup.running():
            self.finish(claim_uid, "running")
        elif startup.pod and startup.pod.finished:
            self.finish(claim_uid, "pod_ended")
        elif startup.foreign and not startup.pod_uid:
            self.finish(claim_uid, "pod_unknown")
        elif not startup.root_open:
            self._end_late_containers(startup)

    def finish(self, claim_uid: str, outcome: str) -> None:
        if startup := self._forget(claim_uid):
            if startup.root_open:
                self._close(startup, outcome)
            else:
                self._end_late_containers(startup)

    def expire(self) -> None:
        now_ns = self._clock()
        if now_ns < self._born_ns + RESTART_GRACE_NS:
            return
        for startup in self._by_claim.values():
            if startup.root_open and now_ns >= startup.deadline_ns:
                self._close(startup, "timeout")

    def prune(self, held: Collection[str]) -> None:
        """Forget failed claims that kubelet neither retries nor releases. `held` are claim UIDs."""
        horizon = self._clock() - RETRY_WINDOW_NS
        for claim_uid, startup in tuple(self._by_claim.items()):
            if startup.last_ns < horizon and not startup.root_open and claim_uid not in held:
                self._forget(claim_uid)

    def _close(self, startup: RootSpan, outcome: str) -> None:
        now_ns = self._clock()
        if startup.failure:
            outcome = "failed"
        spans = startup.root_spans(outcome, now_ns)
        if outcome == "running" and not startup.foreign and spans[0].end_ns > startup.deadline_ns:
            spans[0].end_ns = max(startup.deadline_ns, startup.last_ns)  # we were down at the deadline
            spans[0].attributes["npu.allocation.outcome"] = "timeout"
        if not startup.exported_before:
            self._journal.note_closed(startup.trace_id)
        startup.root_open = False
        self._end(startup, spans)

    def _end_late_containers(self, startup: RootSpan) -> None:
        if spans := startup.container_spans(self._clock()):
            self._end(startup, spans)

    def _end(self, startup: RootSpan, spans: list[Span]) -> None:
        startup.started.update(str(span.attributes.get("k8s.container.name")) for span in spans)
        self._ended(startup, spans)

    def _remember(self, claim_uid: str, startup: RootSpan) -> None:
        self._by_claim[claim_uid] = startup
        self._by_pod.setdefault(startup.pod_uid, set()).add(claim_uid)

    def _forget(self, claim_uid: str) -> RootSpan | None:
        startup = self._by_claim.pop(claim_uid, None)
        if startup:
            waiting = self._by_pod[startup.pod_uid]
            waiting.discard(claim_uid)
            if not waiting:
                del self._by_pod[startup.pod_uid]
        return startup
