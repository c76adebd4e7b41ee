"""Follows the configuration files and the node's labels."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dra.model.options import DriverMode, NodeOptions
from dra.policy.config import (
    MODE_LABEL,
    POLICY_LABEL,
    Configuration,
    parse_config,
    parse_templates,
    read_labels,
)
from dra.util.errors import InputError
from dra.util.saved_state import SavedState
from dra.util.text import read_text

log = logging.getLogger(__name__)
_Stamp = tuple[int, int, int] | None


def _stamp(path: Path | None) -> _Stamp:
    try:
        status = path.stat() if path else None
    except OSError:
        return None
    return (status.st_ino, status.st_mtime_ns, status.st_size) if status else None


class ConfigWatcher:
    """Holds the configuration in force. After a broken edit it is the last good one, even on a restart."""

    def __init__(self, options: NodeOptions, on_change: Callable[[], None]) -> None:
        """Raise InputError if a file is broken and no good one has ever been saved."""
        self._options = options
        self._on_change = on_change
        self._seen = self._loaded = self._stamps()
        is_observer = options.driver == DriverMode.OBSERVE_ONLY
        self.last_good = SavedState(None if is_observer else options.state_dir / "last-good-config.json")
        self.problems: dict[str, str] = {}  # by "files" or "labels"
        try:
            texts, self.current = self._read()
        except InputError as error:
            self.current = self._restore(error)
        else:
            self.last_good.set("files", texts)
        with contextlib.suppress(InputError):
            self._use_labels(self.last_good.get("labels"))

    def _stamps(self) -> tuple[_Stamp, _Stamp]:
        return _stamp(self._options.config), _stamp(self._options.templates)

    def _read(self) -> tuple[dict[str, str], Configuration]:
        paths = {"config": self._options.config, "templates": self._options.templates}
        texts = {name: read_text(path) if path else "" for name, path in paths.items()}
        return texts, self._parse(texts)

    def _parse(self, texts: Mapping[str, Any]) -> Configuration:
        options = self._options
        config = parse_config(str(texts["config"]), str(options.config), options.node_name)
        return Configuration(config, parse_templates(str(texts["templates"]), str(options.templates)))

    def _restore(self, error: InputError) -> Configuration:
        try:
            restored = self._parse(self.last_good.get("files"))
        except (KeyError, InputError):
            raise error from None
        self.problems["files"] = f"{error}; the last good configuration stays in force"
        return restored

    async def reload(self) -> bool:
        """A file is read once it has stood still between two calls, because half a file can be valid too."""
        stamps, before = self._stamps(), self._seen
        self._seen = stamps
        if stamps == self._loaded or stamps != before:
            return False
        self._loaded = stamps
        try:
            texts, loaded = await asyncio.to_thread(self._read)
        except InputError as error:
            self.problems["files"] = f"{error}; the last good configuration stays in force"
        else:
            self.current = dataclasses.replace(loaded, defaults=self.current.defaults)
            self.last_good.set("files", texts)
            self.problems.pop("files", None)
            log.info("loaded the changed configuration")
        self._on_change()
        return True

    def use_labels(self, labels: Mapping[str, str]) -> None:
        try:
            self._use_labels(labels)
        except InputError as error:
            if self.last_good.get("labels"):
                self.problems["labels"] = f"{error}; the last good configuration stays in force"
            else:
                self.problems["labels"] = f"{error}; both labels are ignored until then"
        else:
            self.last_good.set("labels", {key: labels.get(key, "") for key in (MODE_LABEL, POLICY_LABEL)})
            self.problems.pop("labels", None)
        self._on_change()

    def _use_labels(self, labels: Mapping[str, Any]) -> None:
        defaults = read_labels({key: str(value) for key, value in labels.items()})
        self.current = dataclasses.replace(self.current, defaults=defaults)
