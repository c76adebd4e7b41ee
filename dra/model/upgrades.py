"""The vendor's software on a node, and how far its install or upgrade has come."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Component(StrEnum):
    """What one of the vendor's packages installs."""

    DRIVER = "driver"
    FIRMWARE = "firmware"


@dataclass(frozen=True, slots=True, kw_only=True)
class Package:
    """One of the vendor's packages. It has a URL, or a path on the nodes."""

    version: str
    sha256: str
    url: str = ""
    path: str = ""
    prebuilt: bool = False  # it brings kernel modules, so the node needs no compiler


@dataclass(frozen=True, slots=True, kw_only=True)
class Installation:
    """What the vendor's installer has recorded on a node. An unfinished install has no version."""

    driver: str = ""
    firmware: str = ""
    pci_devices: int | None = None  # two chips of one card can share a PCI device

    def version(self, component: Component) -> str:
        return self.driver if component is Component.DRIVER else self.firmware


def same_version(one: str, other: str) -> bool:
    """Huawei writes 25.3.RC1 in one place and 25.3.rc1 in another."""
    return one.casefold() == other.casefold()


class UpgradeState(StrEnum):
    """The states of one node's upgrade, in their order."""

    PENDING = "Pending"
    CHECKING = "Checking"
    WITHHOLDING = "Withholding"
    DRAINING = "Draining"
    RELEASING_DRIVER = "ReleasingDriver"
    INSTALLING = "Installing"
    WAITING_FOR_REBOOT = "WaitingForReboot"
    REBOOTING = "Rebooting"
    VERIFYING = "Verifying"
    OFFERING = "Offering"
    DONE = "Done"
    FAILED = "Failed"

    @property
    def is_active(self) -> bool:
        return self not in (UpgradeState.PENDING, UpgradeState.DONE, UpgradeState.FAILED)


@dataclass(frozen=True, slots=True)
class UpgradeStep:
    """A state that an upgrade has entered."""

    state: UpgradeState
    at: float  # Unix seconds
    component: Component | None = None  # while it installs one


@dataclass(frozen=True, slots=True, kw_only=True)
class UpgradeStatus:
    """The controller's record of a node's latest upgrade. A new leader goes on from it."""

    state: UpgradeState
    since: float
    reason: str = ""  # the code of what it waits for, or of its failure
    message: str = ""
    revision: str = ""  # of the policy's packages
    trace_id: str = ""  # also names this attempt
    before: Installation = Installation()
    target: Installation = Installation()
    remaining: tuple[Component, ...] = ()  # in the order of their install
    checksums: Mapping[Component, str] = field(default_factory=dict)  # of packages installed to their end
    installer_started: bool = False  # the chips stay withheld until they have been verified
    reboot_from: str = ""  # the id of the boot that has to end
    healthy_devices: tuple[str, ...] = ()  # before the install; they must be healthy after it
    steps: tuple[UpgradeStep, ...] = ()
