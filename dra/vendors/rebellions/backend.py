"""Reads Rebellions chips from rbln-smi, the vendor's daemon and the kernel driver."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING

from dra.hardware.backend import Backend, HardwareOptions
from dra.hardware.host import sysfs
from dra.hardware.partial_reads import PartialRead
from dra.model.devices import Address, Device, LimitCause, Mode, ModeLimit
from dra.model.readings import Health, Reading
from dra.util.errors import HardwareError, UnsupportedError
from dra.vendors.rebellions.groups import Groups
from dra.vendors.rebellions.smi import Listing, RblnChip, RblnSmi

if TYPE_CHECKING:
    from dra.vendors.rebellions.daemon_pb2 import DeviceInfo

_DEFAULT_DAEMON = "127.0.0.1:50051"
_FAMILIES = {"RBLN-CA": ("ATOM", "ddr"), "RBLN-CR": ("REBEL", "hbm")}
_HEALTH = {"0": Health.OK, "3": Health.CRITICAL}  # ready and fault
_FIRST_NUMBERING_UNTIL = (3, 0)
_WHOLE_ONLY = tuple(
    ModeLimit(mode, LimitCause.CHIP, "Rebellions chips are handed out whole", "use mode full")
    for mode in (Mode.HARD, Mode.SOFT)
)
_GIB = 1024**3


@dataclass(frozen=True, slots=True)
class _Round:
    """One answer of rbln-smi and the daemon. It covers all chips, and each chip may use it once."""

    at: float
    chips: dict[str, RblnChip]
    measured: dict[str, "DeviceInfo"]  # by uuid
    failures: dict[str, HardwareError]
    served: set[str]


class RblnBackend(Backend):
    """This backend reads Rebellions chips and manages their RSD groups."""

    name = "rbln"
    round_lifetime = 2.0

    def __init__(self, options: HardwareOptions) -> None:
        self._host_root = options.host_root
        self._daemon = options.vendor_flags.get("rbln-daemon") or _DEFAULT_DAEMON
        self._tool = RblnSmi(options)
        self._groups = Groups(self._tool, options.host_root)
        self._round = _Round(-math.inf, {}, {}, {}, set())

    @cached_property
    def _listing(self) -> Listing:
        return self._tool.listing()

    def addresses(self) -> tuple[Address, ...]:
        """Chips with one serial number share a card, whose id is that of its first chip."""
        cards: dict[str, list[int]] = {}
        found = []
        for physical_id, chip in sorted((int(chip.name[4:]), chip) for chip in self._listing.chips):
            card = cards.setdefault(chip.card_serial.strip("0") or chip.name, [])
            card.append(physical_id)
            found.append(Address(chip.name, physical_id, card[0], len(card) - 1))
        return tuple(found)

    def describe(self, address: Address) -> Device:
        chip = self._listing.find(address.name)
        if chip.product[:7] not in _FAMILIES:
            raise UnsupportedError(
                f"{chip.product!r} is neither an ATOM (RBLN-CA) nor a REBEL (RBLN-CR) chip"
            )
        family, memory_kind = _FAMILIES[chip.product[:7]]
        pci = sysfs.pci_device(self._host_root, chip.bus_id)
        return Device(
            name=address.name,
            physical_id=address.physical_id,
            card_id=address.card_id,
            chip_id=address.chip_id,
            vendor="rebellions",
            model=chip.product,
            series=family,
            memory_kind=memory_kind,
            memory_total_bytes=chip.memory_total_bytes,
            pci_bus_id=chip.bus_id,
            uuid=chip.uuid or None,
            driver_version=self._listing.driver_version,
            numa_node=chip.numa_node if pci.numa_node is None else pci.numa_node,
            pcie_root=pci.pcie_root,
            unusable=_WHOLE_ONLY,
            details=chip.details,
        )

    def read(self, device: Device) -> Reading:
        current = self._round_for(device)
        chip, reported = current.chips.get(device.name), current.measured.get(device.uuid or "")
        if chip is not None and chip.bus_id != device.pci_bus_id:
            raise HardwareError(f"{device.name} is now another chip, at {chip.bus_id}")
        status = sysfs.read(self._host_root, f"/sys/class/rebellions/{device.name}/status")
        if chip is None and reported is None and not status.isdecimal():
            causes = "; ".join(map(str, current.failures.values())) or "the chip is no longer listed"
            raise HardwareError(f"nothing could be read: {causes}")
        info = reported if reported is not None and reported.status == 0 else None
        used, total = (chip.memory_used_bytes, chip.memory_total_bytes) if chip else (None, None)
        if used is None and info and 0 <= info.used_gibibytes <= info.total_gibibytes < 4096:
            total = round(info.total_gibibytes * _GIB) or None
            used = round(info.used_gibibytes * _GIB) if total else None
        # A field that the daemon leaves out arrives as 0, which no working chip measures.
        celsius = _within(info.millicelsius / 1000, 1, 200) if info else None
        watts = _within(info.microwatts / 1e6, 0.001, 3000) if info and device.chip_id == 0 else None
        missing = {"rbln_smi": chip is None, "daemon": info is None, "status": not status.isdecimal()}
        not_ready = _why_not_ready(status, chip, device.driver_version)
        return Reading(
            health=Health.WARNING if not_ready else _health(status, chip, reported),
            not_ready=not_ready,
            utilization_ratio=_within(info.utilization_percent / 100, 0, 1) if info else None,
            temperature_celsius=celsius,
            card_power_watts=watts,
            memory_used_bytes=used,
            memory_total_bytes=total,
            processes=chip.processes if chip else None,
            failed_calls=tuple(name for name, failed in missing.items() if failed),
        )

    def _round_for(self, device: Device) -> _Round:
        if device.name in self._round.served or monotonic() - self._round.at > self.round_lifetime:
            from dra.vendors.rebellions import daemon

            attempt = PartialRead()
            listing = attempt("rbln_smi", self._tool.listing)
            measured = attempt("daemon", daemon.total_info, self._daemon) or ()
            for failure in attempt.failures.values():
                warnings.warn(str(failure), stacklevel=1)
            chips = {chip.name: chip for chip in (listing.chips if listing else ())}
            by_uuid = {info.uuid: info for info in measured if info.uuid}
            self._round = _Round(monotonic(), chips, by_uuid, attempt.failures, set())
        self._round.served.add(device.name)
        return self._round

    def groups(self) -> Mapping[int, tuple[str, ...]]:
        return self._groups.members()

    def create_group(self, devices: Sequence[Device]) -> int:
        return self._groups.create(devices)

    def destroy_group(self, group_id: int) -> None:
        self._groups.destroy(group_id)


def _within(value: float, least: float, most: float) -> float | None:
    return value if least <= value <= most else None


def _why_not_ready(status: str, chip: RblnChip | None, driver_version: str | None) -> str | None:
    """The states are ready, busy, init, fault and finish. A later driver inserts one more before init.

    So 3 is either a fault or init. Where the numbering is unknown, it is a fault only if rbln-smi says so.
    """
    if status != "3":
        return {"1": "busy", "2": "starting"}.get(status)
    version = re.match(r"(\d{1,9})\.(\d{1,9})", driver_version or "")
    has_first_numbering = version is not None and (int(version[1]), int(version[2])) <= _FIRST_NUMBERING_UNTIL
    return None if has_first_numbering or (chip and chip.status.lower() == "fault") else "starting"


def _health(status: str, chip: RblnChip | None, reported: "DeviceInfo | None") -> Health:
    """The kernel driver decides. Older ones have no status file."""
    if status.isdecimal():
        health = _HEALTH.get(status, Health.ALARM)
        return Health.WARNING if health is Health.OK and reported and reported.status else health
    if reported is not None:
        return Health.ALARM if reported.status else Health.OK
    return Health.OK if chip and chip.status.lower() == "normal" else Health.UNKNOWN
