"""Applies the health rule to each chip's samples."""

from collections.abc import Callable

from dra.model.readings import Reading
from dra.node.config_watcher import ConfigWatcher
from dra.policy.health import HealthTracker
from dra.util.clock import Clock
from dra.vendors import registry


class HealthMonitor:
    """Keeps a tracker for each chip, and calls `on_change` when a chip turns healthy or unhealthy."""

    def __init__(self, config: ConfigWatcher, clock: Clock, on_change: Callable[[str], None]) -> None:
        self._config = config
        self._clock = clock
        self._on_change = on_change
        self.trackers: dict[str, HealthTracker] = {}

    def of(self, name: str) -> HealthTracker:
        if name not in self.trackers:
            vendor = registry.for_device(name)
            self.trackers[name] = HealthTracker(
                vendor.fault_levels if vendor else {}, self._clock.monotonic()
            )
        return self.trackers[name]

    def observe(self, name: str, reading: Reading | None) -> None:
        tracker = self.of(name)
        before = tracker.unhealthy
        tracker.update(reading, self._config.current.config.health, self._clock.monotonic())
        if tracker.unhealthy != before:
            self._on_change(name)
