"""Follows the configuration files and the node's labels."""

import asyncio
import dataclasses
import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from dra.model.options import NodeOptions
from dra.model.reports import Event
from dra.policy.config import load_configuration, read_labels
from dra.util.errors import InputError

log = logging.getLogger(__name__)
_Stamp = tuple[int, int, int] | None


def _stamp(path: Path | None) -> _Stamp:
    try:
        status = path.stat() if path else None
    except OSError:
        return None
    return (status.st_ino, status.st_mtime_ns, status.st_size) if status else None


class ConfigWatcher:
    """Holds the configuration in force. A broken edit leaves the last good one there."""

    def __init__(
        self, options: NodeOptions, notify: Callable[[Event], None], on_change: Callable[[], None]
    ) -> None:
        """Raises InputError: at start-up there is nothing good to fall back on."""
        self._options = options
        self._notify = notify
        self._broken: dict[str, str] = {}
        self._seen = self._loaded = self._stamps()
        self._on_change = on_change
        self.current = load_configuration(options)

    @property
    def ok(self) -> bool:
        return not self._broken

    def _stamps(self) -> tuple[_Stamp, _Stamp]:
        return _stamp(self._options.config), _stamp(self._options.templates)

    async def reload(self) -> bool:
        """A file is read once it has stood still between two calls: half written, it can be valid too."""
        stamps, before = self._stamps(), self._seen
        self._seen = stamps
        if stamps == self._loaded or stamps != before:
            return False
        self._loaded = stamps
        try:
            loaded = await asyncio.to_thread(load_configuration, self._options)
        except InputError as error:
            self._report("files", error)
        else:
            self.current = dataclasses.replace(loaded, defaults=self.current.defaults)
            self._broken.pop("files", None)
            log.info("loaded the changed configuration")
        return True

    def use_labels(self, labels: Mapping[str, str]) -> None:
        try:
            self.current = dataclasses.replace(self.current, defaults=read_labels(labels))
        except InputError as error:
            self._report("labels", error)
        else:
            self._broken.pop("labels", None)
        self._on_change()

    def _report(self, source: str, error: InputError) -> None:
        if self._broken.get(source) != str(error):
            self._broken[source] = str(error)
            self._notify(Event("ConfigInvalid", f"{error}; the last good configuration stays in force"))
