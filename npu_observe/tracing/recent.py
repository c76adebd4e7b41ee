"""Keeps the most recent allocations with their spans, exported or not, for `trace` and the page."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from dra.model.reports import Operation, OperationKind
from npu_observe.tracing.spans import Attributes, Failure, Span

MAX_ALLOCATIONS = 256
MAX_SPANS = 6000  # of all allocations together
MAX_OPERATIONS = 12  # of one allocation: the first and the latest
MAX_PODS = 256  # as many as can share a claim at once
_POD_NAMES = "npu.pod.names"
STATES = ("starting", "held", "failed", "released", "abandoned")


@dataclass(slots=True)
class AllocationTrace:
    """The spans and the current state of one allocation."""

    trace_id: str
    identity: Attributes = field(default_factory=dict)
    attributes: Attributes = field(default_factory=dict)  # of its claim
    state: str = "held"  # one of STATES
    failure: Failure | None = None  # of the last operation
    updated_ns: int = 0
    attempts: int = 0
    operations: list[list[Span]] = field(default_factory=list)
    dropped_operations: int = 0
    rebuilt: list[Span] = field(default_factory=list)  # the root, scheduling and container starts
    pending: list[Span] = field(default_factory=list)  # what the start-up waits for now; never stored

    @property
    def spans(self) -> list[Span]:
        return [*self.rebuilt, *(span for spans in self.operations for span in spans)]

    def add_pods(self, names: Iterable[str]) -> None:
        """Kubelet prepares a shared claim once, so no operation tells of the pods that join it later."""
        known, first = self.attributes.get(_POD_NAMES), self.identity.get("k8s.pod.name")
        before = known if isinstance(known, tuple) else (str(first),) if first else ()
        every = tuple(dict.fromkeys((*before, *names)))[-MAX_PODS:]
        if len(every) > 1 and every != known:
            self.attributes = self.attributes | {_POD_NAMES: every}

    def update(self, operation: Operation, span: Span) -> None:
        kind, earlier_failure = operation.kind, self.failure
        self.identity, self.failure, self.updated_ns = (
            self.identity | span.identity,
            span.failure,
            span.end_ns,
        )
        if operation.claim and kind is not OperationKind.EVICT:
            names, self.attributes = self.attributes.get(_POD_NAMES), span.attributes
            self.add_pods(names if isinstance(names, tuple) else ())
        if kind in (OperationKind.PREPARE, OperationKind.ALLOCATE, OperationKind.ADOPT):
            self.attempts += kind is not OperationKind.ADOPT
            self.state = "failed" if span.failure else "held"
        elif kind in (OperationKind.UNPREPARE, OperationKind.LAPSE) and not span.failure:
            if self.state == "failed" and operation.claim is None:  # it was never prepared
                self.state, self.failure = "abandoned", earlier_failure
            else:
                self.state = "released"


class RecentTraces:
    """A bounded store of allocation traces, which drops the least recently changed first."""

    def __init__(self) -> None:
        self._allocations: OrderedDict[str, AllocationTrace] = OrderedDict()
        self._spans = 0

    def __iter__(self) -> Iterator[AllocationTrace]:
        """Latest first."""
        return reversed(self._allocations.values())

    def ids(self) -> Collection[str]:
        """Oldest first."""
        return self._allocations.keys()

    def get(self, trace_id: str) -> AllocationTrace | None:
        return self._allocations.get(trace_id)

    def add(self, trace_id: str, spans: list[Span]) -> AllocationTrace:
        """Store one operation's spans, which may be none, under its allocation."""
        allocation = self._allocations.get(trace_id)
        if allocation is None:
            allocation = self._allocations[trace_id] = AllocationTrace(trace_id)
        self._allocations.move_to_end(trace_id)
        if spans:
            allocation.operations.append(spans)
            self._spans += len(spans)
        if len(allocation.operations) > MAX_OPERATIONS:
            self._spans -= len(allocation.operations.pop(1))
            allocation.dropped_operations += 1
        self._trim()
        return allocation

    def restore(self, allocation: AllocationTrace) -> None:
        """Store an allocation of an earlier process. A later record of it replaces an earlier one."""
        if replaced := self._allocations.get(allocation.trace_id):
            self._spans -= sum(map(len, replaced.operations))
            if replaced.updated_ns != allocation.updated_ns:
                self._allocations.move_to_end(allocation.trace_id)
        self._allocations[allocation.trace_id] = allocation
        self._spans += sum(map(len, allocation.operations))
        self._trim()

    def _trim(self) -> None:
        while len(self._allocations) > (MAX_ALLOCATIONS if self._spans <= MAX_SPANS else 1):
            _, oldest = self._allocations.popitem(last=False)
            self._spans -= sum(map(len, oldest.operations))
