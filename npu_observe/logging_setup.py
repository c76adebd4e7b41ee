"""Sets up the daemon's log: one record a line, as text or JSON, on standard error."""

import json
import logging
import re
import sys
import time
from collections.abc import Callable

from npu_observe.terminal import printable

LIBRARY_QUIET_SECONDS = 300
_OUR_PACKAGES = ("dra", "npu_observe")
_BARE_VALUE = re.compile(r"[\w./:,@+-]+", re.ASCII)


def _timestamp(record: logging.LogRecord) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03d}Z"


def _fields(record: logging.LogRecord) -> dict[str, object]:
    """What a caller passed as `extra={"fields": {...}}`, less what is unknown."""
    return {key: value for key, value in getattr(record, "fields", {}).items() if value not in (None, "")}


def _quoted(value: object) -> str:
    text = str(value)
    return text if _BARE_VALUE.fullmatch(text) else json.dumps(text, ensure_ascii=False)


class TextFormatter(logging.Formatter):
    """Formats a record as one line of text with `key=value` fields."""

    def format(self, record: logging.LogRecord) -> str:
        source = "" if record.name.partition(".")[0] in _OUR_PACKAGES else f"{record.name}: "
        fields = "".join(f" {key}={_quoted(value)}" for key, value in _fields(record).items())
        lines = [f"{_timestamp(record)} {record.levelname:<7} {source}{record.getMessage()}{fields}"]
        if record.exc_info:
            # Behind a margin, a line of an error's message cannot pass for a record.
            lines += [f"    | {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(printable, lines))


class JsonFormatter(logging.Formatter):
    """Formats a record as one JSON object."""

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
