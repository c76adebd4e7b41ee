"""Applies the health rule to each chip's samples, and remembers the result across restarts."""

from collections.abc import Callable

from dra.model.readings import Reading
from dra.node.config_watcher import ConfigWatcher
from dra.policy.health import HealthTracker
from dra.util.clock import Clock
from dra.util.saved_state import SavedState
from dra.vendors import registry


def restored_tracker(name: str, saved: SavedState, now: float) -> HealthTracker:
    vendor, reason = registry.for_device(name), str(saved.get("unhealthy").get(name) or "")
    tracker = HealthTracker(vendor.fault_levels if vendor else {}, now, bool(reason), reason)
    if reason and isinstance(since := saved.get("unhealthy_since").get(name), float):
        tracker.since = since
    return tracker


class HealthMonitor:
    """Keeps a tracker for each chip, and calls `on_change` when a chip turns healthy or unhealthy."""

    def __init__(
        self, config: ConfigWatcher, saved: SavedState, clock: Clock, on_change: Callable[[str], None]
    ) -> None:
        self._config = config
        self._saved = saved
        self._clock = clock
        self._on_change = on_change
        self.trackers: dict[str, HealthTracker] = {}

    def of(self, name: str) -> HealthTracker:
        if name not in self.trackers:
            self.trackers[name] = restored_tracker(name, self._saved, self._clock.monotonic())
        return self.trackers[name]

    def release(self, name: str) -> None:
        """Forget the chip's past, as a person's `uncordon` asks. A fault that is still present stays."""
        self.of(name).release()

    def observe(self, name: str, reading: Reading | None) -> None:
        tracker = self.of(name)
        was_unhealthy, reason = tracker.unhealthy, tracker.reason
        tracker.update(reading, self._config.current.config.health, self._clock.monotonic())
        tracker.since = (tracker.since or self._clock.time()) if tracker.unhealthy else None
        if tracker.reason != reason:
            times = self._saved.get("unhealthy_since") | {name: tracker.since}
            self._saved.set("unhealthy_since", {chip: at for chip, at in times.items() if at})
            reasons = self._saved.get("unhealthy") | {name: tracker.reason}
            self._saved.set("unhealthy", {chip: text for chip, text in reasons.items() if text})
        if tracker.unhealthy != was_unhealthy:
            self._on_change(name)
