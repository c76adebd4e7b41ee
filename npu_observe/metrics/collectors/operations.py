"""Counts and times the driver's operations, with exemplars that lead to their traces."""

import itertools
from collections.abc import Iterator

from prometheus_client import Counter, Histogram, Metric, exposition
from prometheus_client.openmetrics import exposition as openmetrics_exposition

from dra.model.devices import Mode
from dra.model.options import DriverMode, NodeOptions
from dra.model.reports import Event, Operation, OperationKind
from npu_observe.tracing.ids import trace_id_of
from npu_observe.tracing.sampling import is_exported

# Kubelet gives up on a call after 45 s.
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 45)
_UNTIMED = (OperationKind.BIND, OperationKind.ADOPT, OperationKind.LAPSE)  # things that we noticed, not did
_LONG = (OperationKind.RECOVER,)  # it takes minutes, far beyond the last bucket
_MIXED, _NO_MODE = "mixed", "none"


def _mode(operation: Operation) -> str:
    modes = {share.mode.value for share in operation.claim.shares} if operation.claim else set()
    return _MIXED if len(modes) > 1 else next(iter(modes), _NO_MODE)


def _expected(options: NodeOptions) -> Iterator[tuple[OperationKind, str]]:
    if options.driver == DriverMode.DRA:
        yield from itertools.product(
            (OperationKind.PREPARE, OperationKind.UNPREPARE), (*Mode, _MIXED, _NO_MODE)
        )
    elif options.driver == DriverMode.DEVICE_PLUGIN:
        yield from itertools.product(
            (OperationKind.ALLOCATE, OperationKind.UNPREPARE), (Mode.FULL, Mode.HARD, _NO_MODE)
        )
    if options.evict_from_failed:
        yield from itertools.product((OperationKind.EVICT,), (*Mode, _MIXED, _NO_MODE))
    if options.driver == DriverMode.CONTAINERS:
        yield OperationKind.RECOVER, _NO_MODE
    elif options.reset_failed:
        yield OperationKind.RESET, _NO_MODE


class OperationMetrics:
    """Keeps prometheus-client's instruments, which follow reports instead of snapshots."""

    def __init__(self, options: NodeOptions, export_ratio: float) -> None:
        # With export off, an exemplar still leads to the log and to `npu-observe trace`.
        self._exemplar_ratio = export_ratio or 1.0
        self._node = options.node_name
        self._durations = Histogram(
            "npu_driver_operation_duration_seconds",
            "How long the driver's operations took, failed ones included.",
            ("node", "operation", "mode"),
            buckets=_BUCKETS,
            registry=None,
        )
        self._outcomes = Counter(
            "npu_driver_operations_total",
            "The driver's operations, one for each claim and attempt.",
            ("node", "operation", "mode", "outcome"),
            registry=None,
        )
        self._events = Counter(
            "npu_driver_notices_total",
            "Things reported to the operator, by the reason of their Event.",
            ("node", "reason"),
            registry=None,
        )
        self._encoded: dict[bool, bytes] = {}
        # increase() cannot see a counter's first value unless a 0 came before it.
        for kind, mode in _expected(options):
            for outcome in ("success", "error"):
                self._outcomes.labels(self._node, kind, mode, outcome)
            if mode not in (_MIXED, _NO_MODE) and kind is not OperationKind.EVICT:
                self._durations.labels(self._node, kind, mode)

    def record(self, operation: Operation) -> None:
        work, mode = operation.work, _mode(operation)
        self._outcomes.labels(self._node, operation.kind, mode, "error" if work.error else "success").inc()
        if operation.kind not in (*_UNTIMED, *_LONG):
            trace_id = trace_id_of(operation)
            exemplar = {"trace_id": trace_id} if is_exported(trace_id, self._exemplar_ratio) else None
            self._durations.labels(self._node, operation.kind, mode).observe(
                max(work.end_ns - work.start_ns, 0) / 1e9, exemplar
            )
        self._encoded.clear()

    def count(self, event: Event) -> None:
        self._events.labels(self._node, event.reason).inc()
        self._encoded.clear()

    def collect(self) -> Iterator[Metric]:
        for instrument in (self._durations, self._outcomes, self._events):
            for metric in instrument.collect():
                metric.samples = [sample for sample in metric.samples if not sample.name.endswith("_created")]
                if metric.samples:
                    yield metric

    def encode(self, openmetrics: bool) -> bytes:
        """In OpenMetrics this ends with the EOF line, so it goes last."""
        if openmetrics not in self._encoded:
            writer = openmetrics_exposition if openmetrics else exposition
            self._encoded[openmetrics] = writer.generate_latest(self)
        return self._encoded[openmetrics]
