"""Remembers across restarts which roots are still open, and which have been exported.

One JSON object a line, appended; the last line about a trace counts. Appending is not synced, so it
costs a prepare next to nothing and still survives the process being killed.
"""

import contextlib
import json
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from dra.util.files import write_atomically
from npu_observe.tracing.root_span import RootSpan

KEPT_BEYOND_HELD = 1024  # closed roots of claims that failed or ended, which kubelet may yet retry
SLACK_LINES = 1024
MAX_LINE_BYTES = 256 * 1024  # a longer line is read in pieces, none of which is a record

logger = logging.getLogger(__name__)


def _line(trace_id: str, root: RootSpan | None = None) -> bytes:
    record = {"trace": trace_id, "open": root.saved() if root else None}
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


class RootJournal:
    """The file that records which root spans are open and which have been exported."""

    def __init__(self, path: Path | None, is_ours: Callable[[], bool] = lambda: True) -> None:
        """With no path, or while another daemon owns the file, nothing is written to disk."""
        self._given_path = path
        self._is_ours = is_ours
        self._descriptor: int | None = None
        self._closed: dict[str, None] = {}  # oldest first
        self._lines = 0
        self._limit = SLACK_LINES
        self.failing = False

    @property
    def _path(self) -> Path | None:
        return self._given_path if self._given_path and self._is_ours() else None

    def load(self) -> list[RootSpan]:
        """Read what an earlier process left, and return its open roots."""
        opened: dict[str, RootSpan] = {}
        if (path := self._path) is None:
            return []
        try:
            with path.open("rb") as file:
                while line := file.readline(MAX_LINE_BYTES):
                    self._lines += 1
                    # A line can be torn by a power cut, or damaged in any other way.
                    with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):
                        self._replay(line, opened)
        except FileNotFoundError:
            pass
        except OSError as error:
            self._fail(error)
        return list(opened.values())

    def _replay(self, line: bytes, opened: dict[str, RootSpan]) -> None:
        record = json.loads(line)
        trace_id = record["trace"]
        if not re.fullmatch("[0-9a-f]{32}", trace_id) or not int(trace_id, 16):
            return
        if record["open"] is None:
            opened.pop(trace_id, None)
            self._closed[trace_id] = None
        elif trace_id not in self._closed:
            opened[trace_id] = RootSpan.restored(trace_id, record["open"])

    def is_closed(self, trace_id: str) -> bool:
        return trace_id in self._closed

    def note_open(self, root: RootSpan) -> None:
        if path := self._path:
            self._append(path, _line(root.trace_id, root))

    def note_closed(self, trace_id: str) -> None:
        self._closed[trace_id] = None
        if path := self._path:
            self._append(path, _line(trace_id))
        else:
            self._lines += 1

    def _append(self, path: Path, line: bytes) -> None:
        self._lines += 1
        try:
            if self._descriptor is None:
                path.parent.mkdir(parents=True, exist_ok=True)
                flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
                self._descriptor = os.open(path, flags, 0o600)
                line = b"\n" + line  # the last line may be torn
            while line:  # a disk that fills takes part of the line, and refuses the rest
                line = line[os.write(self._descriptor, line) :]
            self.failing = False
        except OSError as error:
            self._fail(error)

    def sync(self) -> None:
        """Flush the file to disk. This blocks, so call it in a thread."""
        if self._given_path:
            with contextlib.suppress(OSError), self._given_path.open("rb") as file:
                os.fsync(file.fileno())

    @property
    def overgrown(self) -> bool:
        return self._lines > self._limit

    def compact(self, opened: Iterable[RootSpan], held: Collection[str]) -> None:
        recent = [trace_id for trace_id in self._closed if trace_id not in held][-KEPT_BEYOND_HELD:]
        self._closed = dict.fromkeys(recent + [trace_id for trace_id in self._closed if trace_id in held])
        self._lines = len(self._closed)
        if path := self._path:
            lines = [*map(_line, self._closed), *(_line(root.trace_id, root) for root in opened)]
            self._lines = len(lines)
            self.close()
            try:
                write_atomically(path, b"".join(lines), mode=0o600)
            except OSError as error:
                self._fail(error)
        self._limit = 2 * self._lines + SLACK_LINES

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _fail(self, error: OSError) -> None:
        if not self.failing:
            logger.warning("%s: %s; a restart may lose the roots of open traces", self._path, error.strerror)
        self.failing = True
        self.close()
