"""Keeps each chip's use and clock of the last minute, because one sample is too noisy to compare chips by."""

from collections import defaultdict, deque

from dra.model.readings import Reading
from dra.util.clock import Clock

WINDOW_SECONDS = 60.0


class RecentReadings:
    """Answers with None if no sample of the last minute has the value."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._samples: defaultdict[str, deque[tuple[float, float | None, float | None]]] = defaultdict(deque)

    def add(self, name: str, reading: Reading) -> None:
        sample = self._clock.monotonic(), reading.utilization_ratio, reading.clock_hertz.get("ai_core")
        self._window(name).append(sample)

    def mean_use(self, name: str) -> float | None:
        uses = [use for _, use, _ in self._window(name) if use is not None]
        return round(sum(uses) / len(uses), 4) if uses else None

    def highest_clock(self, name: str) -> float | None:
        return max((clock for _, _, clock in self._window(name) if clock is not None), default=None)

    def _window(self, name: str) -> deque[tuple[float, float | None, float | None]]:
        samples, oldest = self._samples[name], self._clock.monotonic() - WINDOW_SECONDS
        while samples and samples[0][0] < oldest:
            samples.popleft()
        return samples
