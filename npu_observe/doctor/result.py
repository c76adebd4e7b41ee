"""What `doctor` finds, and what it knows of the node."""

from dataclasses import dataclass, field
from enum import StrEnum

from dra.hardware.vendor import Host, Vendor
from dra.model.devices import Device, Inventory, Mode
from dra.model.readings import Partitions, Reading
from dra.policy.config import Config
from dra.util.errors import HardwareError
from npu_observe.settings import Settings


class Status(StrEnum):
    OK = "ok"
    SKIP = "skip"  # could not be checked from here
    WARN = "warn"
    FAIL = "fail"


@dataclass(frozen=True, slots=True)
class Check:
    check: str
    status: Status
    message: str
    fix: str | None = None


def ok(check: str, message: str) -> Check:
    return Check(check, Status.OK, message)


def skip(check: str, message: str, fix: str | None = None) -> Check:
    return Check(check, Status.SKIP, message, fix)


def warn(check: str, message: str, fix: str) -> Check:
    return Check(check, Status.WARN, message, fix)


def fail(check: str, message: str, fix: str) -> Check:
    return Check(check, Status.FAIL, message, fix)


def with_own_fix(check: str, status: Status, text: str, otherwise: str) -> Check:
    """The driver's own messages end in their fix, after a semicolon."""
    message, semicolon, fix = text.rpartition("; ")
    return Check(check, status, message, fix) if semicolon else Check(check, status, text, otherwise)


@dataclass(frozen=True, slots=True)
class ChipView:
    """An error stands where the chip gave no answer."""

    reading: Reading | HardwareError
    partitions: Partitions | HardwareError
    shared: bool | HardwareError


@dataclass(slots=True, kw_only=True)
class Survey:
    settings: Settings
    inventory: Inventory
    host: Host
    vendor: Vendor
    config: Config
    modes: dict[str, Mode] = field(default_factory=dict)  # as configured, by chip
    chips: dict[str, ChipView] = field(default_factory=dict)
    runtime: str | None = None  # as the Node reports it: containerd://2.0.4

    def in_mode(self, mode: Mode) -> list[Device]:
        return [device for device in self.inventory.devices if self.modes.get(device.name) is mode]
