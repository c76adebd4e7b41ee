"""Decides whether a chip is healthy. The slice, kubelet, Events, metrics and `doctor` all use this rule."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dra.model.health import FaultChange, FaultEvent, FaultTable, HealthCause, ResetAdvice
from dra.model.readings import FaultLevel, Health, Links, Reading
from dra.policy.config import HealthRules
from dra.policy.faults import (
    BAD_LEVELS,
    advice_for,
    fault_reason,
    harmful_codes,
    level_of,
    reset_advice,
    reset_delay,
)
from dra.policy.health_history import CurableFault, DoubleBitErrors, FaultCounts, RoceLink

SILENCE_SECONDS = 60.0
CONFIRM_SECONDS = 0.5  # between the first sign of a fault and the second look
_EVENT_SAMPLES = 2  # a fault event that is not taken back counts as this many bad samples
Code = int | None  # None stands for a bad state that has no code


@dataclass(frozen=True, slots=True, kw_only=True)
class HealthContext:
    """What the verdict needs besides the chip's own reports."""

    rules: HealthRules
    now: float  # monotonic
    wall: float  # Unix seconds
    node_is_cabled: bool = False  # some RoCE link of this node has been up
    resetting: bool = False  # a reset raises faults and drops links, also on healthy chips


@dataclass(slots=True)
class HealthTracker:
    """Follows one chip's samples, fault events and link, so that a single odd sample changes nothing."""

    table: FaultTable
    created_at: float
    fault: str = ""  # why the chip's state and codes make it unhealthy
    fault_cause: HealthCause = HealthCause.FAULT_CODE
    memory: DoubleBitErrors = field(default_factory=DoubleBitErrors)
    link: RoceLink = field(default_factory=RoceLink)
    counts: FaultCounts = field(default_factory=FaultCounts)
    since: float | None = None  # Unix seconds at which it turned unhealthy
    answered: bool = False  # whether the chip has given any reading
    known: bool = False  # whether the last reading told anything
    known_at: float | None = None  # monotonic time of the last reading that did
    long_unknown: bool = False  # until a reading tells something, also across a restart
    failed: bool = False  # bad enough, for long enough, and known to be so now: may evict or reset
    failure_confirmed: bool = False  # like `failed`, but extra samples count: may restart a group
    reset: ResetAdvice | None = None  # for the faults of the last reading
    named: set[Code] = field(default_factory=set)  # in `fault`, since the chip was last well
    _curable: CurableFault = field(default_factory=CurableFault)
    _contrary: int = 0  # samples in a row that disagree with `fault`
    _failures: int = 0  # samples in a row at the worst level
    _failing_since: float | None = None  # monotonic; the first of such samples, extra ones included
    _link_code: bool = False  # whether the last list of codes said that the link is down
    _raised: dict[Code, Health] = field(default_factory=dict)  # by events, and not yet confirmed
    # Faults that were seen but have withheld nothing, and whether a sample has come since.
    _unreported: dict[Code, bool] = field(default_factory=dict)

    @property
    def reasons(self) -> dict[HealthCause, str]:
        """Return the rules that the chip breaks, the most telling first."""
        every = {
            self.fault_cause: self.fault,
            HealthCause.DOUBLE_BIT_ERRORS: self.memory.reason,
            HealthCause.LINK_DOWN: self.link.reason,
            HealthCause.FLAPPING: self.counts.reason,
        }
        return {cause: reason for cause, reason in every.items() if reason}

    @property
    def unhealthy(self) -> bool:
        return bool(self.reasons)

    @property
    def reason(self) -> str:
        return "; ".join(self.reasons.values())

    @property
    def cause(self) -> HealthCause | None:
        return next(iter(self.reasons), None)

    @property
    def wants_reset(self) -> bool:
        """Tell whether the chip has a lasting fault that a reset can cure."""
        return (self.failed or self._curable.is_due) and self.reset is not ResetAdvice.USELESS

    @property
    def advice(self) -> ResetAdvice | None:
        """Say what a reset would do for the verdict, also while the chip does not answer."""
        if self.fault and self.fault_cause is not HealthCause.NOT_READY:
            return self.reset or advice_for(filter(None, self.named), self.table)
        if self.memory.reason:
            return ResetAdvice.MAY_HELP
        return ResetAdvice.USELESS if self.link.reason else None

    @property
    def awaits_second_sample(self) -> bool:
        return not self.fault and self._contrary == 1

    @property
    def awaits_confirmation(self) -> bool:
        return self._failing_since is not None and not self.failure_confirmed

    def update(self, reading: Reading | None, context: HealthContext, *, extra: bool = False) -> list[Code]:
        """Take a sample, and return the faults that came and went.

        An `extra` sample is one out of turn. It can withhold a chip and confirm its failure, but it hastens
        no recovery and none of the daemon's own remedies.
        """
        rules, before = context.rules, self.reasons
        level = level_of(reading, rules, self.table) if reading else None
        if not extra:
            self._failures = self._failures + 1 if level is FaultLevel.FAIL else 0
        self.failed = level is FaultLevel.FAIL and self._failures >= rules.unhealthy_after
        self._follow_failure(reading, level, context)
        self.reset = reset_advice(reading, rules, self.table) if reading else None
        self.memory.update(reading.ecc if reading else None, rules.double_bit)
        passed: list[Code] = []
        if reading:
            self.answered, self.known = True, level is not None
            self._follow_link_code(reading, context.now)
        if reading and level:
            self._follow_faults(reading, context, is_bad=level in BAD_LEVELS, extra=extra)
            passed = self._passed(reading, context, extra=extra)
            delay = reset_delay(reading, rules, self.table)
            self._curable.see(delay, context.now, least_samples=rules.unhealthy_after, extra=extra)
        else:
            self._curable.miss()
            if self.fault:  # silence interrupts a recovery, but does not excuse a bad sample
                self._contrary = 0
        self._settle(before, context, passed)
        return passed

    def note_event(self, event: FaultEvent, context: HealthContext) -> None:
        said = Reading(health=event.severity, fault_codes=() if event.code is None else (event.code,))
        if event.change is FaultChange.CLEARED:
            self._raised.pop(event.code, None)
        elif not context.resetting and level_of(said, context.rules, self.table) in BAD_LEVELS:
            self._unreported.setdefault(event.code, False)
            if event.change is FaultChange.RAISED:
                self._raised[event.code] = event.severity

    def confirm_events(self, context: HealthContext) -> None:
        """Believe the events that still stand. The chip may be too ill to answer a sample."""
        raised, self._raised, before = self._raised, {}, self.reasons
        if raised and not self.fault and context.rules.unhealthy_after <= _EVENT_SAMPLES:
            codes = tuple(code for code in raised if code is not None)
            worst = max(raised.values(), key=list(Health).index)
            self._contrary = 0
            self._blame(Reading(health=worst, fault_codes=codes), context.rules)
            self._settle(before, context)

    def note_links(self, links: Links, context: HealthContext) -> None:
        before = self.reasons
        self.link.note_reading(has_address=links.roce_has_address)
        if links.roce_up is not None and not self._link_code:
            self.link.was_up |= links.roce_up
            self.link.see(up=links.roce_up, now=context.now)
        self._settle(before, context)

    def release(self) -> None:
        """Forget what the chip's past is holding against it."""
        for rule in (self.memory, self.link, self.counts):
            rule.release()
        if not self.unhealthy:
            self.since = None

    def _follow_failure(
        self, reading: Reading | None, level: FaultLevel | None, context: HealthContext
    ) -> None:
        """An extra sample can fall just beside a regular one, so the time between samples counts too."""
        is_patient = context.resetting or context.rules.unhealthy_after > _EVENT_SAMPLES
        lacks_codes = reading and "fault_codes" in reading.failed_calls  # they may excuse the chip's state
        if level is not FaultLevel.FAIL or is_patient or lacks_codes:
            self._failing_since = None
        elif self._failing_since is None:
            self._failing_since = context.now
        has_lasted = self._failing_since is not None and context.now - self._failing_since >= CONFIRM_SECONDS
        self.failure_confirmed = self.failed or has_lasted

    def _follow_link_code(self, reading: Reading, now: float) -> None:
        if reading.fault_codes is not None:
            is_down = self.table.link_down in reading.fault_codes
            if is_down or self._link_code:
                self.link.see(up=not is_down, now=now)
            self._link_code = is_down

    def _follow_faults(self, reading: Reading, context: HealthContext, *, is_bad: bool, extra: bool) -> None:
        rules = context.rules
        is_first, self.known_at, self.long_unknown = self.known_at is None, context.now, False
        if is_bad == bool(self.fault):
            self._contrary = 0
        elif is_bad or not extra:
            self._contrary += 1
        # Without a history, the first sample decides alone.
        if is_bad and (self.fault or is_first or self._contrary >= rules.unhealthy_after):
            self._contrary = 0
            self._blame(reading, rules)
        elif not is_bad and self._contrary >= rules.healthy_after:
            self.fault, self._contrary, self.named = "", 0, set()
            self._unreported.pop(None, None)

    def _blame(self, reading: Reading, rules: HealthRules) -> None:
        codes = harmful_codes(reading, rules, self.table)
        by_state = HealthCause.NOT_READY if reading.not_ready else HealthCause.CHIP_STATE
        self.fault_cause = HealthCause.FAULT_CODE if codes else by_state
        self.fault = fault_reason(reading, rules, self.table)
        self.named.update((None, *codes))

    def _passed(self, reading: Reading, context: HealthContext, *, extra: bool) -> list[Code]:
        """A fault has passed when a second sample, taken in turn, lacks it. The first may predate it."""
        present: list[Code] = [*harmful_codes(reading, context.rules, self.table)]
        if not present and level_of(reading, context.rules, self.table) is FaultLevel.FAIL:
            present = [None]
        seen = dict.fromkeys(present, False) | self._unreported
        waiting = [] if context.resetting else [code for code in seen if code not in self.named]
        over = (code for code in waiting if code not in present and code not in self._raised)
        passed = [] if extra else [code for code in over if seen[code]]
        self._unreported = {code: True for code in waiting if code not in passed}
        return passed

    def _settle(
        self, before: Iterable[HealthCause], context: HealthContext, passed: Iterable[Code] = ()
    ) -> None:
        """Apply the rules that follow time, and count a fault that is new."""
        rules = context.rules
        if context.resetting:
            self.link.forget_timing()
        self.link.judge(rules.link, context.now, node_is_cabled=context.node_is_cabled)
        self.counts.expire(rules.flapping, context.wall)
        # Faults that overlap are one fault: a memory error brings a code, and a dying chip drops its link.
        was, now = (
            {*each} - {HealthCause.FLAPPING, HealthCause.NOT_READY} for each in (before, self.reasons)
        )
        if not was and not context.resetting:
            known = [self.table.known.get(code or 0) for code in passed]
            if now or any(not (each and each.by_workload) for each in known):
                self.counts.add(rules.flapping, context.wall, of_link=now == {HealthCause.LINK_DOWN})
            elif known:  # a tenant's bug must not take a chip from everyone
                self.counts.total += 1
        self.since = (self.since or context.wall) if self.unhealthy else None

    def healthy(self, *, fresh: bool) -> bool | None:
        """An unhealthy chip that stops answering stays unhealthy. A healthy one becomes unknown."""
        if self.unhealthy:
            return False
        return True if fresh and self.known else None

    def note_silence(self, others: Iterable["HealthTracker"], interval: float) -> None:
        """Call this after each sample. If no chip knows its health, the fault is likely ours."""
        since, longest = self.known_at or self.created_at, max(SILENCE_SECONDS, 3 * interval)
        self.long_unknown |= any((other.known_at or 0) - since > longest for other in others)

    @property
    def silence(self) -> str:
        """Say why the chip counts as silent."""
        if not self.answered:
            return "it has not answered since the daemon started"
        return "its health has long been unknown, while other chips answer" if self.long_unknown else ""
