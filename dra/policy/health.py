"""Our judgement of a chip's health: one verdict for the slice, kubelet, Events and metrics."""

import time
from dataclasses import dataclass, field

from dra.model.readings import Health, Reading
from dra.policy.config import FaultLevel, HealthRules

# After MindCluster's levels. Any other code counts as the chip's own health state says.
BUILT_IN_LEVELS = {
    0x80E18402: FaultLevel.FAIL,  # no spare HBM rows left
    0x40F84E00: FaultLevel.FAIL,  # heartbeat lost
    0x80E18005: FaultLevel.FAIL,
    0x80E01801: FaultLevel.FAIL,  # multi-bit ECC error in a job's memory
    0x8118043C: FaultLevel.CORDON,
    0x8C084E00: FaultLevel.CORDON,
    0x80C98008: FaultLevel.CORDON,
    0x80CB8009: FaultLevel.CORDON,
    0x81078603: FaultLevel.IGNORE,  # RoCE link down
    0x81078605: FaultLevel.IGNORE,
}
_STATE_LEVELS = {
    Health.OK: FaultLevel.IGNORE,
    Health.WARNING: FaultLevel.IGNORE,
    Health.ALARM: FaultLevel.FAIL,
    Health.CRITICAL: FaultLevel.FAIL,
}
_WORST_FIRST = (FaultLevel.FAIL, FaultLevel.CORDON, None, FaultLevel.IGNORE)


def level_of(reading: Reading, rules: HealthRules) -> FaultLevel | None:
    """None is unknown."""
    by_state = _STATE_LEVELS.get(reading.health)
    levels = {
        rules.fault_levels.get(code) or BUILT_IN_LEVELS.get(code, by_state)
        for code in reading.fault_codes or ()
    }
    if not levels or by_state is None:  # a harmless code explains a bad state, but not an unknown one
        levels.add(by_state)
    return next(level for level in _WORST_FIRST if level in levels)


@dataclass(slots=True)
class HealthTracker:
    sick: bool = False
    reason: str = ""
    known: bool = False  # whether the last reading told anything
    known_at: float | None = None  # monotonic time of the last reading that did
    created_at: float = field(default_factory=time.monotonic)
    _contrary: int = 0  # samples in a row that disagree with `sick`
    _failures: int = 0  # samples in a row at the worst level
    failed: bool = False  # bad enough, for long enough, and known to be so now: may evict or reset

    def update(self, reading: Reading | None, rules: HealthRules) -> None:
        level = level_of(reading, rules) if reading else None
        if reading:
            self.known = level is not None
        self._failures = self._failures + 1 if level is FaultLevel.FAIL else 0
        self.failed = self._failures >= rules.unhealthy_after
        if reading is None or level is None:
            if self.sick:  # silence interrupts a recovery, but does not excuse a bad sample
                self._contrary = 0
            return
        is_first, self.known_at = self.known_at is None, time.monotonic()
        is_bad = level is not FaultLevel.IGNORE
        self._contrary = self._contrary + 1 if is_bad != self.sick else 0
        # The first sample decides alone, or a restart would offer a sick chip again.
        if is_first or self._contrary >= (rules.unhealthy_after if is_bad else rules.healthy_after):
            self.sick, self._contrary = is_bad, 0
        if not self.sick:
            self.reason = ""
        elif is_bad:
            codes = ", ".join(f"{code:08X}" for code in reading.fault_codes or ())
            self.reason = f"the chip's health is {reading.health}" + (
                f", with fault codes {codes}" if codes else ""
            )

    def healthy(self, *, fresh: bool) -> bool | None:
        """A sick chip that falls silent stays sick; a healthy one becomes unknown."""
        if self.sick:
            return False
        return True if fresh and self.known else None
