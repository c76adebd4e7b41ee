"""A small JSON file in the state directory, written in the background."""

import asyncio
import json
import logging
from pathlib import Path
from typing import Any

from dra.util.files import write_atomically
from dra.util.tasks import Signal

log = logging.getLogger(__name__)
VERSION = 1
_RETRY_SECONDS = 5.0


class SavedState:
    """Holds named sections. It keeps those that it does not know, so that a rollback loses nothing."""

    def __init__(self, path: Path | None) -> None:
        """Without a path, the sections last only as long as the process."""
        self._path = path
        self._wake = Signal()
        self._writing = asyncio.Lock()
        self._failing = False
        self._sections = self._saved = _read(path) if path else {}

    def get(self, section: str) -> dict[str, Any]:
        """Return a section. Its values come from a file, so the caller checks their types."""
        found = self._sections.get(section)
        return found if isinstance(found, dict) else {}

    def set(self, section: str, value: dict[str, Any]) -> None:
        if value != self._sections.get(section):
            self._sections = self._sections | {section: value}
            self._wake()

    async def run(self) -> None:
        while True:
            await self._wake.wait(_RETRY_SECONDS if self._failing else None)
            await asyncio.shield(self.flush())

    async def flush(self) -> bool:
        """Return whether the file is up to date."""
        async with self._writing:
            sections = self._sections
            if self._path is None or sections is self._saved:
                return True
            data = json.dumps({**sections, "version": VERSION}, separators=(",", ":")).encode()
            try:
                await asyncio.to_thread(write_atomically, self._path, data, durable=True, mode=0o600)
            except OSError as error:
                if not self._failing:
                    log.warning("cannot write %s: %s; trying again", self._path, error.strerror)
                self._failing = True
            else:
                self._saved, self._failing = sections, False
            return not self._failing


def _read(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
        if not isinstance(stored, dict):
            raise ValueError("it holds no JSON object")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, RecursionError) as error:
        log.warning("%s is unreadable (%s); starting without it", path, error)
        return {}
    return stored
