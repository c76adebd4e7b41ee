"""The words in which a verdict on a chip's health travels."""

from enum import StrEnum


class HealthCause(StrEnum):
    """The rule by which a chip is unhealthy."""

    FAULT_CODE = "fault-code"
    CHIP_STATE = "chip-state"  # the chip reports a bad state, and no code explains it
    NOT_READY = "not-ready"
    DOUBLE_BIT_ERRORS = "double-bit-errors"
    LINK_DOWN = "link-down"
    FLAPPING = "flapping"
