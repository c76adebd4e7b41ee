"""The daemon's log: one record a line, as text or JSON, on standard error."""

import json
import logging
import re
import sys
import time
from collections.abc import Callable

from dra.model.reports import Event, Operation, OperationKind, Report, RpcCall
from dra.util.errors import UserError
from npu_observe.terminal import printable
from npu_observe.tracing import ids

LIBRARY_QUIET_SECONDS = 300
_OUR_PACKAGES = ("dra", "npu_observe")
_BARE_VALUE = re.compile(r"[\w./:,@+-]+", re.ASCII)
_OUTCOMES = {
    OperationKind.PREPARE: "prepared",
    OperationKind.UNPREPARE: "released",
    OperationKind.ALLOCATE: "allocated",
    OperationKind.BIND: "bound to its pod",
    OperationKind.ADOPT: "found another driver's claim",
    OperationKind.LAPSE: "another driver's claim ended",
    OperationKind.EVICT: "evicted from a failed chip",
    OperationKind.RESET: "reset",
}

logger = logging.getLogger(__name__)


def _timestamp(record: logging.LogRecord) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03d}Z"


def _fields(record: logging.LogRecord) -> dict[str, object]:
    """What a caller passed as `extra={"fields": {...}}`, less what is unknown."""
    return {key: value for key, value in getattr(record, "fields", {}).items() if value not in (None, "")}


def _quoted(value: object) -> str:
    text = str(value)
    return text if _BARE_VALUE.fullmatch(text) else json.dumps(text, ensure_ascii=False)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        source = "" if record.name.partition(".")[0] in _OUR_PACKAGES else f"{record.name}: "
        fields = "".join(f" {key}={_quoted(value)}" for key, value in _fields(record).items())
        lines = [f"{_timestamp(record)} {record.levelname:<7} {source}{record.getMessage()}{fields}"]
        if record.exc_info:
            # Behind a margin, a line of an error's message cannot pass for a record.
            lines += [f"    | {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(printable, lines))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": _timestamp(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        for key, value in _fields(record).items():
            entry.setdefault(key, value)
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


class LibraryLimit(logging.Filter):
    """Lets each log statement of a library through once in a while, with a count of those held back."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._statements: dict[tuple[str, int], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.partition(".")[0] in _OUR_PACKAGES:
            return True
        statement, now = (record.pathname, record.lineno), self._clock()
        quiet_until, suppressed = self._statements.get(statement, (now, 0))
        if now < quiet_until:
            self._statements[statement] = (quiet_until, suppressed + 1)
            return False
        self._statements[statement] = (now + LIBRARY_QUIET_SECONDS, 0)
        if suppressed:
            record.fields = {"suppressed": suppressed}
        return True


def configure(log_format: str, log_level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    handler.addFilter(LibraryLimit())
    level = logging.getLevelNamesMapping()[log_level.upper()]
    # Libraries never go below warnings: their debug lines hold request headers, and so tokens.
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    for package in _OUR_PACKAGES:
        logging.getLogger(package).setLevel(level)
    logging.captureWarnings(True)


class LogObserver:
    """One line for each operation and notice."""

    def observe(self, report: Report) -> None:
        if isinstance(report, Operation):
            _log_operation(report)
        elif isinstance(report, RpcCall):
            for operation in report.operations:
                _log_operation(operation)
            if report.status != "OK" and not any(operation.work.error for operation in report.operations):
                fields = {"method": report.method, "status": report.status, "error": report.work.error}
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
        "error": (str(error) or type(error).__name__) if error else None,
        "trace_id": trace_id,
        "span_id": ids.span_id_of(operation),
        "allocation_trace_id": allocation if allocation != trace_id else None,
    }
    message = f"{operation.kind} failed" if error else _OUTCOMES[operation.kind]
    bug = error if isinstance(error, Exception) and not isinstance(error, UserError) else None
    logger.log(level, message, extra={"fields": fields}, exc_info=bug)
