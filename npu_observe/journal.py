"""Keeps a bounded set of records in a file of JSON lines, written away from the event loop.

A changed record is appended, and the last line with an id counts. The file is rewritten once most of it is
out of date. A torn or damaged line costs only itself, and what a full disk refuses is written later.
"""

import asyncio
import contextlib
import json
import logging
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from dra.util.files import write_atomically
from dra.util.tasks import Signal

Record = dict[str, Any]
MAX_LINE_BYTES = 1024 * 1024  # a longer line is read in pieces, none of which is a record
SLACK_BYTES = 256 * 1024
RETRY_SECONDS = 10.0
STOP_SECONDS = 1.0  # how long shutdown waits for the disk

logger = logging.getLogger(__name__)


class Journal:
    """Mirrors in a file the records that its owner holds in memory."""

    def __init__(
        self,
        path: Path,
        *,
        version: int,
        ids: Callable[[], Collection[str]],
        record: Callable[[str], Record | None],
        is_ours: Callable[[], bool],
        durable: bool,
    ) -> None:
        """`ids` lists the kept records, oldest first. A durable journal also survives a power cut.

        While another daemon owns the file, it is neither read nor written.
        """
        self._path = path
        self._version = version
        self._ids = ids
        self._record = record
        self._is_ours = is_ours
        self._durable = durable
        self._changed: dict[str, None] = {}
        self._line_bytes: dict[str, int] = {}  # of each record's last line
        self._writing = asyncio.Lock()
        self._wake = Signal()
        self._file_bytes = 0
        self.failing = False

    def read(self, restore: Callable[[str, Record], None]) -> None:
        """Give each line's id and record to `restore`, which may raise for a damaged one."""
        for line in self._lines() if self._is_ours() else ():
            with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError, RecursionError):
                record = json.loads(line)
                if record["version"] == self._version and isinstance(key := record["id"], str):
                    restore(key, record)
                    self._line_bytes[key] = len(line)

    def _lines(self) -> Iterator[bytes]:
        try:
            with self._path.open("rb") as file:
                while line := file.readline(MAX_LINE_BYTES):
                    self._file_bytes += len(line)
                    yield line
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            logger.warning("cannot read %s: %s; starting without it", self._path, error.strerror)

    def changed(self, key: str) -> None:
        self._changed.pop(key, None)
        self._changed[key] = None
        self._wake()

    async def run(self, gather_seconds: float = 0) -> None:
        """Write each change, together with those that follow it within this time."""
        while True:
            if not self.failing:
                await self._wake.wait()
            await asyncio.sleep(RETRY_SECONDS if self.failing else gather_seconds)
            await self.flush()

    async def flush(self) -> None:
        await asyncio.shield(self._flush())  # a write that has begun is always accounted for

    async def close(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.flush(), STOP_SECONDS)

    async def _flush(self) -> None:
        async with self._writing:
            if not self._changed:
                return
            kept = dict.fromkeys(self._ids())
            changed, self._changed = {key: None for key in self._changed if key in kept}, {}
            self._line_bytes = {key: size for key, size in self._line_bytes.items() if key in kept}
            if not self._is_ours():
                return
            try:
                await self._write(changed, kept)
            except OSError as error:
                if not self.failing:
                    logger.warning("cannot write %s: %s; trying again", self._path, error.strerror)
                self._changed, self.failing = changed | self._changed, True
            else:
                self.failing = False

    async def _write(self, changed: Collection[str], kept: Collection[str]) -> None:
        if self._file_bytes > 2 * sum(self._line_bytes.values()) + SLACK_BYTES:
            data = await self._encode(kept)
            await asyncio.to_thread(write_atomically, self._path, data, durable=True, mode=0o600)
            self._file_bytes = len(data)
        else:
            self._file_bytes = await asyncio.to_thread(self._append, await self._encode(changed))

    async def _encode(self, keys: Collection[str]) -> bytes:
        lines = []
        for key in keys:
            if (record := self._record(key)) is not None:
                text = json.dumps({"version": self._version, "id": key, **record}, separators=(",", ":"))
                lines.append(f"{text}\n".encode())
                self._line_bytes[key] = len(lines[-1])
            await asyncio.sleep(0)  # a prepare must not wait for the whole file
        return b"".join(lines)

    def _append(self, data: bytes) -> int:
        """Return the file's new size."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            size = os.fstat(descriptor).st_size
            if size and os.pread(descriptor, 1, size - 1) != b"\n":  # the last line is torn
                data = b"\n" + data
            try:
                left = memoryview(data)
                while left:  # a disk that fills takes a part, and refuses the rest
                    left = left[os.write(descriptor, left) :]
            except OSError:
                os.ftruncate(descriptor, size)  # the checkpoint needs that room more
                raise
            if self._durable:
                os.fsync(descriptor)
            return size + len(data)
        finally:
            os.close(descriptor)
