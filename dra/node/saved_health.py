"""Keeps each chip's verdict and counts in `devices.json`."""

from typing import Any

from dra.model.health import FaultTable, HealthCause
from dra.policy.health import HealthTracker
from dra.policy.health_history import DoubleBitErrors, FaultCounts, RoceLink
from dra.util.saved_state import SavedState
from dra.vendors import registry

_FAULTS = "unhealthy"
_HISTORY = "health.v1"


def save_tracker(name: str, tracker: HealthTracker, saved: SavedState) -> None:
    memory, link, counts = tracker.memory, tracker.link, tracker.counts
    history = {
        "since": tracker.since,
        "fault_cause": tracker.fault and tracker.fault_cause.value,
        "fault_codes": sorted(code for code in tracker.named if code is not None),
        "long_unknown": tracker.long_unknown,
        "double_bit_accepted": memory.accepted,
        "double_bit_lifetime": memory.lifetime,
        "double_bit_reason": memory.reason,
        "link_was_up": link.was_up,
        "link_reason": link.reason,
        "fault_total": counts.total,
        "faults_at": list(counts.faults),
        "link_faults_at": list(counts.link_faults),
        "last_fault_at": counts.last_at,
        "flapping_reason": counts.reason,
    }
    for section, value in ((_FAULTS, tracker.fault), (_HISTORY, {k: v for k, v in history.items() if v})):
        if (saved.get(section).get(name) or None) != (value or None):
            chips = saved.get(section) | {name: value}
            saved.set(section, {chip: each for chip, each in chips.items() if each})


def restored_tracker(name: str, saved: SavedState, now: float) -> HealthTracker:
    """A value of the wrong type counts as absent, and costs no other value."""
    vendor, found = registry.for_device(name), saved.get(_HISTORY).get(name)
    history = found if isinstance(found, dict) else {}

    def text(key: str) -> str:
        return value if isinstance(value := history.get(key), str) else ""

    def number(key: str) -> float:
        return _number(history.get(key))

    def numbers(key: str) -> list[float]:
        return [n for n in map(_number, value) if n] if isinstance(value := history.get(key), list) else []

    causes = (HealthCause.CHIP_STATE, HealthCause.NOT_READY)
    tracker = HealthTracker(
        vendor.faults if vendor else FaultTable(),
        now,
        fault=str(saved.get(_FAULTS).get(name) or ""),
        fault_cause=next((each for each in causes if each == text("fault_cause")), HealthCause.FAULT_CODE),
        long_unknown=history.get("long_unknown") is True,
        memory=DoubleBitErrors(
            int(number("double_bit_accepted")), int(number("double_bit_lifetime")), text("double_bit_reason")
        ),
        link=RoceLink(history.get("link_was_up") is True, text("link_reason")),
        counts=FaultCounts(
            int(number("fault_total")),
            numbers("faults_at"),
            numbers("link_faults_at"),
            number("last_fault_at"),
            text("flapping_reason"),
        ),
    )
    tracker.named.update(map(int, numbers("fault_codes")) if tracker.fault else ())
    tracker.since = (number("since") or None) if tracker.unhealthy else None
    return tracker


def _number(value: Any) -> float:
    return value if isinstance(value, int | float) and 0 < value < 2**53 else 0
