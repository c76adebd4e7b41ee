"""The operator's choices as they stand now. A broken edit leaves the last good ones in force."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from dra.model.devices import Partitioning
from dra.model.options import NodeOptions
from dra.model.reports import Event
from dra.policy.config import Config, Defaults, load_config, load_templates, read_labels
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
    def __init__(self, options: NodeOptions, notify: Callable[[Event], None]) -> None:
        """Raises InputError: at start-up there is nothing good to fall back on."""
        self._options = options
        self._notify = notify
        self._broken: dict[str, str] = {}
        self._seen = self._loaded = self._stamps()
        self.config, self.templates = self._load()
        self.defaults = Defaults()

    @property
    def ok(self) -> bool:
        return not self._broken

    def _stamps(self) -> tuple[_Stamp, _Stamp]:
        return _stamp(self._options.config), _stamp(self._options.templates)

    def _load(self) -> tuple[Config, Mapping[str, Partitioning]]:
        options = self._options
        config = load_config(options.config, options.node_name) if options.config else Config()
        return config, load_templates(options.templates) if options.templates else {}

    async def reload(self) -> bool:
        """A file is read once it has stood still between two calls: half written, it can be valid too."""
        stamps, before = self._stamps(), self._seen
        self._seen = stamps
        if stamps == self._loaded or stamps != before:
            return False
        self._loaded = stamps
        try:
            self.config, self.templates = await asyncio.to_thread(self._load)
        except InputError as error:
            self._report("files", error)
        else:
            self._broken.pop("files", None)
            log.info("loaded the changed configuration")
        return True

    def use_labels(self, labels: Mapping[str, str]) -> None:
        try:
            self.defaults = read_labels(labels)
        except InputError as error:
            self._report("labels", error)
        else:
            self._broken.pop("labels", None)

    def _report(self, source: str, error: InputError) -> None:
        if self._broken.get(source) != str(error):
            self._broken[source] = str(error)
            self._notify(Event("ConfigInvalid", f"{error}; the last good configuration stays in force"))
