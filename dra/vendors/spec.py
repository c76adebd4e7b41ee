"""The description that each vendor's folder gives of itself."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from dra.allocation.cdi import CdiFiles
from dra.allocation.preparer import DevicePreparer
from dra.allocation.records import Record
from dra.hardware.backend import BackendSpec
from dra.hardware.installer import VendorInstaller
from dra.hardware.vendor import Vendor
from dra.model.allocations import AllocatableDevice
from dra.model.checks import Check
from dra.model.claims import Api
from dra.model.devices import Device, Inventory, Mode
from dra.model.health import FaultTable
from dra.model.node import NodeState
from dra.model.options import NodeOptions
from dra.model.readings import Partitions, Reading
from dra.policy.config import Configuration
from dra.util.errors import HardwareError


@dataclass(frozen=True, slots=True)
class Flag:
    """A command-line option. Backends find its value in `HardwareOptions.vendor_flags`."""

    name: str  # without the dashes
    metavar: str  # with PATH, the value is made absolute
    help: str


@dataclass(frozen=True, slots=True)
class ChipAnswers:
    """What a chip told `doctor`. An error stands where it gave no answer."""

    reading: Reading | HardwareError
    partitions: Partitions | HardwareError
    shared: bool | HardwareError


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeFacts:
    """What `doctor` has found on the node, for the checks to judge."""

    options: NodeOptions
    configuration: Configuration
    inventory: Inventory
    vendor: Vendor
    chips: Mapping[str, ChipAnswers]
    allocatable: Mapping[str, AllocatableDevice]  # as the daemon would offer them
    records: Sequence[Record] | None  # None if this user may not read the checkpoint

    def in_mode(self, mode: Mode) -> list[Device]:
        return [each.device for each in self.allocatable.values() if each.sharing.mode is mode]

    def repair_advice(self, record: Record) -> str:
        """A starting daemon rebuilds a claim whose CDI file is gone."""
        path = CdiFiles(self.options.cdi_dir, self.vendor.driver_name).path(record.uid)
        if record.claim.api is Api.DRA and not os.path.exists(path):
            return "restart the daemon, which restores the CDI file, vNPUs and share flag of a running claim"
        return "delete the claim's pods, so that it is released and prepared anew"


@dataclass(frozen=True, slots=True, kw_only=True)
class VendorSpec:
    """Everything that the rest of the program knows of one vendor."""

    name: str  # as a value of --backend, it tries all of the vendor's backends
    device_prefix: str  # its devices are named by this and a number
    conventions: type[Vendor]
    backends: tuple[BackendSpec, ...]  # in the order in which they are tried
    flags: tuple[Flag, ...] = ()
    plugin_sockets: tuple[str, ...] = ()  # how the sockets of its own device plugins begin, in lower case
    faults: FaultTable = field(default_factory=FaultTable)
    preparer: type[DevicePreparer] = DevicePreparer
    installer: type[VendorInstaller] | None = None  # without one, its driver is never installed
    checks: Callable[[NodeFacts], Iterable[Check]] = lambda _: ()
    # The fix that `explain` gives when the runtime's message about a container contains the key.
    start_fixes: Mapping[str, str] = field(default_factory=dict)
    # Reads how much work each soft share has launched, by chip and slot.
    share_work: Callable[[NodeState], Mapping[str, Mapping[int, float]]] = lambda _: {}
