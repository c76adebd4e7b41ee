"""Decides whether a chip is healthy. The slice, kubelet, Events, metrics and `doctor` all use this rule."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dra.model.health import HealthCause
from dra.model.readings import FaultLevel, Health, Reading
from dra.policy.config import HealthRules

_STATE_LEVELS = {
    Health.OK: FaultLevel.IGNORE,
    Health.WARNING: FaultLevel.IGNORE,
    Health.ALARM: FaultLevel.FAIL,
    Health.CRITICAL: FaultLevel.FAIL,
}
SILENCE_SECONDS = 60.0
_WORST_FIRST = (FaultLevel.FAIL, FaultLevel.CORDON, None, FaultLevel.IGNORE)


def level_of(
    reading: Reading, rules: HealthRules, known_codes: Mapping[int, FaultLevel]
) -> FaultLevel | None:
    """Return None for unknown health. A code that is not listed follows the chip's own state."""
    by_state = FaultLevel.CORDON if reading.not_ready else _STATE_LEVELS.get(reading.health)
    levels = {
        rules.fault_levels.get(code) or known_codes.get(code, by_state) for code in reading.fault_codes or ()
    }
    if not levels or by_state is None:  # a harmless code explains a bad state, but not an unknown one
        levels.add(by_state)
    return next(level for level in _WORST_FIRST if level in levels)


@dataclass(slots=True)
class HealthTracker:
    """Follows one chip's samples, so that a single odd sample changes nothing. Times are monotonic."""

    known_codes: Mapping[int, FaultLevel]
    created_at: float
    unhealthy: bool = False
    reason: str = ""
    cause: HealthCause | None = None
    since: float | None = None  # Unix seconds at which it turned unhealthy
    answered: bool = False  # whether the chip has given any reading
    known: bool = False  # whether the last reading told anything
    known_at: float | None = None  # monotonic time of the last reading that did
    _contrary: int = 0  # samples in a row that disagree with `unhealthy`
    _failures: int = 0  # samples in a row at the worst level
    failed: bool = False  # bad enough, for long enough, and known to be so now: may evict or reset

    def update(self, reading: Reading | None, rules: HealthRules, now: float) -> None:
        level = level_of(reading, rules, self.known_codes) if reading else None
        if reading:
            self.answered = True
            self.known = level is not None
        self._failures = self._failures + 1 if level is FaultLevel.FAIL else 0
        self.failed = self._failures >= rules.unhealthy_after
        if reading is None or level is None:
            if self.unhealthy:  # silence interrupts a recovery, but does not excuse a bad sample
                self._contrary = 0
            return
        is_first, self.known_at = self.known_at is None and not self.unhealthy, now
        is_bad = level is not FaultLevel.IGNORE
        self._contrary = self._contrary + 1 if is_bad != self.unhealthy else 0
        # Without a history, the first sample decides alone.
        if is_first or self._contrary >= (rules.unhealthy_after if is_bad else rules.healthy_after):
            self.unhealthy, self._contrary = is_bad, 0
        if not self.unhealthy:
            self.reason, self.cause = "", None
        elif is_bad:
            by_state = HealthCause.NOT_READY if reading.not_ready else HealthCause.CHIP_STATE
            self.cause = HealthCause.FAULT_CODE if reading.fault_codes else by_state
            codes = ", ".join(f"{code:08X}" for code in reading.fault_codes or ())
            state = (
                f"the chip is {reading.not_ready}"
                if reading.not_ready
                else f"the chip's health is {reading.health}"
            )
            self.reason = state + (f", with fault codes {codes}" if codes else "")

    def release(self) -> None:
        """Start counting samples afresh."""
        self._contrary = 0

    def healthy(self, *, fresh: bool) -> bool | None:
        """An unhealthy chip that stops answering stays unhealthy. A healthy one becomes unknown."""
        if self.unhealthy:
            return False
        return True if fresh and self.known else None

    def silence(self, others: Iterable["HealthTracker"], interval: float) -> str:
        """Say why the chip counts as silent. If no chip knows its health, the fault is likely ours."""
        if not self.answered:
            return "it has not answered since the daemon started"
        since = self.known_at or self.created_at
        if any((other.known_at or 0) - since > max(SILENCE_SECONDS, 3 * interval) for other in others):
            return "its health has long been unknown, while other chips answer"
        return ""
