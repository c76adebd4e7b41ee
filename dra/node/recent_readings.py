"""Keeps each chip's use and clock of the last minute, because one sample is too noisy to compare chips by."""

from collections import defaultdict, deque

from dra.model.readings import Reading
from dra.util.clock import Clock

WINDOW_SECONDS = 60.0


class RecentReadings:
    """The figures are as of each chip's last sample. One that no sample in the window had is None."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._samples: defaultdict[str, deque[tuple[float, float | None, float | None]]] = defaultdict(deque)
        self.mean_use: dict[str, float | None] = {}
        self.highest_clock: dict[str, float | None] = {}

    def add(self, name: str, reading: Reading) -> None:
        samples, now = self._samples[name], self._clock.monotonic()
        samples.append((now, reading.utilization_ratio, reading.clock_hertz.get("ai_core")))
        while samples[0][0] < now - WINDOW_SECONDS:
            samples.popleft()
        uses = [use for _, use, _ in samples if use is not None]
        self.mean_use[name] = round(sum(uses) / len(uses), 4) if uses else None
        self.highest_clock[name] = max([clock for _, _, clock in samples if clock is not None], default=None)
