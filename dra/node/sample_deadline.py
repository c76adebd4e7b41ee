"""A time limit for something that only a sample can show."""

from collections.abc import Iterable

from dra.node.sampler import Sampler
from dra.util.clock import Clock


class SampleDeadline:
    """Counts reads as well as time, because a busy machine or a slow driver gives fewer of them."""

    def __init__(self, sampler: Sampler, clock: Clock, samples: int) -> None:
        self._sampler = sampler
        self._clock = clock
        self._samples = samples
        self.restart()

    def restart(self) -> None:
        self._due = self._clock.monotonic() + self._samples * self._sampler.interval
        self._reads_before = self._sampler.reads.copy()

    def has_passed(self, chips: Iterable[str]) -> bool:
        """A chip that was never found is never read, so only the time counts for it."""
        reads = self._sampler.reads - self._reads_before
        found = (name for name in chips if name in self._sampler.devices)
        return self._clock.monotonic() > self._due and all(reads[name] >= self._samples for name in found)
