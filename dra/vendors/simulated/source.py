"""Loads a scenario from a preset's name, or from a file that may be edited at any time."""

import contextlib
import fcntl
import os
import pickle
import re
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from dra.hardware.backend import HardwareOptions
from dra.util.errors import InputError
from dra.util.text import read_text
from dra.vendors.simulated import presets
from dra.vendors.simulated.scenario import Scenario

DEFAULT = "910B4:8"
_SHARED_VARIABLE = "NPU_SIMULATION_SCENARIO_FD"
_NPU_PCI_IDS = re.compile(r"0x19e5 0xd(100|500|80.)|0x1eff .*")  # Huawei also makes NICs and bridges


@dataclass(frozen=True, slots=True)
class Loaded:
    """A parsed scenario together with its clock."""

    scenario: Scenario
    since: float  # on the monotonic clock, which all processes share
    text: str | None = None  # None for a preset

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.since


def _preset(name: str) -> Scenario | None:
    model, colon, count = (part.strip() for part in name.partition(":"))
    by_name = {key.lower(): preset for key, preset in presets.PRESETS.items()}
    preset = by_name.get(model.lower().removeprefix("ascend"))
    if preset is None:
        return None
    if colon and not (re.fullmatch("[0-9]{1,2}", count) and 1 <= int(count) <= presets.MAX_CHIPS):
        raise InputError(f"--simulate {name}: the count must be from 1 to {presets.MAX_CHIPS}")
    return Scenario(
        preset=preset, count=int(count or preset.usual_count), driver_version=preset.driver_version
    )


def _parse(text: str, name: str) -> Loaded:
    from dra.vendors.simulated.parsing import parse_scenario  # a preset's worker is spared YAML

    return Loaded(parse_scenario(text, name), time.monotonic(), text)


def load(options: HardwareOptions) -> Loaded:
    name = options.simulate or DEFAULT
    if (scenario := _preset(name)) is not None:
        return Loaded(scenario, time.monotonic())
    if not os.path.exists(name):
        raise InputError(
            f"--simulate {name}: neither a scenario file nor MODEL:COUNT; "
            f"the models are {', '.join(presets.PRESETS)}"
        )
    return _parse(read_text(Path(name)), name)


def refuse_real_node(host_root: Path) -> None:
    """Pods would be handed stand-ins in place of the chips that they asked for."""
    for root in dict.fromkeys((host_root, Path("/"))):
        found = [*root.glob("dev/davinci*"), *root.glob("dev/rbln*")]
        for function in root.glob("sys/bus/pci/devices/*"):
            with contextlib.suppress(OSError):
                ids = " ".join((function / name).read_text().strip() for name in ("vendor", "device"))
                if _NPU_PCI_IDS.fullmatch(ids):
                    found.append(function)
        if found:
            raise InputError(f"this node has real NPUs ({min(found)}); simulate on a node that has none")


def _store(descriptor: int, loaded: Loaded) -> None:
    os.pwrite(descriptor, pickle.dumps(loaded), 0)  # pickle ignores what is left of a longer one


@contextlib.contextmanager
def shared_scenario(options: HardwareOptions) -> Iterator[Mapping[str, int]]:
    """Check the options, and keep the last good scenario in a nameless file that workers inherit."""
    import tempfile

    loaded = load(options)
    refuse_real_node(options.host_root)
    in_memory = hasattr(os, "memfd_create")  # a container may have nowhere to write
    with open(os.memfd_create("scenario"), "r+b") if in_memory else tempfile.TemporaryFile() as file:
        _store(file.fileno(), loaded)
        yield {_SHARED_VARIABLE: file.fileno()}


class ScenarioSource:
    """Gives the current scenario, and keeps the last good one after a broken edit."""

    def __init__(self, options: HardwareOptions) -> None:
        self._name = options.simulate or DEFAULT
        shared = os.environ.get(_SHARED_VARIABLE)
        self._shared = int(shared) if shared else None
        self._loaded = load(options) if self._shared is None else self._exchange(self._shared, None)
        self._seen = self._loaded.text
        self._lock = threading.Lock()  # the thread that sends fault events reads the file too

    def current(self) -> Loaded:
        with self._lock:
            return self._current()

    def _current(self) -> Loaded:
        if self._loaded.text is None:
            return self._loaded
        try:
            text = read_text(Path(self._name))
            # Saving in place empties the file for a moment.
            if text != self._seen and text.strip():
                self._seen = text
                self._refresh()
                if text != self._loaded.text:
                    self._loaded = _parse(text, self._name)
                    if self._shared is not None:
                        self._exchange(self._shared, self._loaded)
        except InputError as error:
            self._refresh()
            warnings.warn(f"{error} (keeping the last good scenario)", stacklevel=1)
        return self._loaded

    def _refresh(self) -> None:
        if self._shared is not None:
            self._loaded = self._exchange(self._shared, None)

    @staticmethod
    def _exchange(descriptor: int, newer: Loaded | None) -> Loaded:
        fcntl.lockf(descriptor, fcntl.LOCK_EX)
        try:
            if newer is not None:
                _store(descriptor, newer)
            loaded: Loaded = pickle.loads(os.pread(descriptor, os.fstat(descriptor).st_size, 0))
            return loaded
        finally:
            fcntl.lockf(descriptor, fcntl.LOCK_UN)
