"""Faults, and the codes in which a verdict on a chip's health travels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dra.model.readings import FaultLevel, Health


class HealthCause(StrEnum):
    """The rule by which a chip is unhealthy."""

    FAULT_CODE = "fault-code"
    CHIP_STATE = "chip-state"  # the chip reports a bad state, and no code explains it
    NOT_READY = "not-ready"
    DOUBLE_BIT_ERRORS = "double-bit-errors"
    LINK_DOWN = "link-down"
    FLAPPING = "flapping"


class ResetAdvice(StrEnum):
    """What a reset does for a fault. Among several faults, the earliest of these decides."""

    USELESS = "useless"
    NEEDED = "needed"
    MAY_HELP = "may-help"  # the fault may also end by itself


@dataclass(frozen=True, slots=True)
class KnownFault:
    """What the vendor says about one fault code."""

    level: FaultLevel
    reset: ResetAdvice = ResetAdvice.MAY_HELP
    by_workload: bool = False  # a bug in a tenant's program can raise it


@dataclass(frozen=True, slots=True)
class FaultTable:
    """One vendor's fault codes."""

    known: Mapping[int, KnownFault] = field(default_factory=dict)
    meaning: Callable[[int], str] = lambda _: ""  # a few words, or none
    link_down: int | None = None  # the code that says that the RoCE link is down


class FaultChange(StrEnum):
    """What a fault event says has happened."""

    RAISED = "raised"
    CLEARED = "cleared"
    ONCE = "once"  # the fault has no duration, so no sample shows it


@dataclass(frozen=True, slots=True)
class FaultEvent:
    """A notice from the vendor's driver. The same one can arrive more than once."""

    device: str
    code: int | None  # None: only the chip's state has changed
    severity: Health
    change: FaultChange
