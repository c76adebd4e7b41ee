"""Writes the driver core's reports to the log."""

import logging

from dra.model.reports import Event, Operation, OperationKind, Report, RpcCall
from dra.util.errors import UserError
from npu_observe.tracing import ids
from npu_observe.tracing.spans import error_text

_OUTCOMES = {
    OperationKind.PREPARE: "prepared",
    OperationKind.UNPREPARE: "released",
    OperationKind.ALLOCATE: "allocated",
    OperationKind.BIND: "bound to its pod",
    OperationKind.ADOPT: "found another driver's claim",
    OperationKind.LAPSE: "another driver's claim ended",
    OperationKind.EVICT: "evicted from a failed chip",
    OperationKind.RESET: "reset",
    OperationKind.RECOVER: "recovered",
}
_OF_CONTAINERS = {OperationKind.ADOPT: "a container holds chips", OperationKind.LAPSE: "a container let go"}

logger = logging.getLogger("npu_observe.logs")  # users filter JSON lines by this name


class LogObserver:
    """Logs one line for each operation, failed call and Event."""

    def observe(self, report: Report) -> None:
        if isinstance(report, Operation):
            _log_operation(report)
        elif isinstance(report, RpcCall):
            for operation in report.operations:
                _log_operation(operation)
            if report.status != "OK" and not any(operation.work.error for operation in report.operations):
                error = report.work.error and error_text(report.work.error)
                fields = {"method": report.method, "status": report.status, "error": error}
                logger.error("a call from kubelet failed", extra={"fields": fields})
        elif isinstance(report, Event):
            pods = ",".join(f"{pod.namespace}/{pod.name}" for pod in report.pods)
            fields = {"reason": report.reason, "device": report.device, "pods": pods}
            level = logging.WARNING if report.warning else logging.INFO
            logger.log(level, "%s", report.message, extra={"fields": fields})


def _log_operation(operation: Operation) -> None:
    work, ref, claim, error = operation.work, operation.ref, operation.claim, operation.work.error
    level = logging.ERROR if error else logging.INFO
    if not logger.isEnabledFor(level):
        return
    shares = claim.shares if claim else ()
    trace_id, allocation = ids.trace_id_of(operation), ids.allocation_trace_id(operation)
    fields = {
        "operation": operation.kind.value,
        "namespace": ref.namespace if ref else None,
        "claim": (ref.name or ref.uid) if ref else None,
        "pods": ",".join(pod.name for pod in claim.pods) if claim else None,
        "devices": ",".join(operation.devices or dict.fromkeys(share.device for share in shares)),
        "mode": ",".join(dict.fromkeys(share.mode for share in shares)),
        "duration_ms": round(max(work.end_ns - work.start_ns, 0) / 1e6, 1),
        "error": error_text(error) if error else None,
        "trace_id": trace_id,
        "span_id": ids.span_id_of(operation),
        "allocation_trace_id": allocation if allocation != trace_id else None,
    }
    outcomes = _OF_CONTAINERS if claim and claim.container else _OUTCOMES
    message = f"{operation.kind} failed" if error else outcomes[operation.kind]
    bug = error if isinstance(error, Exception) and not isinstance(error, UserError) else None
    logger.log(level, message, extra={"fields": fields}, exc_info=bug)
