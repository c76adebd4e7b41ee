"""Places wall-clock timestamps on the monotonic clock, although the wall clock may have been set."""

import math
from collections import deque
from dataclasses import dataclass

from dra.util.clock import Clock

_SMALLEST_STEP = 0.5  # seconds; a smaller change is the time between reading the two clocks
_REMEMBERED_STEPS = 16


@dataclass(slots=True)
class _Setting:
    """Gives the wall clock's lead over the monotonic one, and the monotonic times when it may have held."""

    offset: float
    start: float
    end: float = math.inf


class Timeline:
    """Reads the monotonic clock, and remembers each step of the wall clock that it notices."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._read_at = clock.monotonic()
        self._settings = deque([_Setting(clock.time() - self._read_at, -math.inf)], _REMEMBERED_STEPS)

    @property
    def offset(self) -> float:
        """Unix time less monotonic time, at the latest reading."""
        return self._settings[-1].offset

    def now(self) -> float:
        now = self._clock.monotonic()
        offset = self._clock.time() - now
        if abs(offset - self.offset) > _SMALLEST_STEP:
            self._settings[-1].end = now
            self._settings.append(_Setting(offset, self._read_at))
        self._read_at = now
        return now

    def recall(self, monotonic: float, unix: float) -> None:
        """Take in what both clocks showed to an earlier process of this boot."""
        if abs(unix - monotonic - self.offset) > _SMALLEST_STEP:
            self._settings[0].start = monotonic
            self._settings.appendleft(_Setting(unix - monotonic, -math.inf, self._read_at))

    def moments(self, unix: float | None) -> list[float]:
        """Return the past monotonic times at which the wall clock may have shown this: often just one."""
        if unix is None:
            return []
        # The API's timestamps are cut to whole seconds.
        return [
            min(moment, self._read_at)
            for each in self._settings
            if each.start - 1
            <= (moment := unix - each.offset)
            <= min(each.end, self._read_at) + _SMALLEST_STEP
        ]
