"""Applies the health rules to what each chip reports, and remembers the result across restarts."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from functools import partial

from dra.model.conditions import ConditionType
from dra.model.health import FaultEvent, HealthCause
from dra.model.readings import Links, Reading
from dra.model.reports import Event
from dra.node.conditions import Conditions
from dra.node.config_watcher import ConfigWatcher
from dra.node.sampler import Sampler
from dra.node.saved_health import restored_tracker, save_tracker
from dra.policy.config import LinkRule
from dra.policy.faults import named_codes
from dra.policy.health import CONFIRM_SECONDS, HealthContext, HealthTracker
from dra.util.clock import Clock
from dra.util.saved_state import SavedState
from dra.util.tasks import Tasks
from dra.util.wording import duration


class HealthMonitor:
    """Keeps a tracker for each chip, and calls `on_event` with each change of a verdict."""

    def __init__(
        self,
        *,
        config: ConfigWatcher,
        saved: SavedState,
        clock: Clock,
        tasks: Tasks,
        sampler: Sampler,
        conditions: Conditions,
        on_event: Callable[[Event], None],
        on_failure: Callable[[], None],
        release_command: Callable[[str], str],
    ) -> None:
        self._config = config
        self._saved = saved
        self._clock = clock
        self._tasks = tasks
        self._sampler = sampler
        self._conditions = conditions
        self._on_event = on_event
        self._on_failure = on_failure  # a chip that is already unhealthy has no Event for it
        self._release_command = release_command
        self._looks: dict[str, int] = {}  # extra samples that are still due, by chip
        self.trackers: dict[str, HealthTracker] = {}

    def of(self, name: str) -> HealthTracker:
        if name not in self.trackers:
            self.trackers[name] = restored_tracker(name, self._saved, self._clock.monotonic())
        return self.trackers[name]

    def release(self, name: str) -> None:
        """Forget the chip's past, as a person's `uncordon` asks. A fault that is still present stays."""
        with self._changing(name) as tracker:
            tracker.release()

    def observe(self, name: str, reading: Reading | None, *, extra: bool = False) -> None:
        with self._changing(name) as tracker:
            if passed := tracker.update(reading, self._context(name), extra=extra):
                codes = named_codes((code for code in passed if code is not None), tracker.table)
                message = f"{name} had a fault that came and went: {codes or 'a bad state, with no code'}"
                self._on_event(Event("DeviceFaultPassed", message, device=name))
            tracker.note_silence(self.trackers.values(), self._sampler.interval)
        if tracker.awaits_confirmation or (not extra and reading and tracker.awaits_second_sample):
            self._look_again(name, at_once=False)
        if not extra and tracker.link.in_doubt:
            self._sampler.read_links_soon(name)

    def observe_links(self, name: str, links: Links) -> None:
        with self._changing(name) as tracker:
            tracker.note_links(links, self._context(name))

    def observe_event(self, event: FaultEvent) -> None:
        name = event.device
        if name in self._sampler.devices and self._config.current.config.health.fault_events:
            tracker = self.of(name)
            tracker.note_event(event, self._context(name))
            self._look_again(name, at_once=True)
            if event.code is not None and event.code == tracker.table.link_down:
                self._sampler.read_links_soon(name)

    def _look_again(self, name: str, *, at_once: bool) -> None:
        """However many events a chip sends, it is sampled at most once in each pause."""
        if name not in self._looks:
            self._tasks.spawn(f"confirming a fault of {name}", self._confirm(name, at_once=at_once))
        self._looks[name] = 1

    async def _confirm(self, name: str, *, at_once: bool) -> None:
        sample = partial(self._sampler.sample_one, name, partial(self.observe, extra=True))
        try:
            if at_once:
                sample()
            while self._looks[name]:
                self._looks[name] = 0
                await asyncio.sleep(CONFIRM_SECONDS)
                with self._changing(name) as tracker:
                    tracker.confirm_events(self._context(name))
                sample()
        finally:
            del self._looks[name]

    def _context(self, name: str) -> HealthContext:
        rules = self._config.current.config.health
        if not self._sampler.reads_links:  # nothing would ever see a link come back
            rules = dataclasses.replace(rules, link=LinkRule(enabled=False))
        return HealthContext(
            rules=rules,
            now=self._clock.monotonic(),
            wall=self._clock.time(),
            node_is_cabled=any(each.link.was_up for each in self.trackers.values()),
            resetting=ConditionType.NO_RESET in self._conditions.of(name),
        )

    @contextlib.contextmanager
    def _changing(self, name: str) -> Iterator[HealthTracker]:
        """Save and report whatever the block does to the chip's verdict."""
        tracker = self.of(name)
        before, named, was_confirmed = tracker.reasons, {None, *tracker.named}, tracker.failure_confirmed
        yield tracker
        save_tracker(name, tracker, self._saved)
        if tracker.failure_confirmed and not was_confirmed:
            self._on_failure()
        new = tracker.reasons.keys() - before.keys()
        if new - {HealthCause.FLAPPING} or (new and not before) or tracker.named - named:
            self._on_event(Event("DeviceUnhealthy", f"{name} is unhealthy: {tracker.reason}", device=name))
        if HealthCause.FLAPPING in new:
            seconds = self._config.current.config.health.flapping.release_seconds
            by_time = f", or until it has had no new fault for {duration(seconds)}" if seconds else ""
            command = self._release_command(name)
            message = f"{name} is kept out until `{command}`{by_time}; {tracker.counts.reason}"
            self._on_event(Event("DeviceFlapping", message, device=name))
        if before and not tracker.unhealthy:
            self._on_event(Event("DeviceRecovered", f"{name} is healthy again", warning=False, device=name))
