"""Withholds a chip whose prepares keep failing, and a node that cannot write its state."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from dra.model.conditions import ConditionType
from dra.model.options import NodeOptions
from dra.node.context import NodeContext
from dra.node.devices import NodeDevices
from dra.util.errors import HardwareError
from dra.util.files import why_unwritable
from dra.util.saved_state import SavedState
from dra.util.tasks import Signal

FAILURES = 2  # in a row, before the chip is withheld
FIRST_SECONDS, LONGEST_SECONDS = 300.0, 3600.0
_SECTION = "prepare_failures"


@dataclass(slots=True)
class Failures:
    """The prepares of one chip that have failed since its last success."""

    mode: str
    count: int = 0
    seconds: float = FIRST_SECONDS  # for which each further failure withholds the chip
    at: float = 0.0  # Unix time of the last one
    error: str = ""

    def message(self, now: float) -> str:
        """Return why the chip is withheld, or nothing if it is not."""
        is_recent = now - self.at < self.seconds
        return f"its prepares keep failing: {self.error}" if self.count >= FAILURES and is_recent else ""


def saved_failures(saved: SavedState) -> dict[str, Failures]:
    found = {}
    for name, each in saved.get(_SECTION).items():
        with contextlib.suppress(TypeError, KeyError, ValueError, OverflowError):
            seconds, at = min(float(each["seconds"]), LONGEST_SECONDS), float(each["at"])
            found[name] = Failures(str(each["mode"]), int(each["count"]), seconds, at, str(each["error"]))
    return found


def why_state_is_unwritable(options: NodeOptions) -> str:
    return why_unwritable(options.state_dir / "checkpoint") or why_unwritable(options.cdi_dir)


class PrepareFailureController:
    """Kubelet's retries test a withheld chip. Without them, it is offered again after a growing pause."""

    def __init__(self, node: NodeContext, devices: NodeDevices) -> None:
        self._node = node
        self._devices = devices
        self._failures = saved_failures(node.saved)
        self._wake = Signal()

    def note(self, names: Sequence[str], error: HardwareError | OSError | None) -> None:
        now, before = self._node.clock.time(), bool(self._failures)
        if isinstance(error, OSError):
            self._wake()
            return
        for name in names:
            if error is None:
                self._failures.pop(name, None)
            elif device := self._devices.allocatable(name):
                failures = self._failures.setdefault(name, Failures(device.sharing.mode))
                if failures.count >= FAILURES and not failures.message(now):  # it was offered again in vain
                    failures.seconds = min(2 * failures.seconds, LONGEST_SECONDS)
                failures.count, failures.at, failures.error = failures.count + 1, now, str(error)
        if before or self._failures:
            self._publish()

    async def run(self) -> None:
        while True:
            self._publish()
            problem = await asyncio.to_thread(why_state_is_unwritable, self._node.options)
            self._node.conditions.set(ConditionType.STATE_WRITABLE, problem)
            await self._wake.wait(self._node.options.interval)

    def _publish(self) -> None:
        for name, failures in list(self._failures.items()):
            # After the clock is set back, the pause would otherwise end now and begin again hours later.
            failures.at = min(failures.at, self._node.clock.time())
            if (device := self._devices.allocatable(name)) and device.sharing.mode != failures.mode:
                del self._failures[name]  # another mode makes other calls
        for name in self._devices.by_name:
            message = self._failures[name].message(self._node.clock.time()) if name in self._failures else ""
            self._node.conditions.set(ConditionType.PREPARES_SUCCEED, message, name)
        if self._failures or self._node.saved.get(_SECTION):
            stored = {
                name: {"mode": f.mode, "count": f.count, "seconds": f.seconds, "at": f.at, "error": f.error}
                for name, f in self._failures.items()
            }
            self._node.saved.set(_SECTION, stored)
