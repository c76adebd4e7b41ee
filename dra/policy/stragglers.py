"""Finds the chips of a group that stand apart from their peers. The recording rules use the same limits."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

USE_GAP = 0.25  # of a whole chip, on either side of the median
SLOW_BELOW = 0.9  # of the median clock or link speed
BUSY_FROM = 0.1  # an idle chip lowers its clock, which is no fault

Key = TypeVar("Key")


class Signal(StrEnum):
    """The reading in which a chip differs."""

    USE = "use"
    CLOCK = "clock"
    LINK = "link"


@dataclass(frozen=True, slots=True)
class Pace:
    """How one chip has worked lately."""

    use: float | None = None  # the mean
    clock_hertz: float | None = None  # the highest
    link_bytes_per_second: float | None = None  # the negotiated speed; 0 while the link is down


def stragglers(paces: Mapping[Key, Pace]) -> dict[Key, list[Signal]]:
    """An unknown reading neither stands apart nor moves the median."""
    uses = {key: each.use for key, each in paces.items() if each.use is not None}
    clocks = {
        key: each.clock_hertz
        for key, each in paces.items()
        if each.clock_hertz is not None and uses.get(key, 0) >= BUSY_FROM
    }
    links = {key: speed for key, each in paces.items() if (speed := each.link_bytes_per_second) is not None}
    found = {Signal.USE: _apart(uses), Signal.CLOCK: _slow(clocks), Signal.LINK: _slow(links)}
    signals = {key: [signal for signal, keys in found.items() if key in keys] for key in paces}
    return {key: each for key, each in signals.items() if each}


def _apart(uses: Mapping[Key, float]) -> set[Key]:
    """A straggler may be the busy one, while its peers wait. So only a minority can stand apart."""
    median = statistics.median(uses.values()) if uses else 0
    keys = {key for key, use in uses.items() if abs(use - median) > USE_GAP}
    return keys if 2 * len(keys) < len(uses) else set()


def _slow(speeds: Mapping[Key, float]) -> set[Key]:
    median = statistics.median(speeds.values()) if speeds else 0
    return {key for key, speed in speeds.items() if speed < SLOW_BELOW * median}
