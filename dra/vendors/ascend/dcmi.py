"""Reads and changes Ascend chips through libdcmi, Huawei's management library."""

import time
from collections.abc import Callable, Sequence
from ctypes import byref
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from dra.hardware.backend import Backend, HardwareOptions
from dra.hardware.host import sysfs
from dra.hardware.partial_reads import before_the_chip, optional
from dra.model.devices import Address, Device, Partitioning
from dra.model.health import FaultEvent
from dra.model.readings import Health, Links, Partitions, Reading
from dra.util.errors import BusyError, HardwareError, NoAnswerError, NotAttemptedError, UnsupportedError
from dra.vendors.ascend import (
    abi,
    chips,
    dcmi_events,
    dcmi_links,
    dcmi_readings,
    dies,
    flag_change,
    hccn,
    limits,
    network,
    resets,
    templates,
    topology,
)
from dra.vendors.ascend.dcmi_cards import Cards
from dra.vendors.ascend.libdcmi import FILE_FAILED, Chip, DcmiError, Library, blank, text

if TYPE_CHECKING:
    from dra.vendors.ascend.smi_tool import NpuSmi

_T = TypeVar("_T")

_INTERNAL_ERROR = -8005
_VDIE = 1
_IN_BAND = 1
_FULLY_BOOTED = 16
# Bad parameter, not permitted, bad device id, a file, an upgrade, and in use.
_RESET_REFUSALS = (-8001, -8002, -8007, FILE_FAILED, -8017, -8020)
_TOPOLOGY = {3: topology.HCCS, 7: topology.HCCS, 6: topology.SIO}


class DcmiBackend(Backend):
    """This backend reads and changes Ascend chips through libdcmi."""

    name = "dcmi"
    boot_seconds = resets.BOOT_SECONDS
    boot_poll_seconds = 1.0

    def __init__(self, options: HardwareOptions) -> None:
        self._options = options
        self._library = Library(options)
        self._cards = Cards(self._library)

    @cached_property
    def _npu_smi(self) -> "NpuSmi | None":
        """Only npu-smi can list a chip's templates. The worker that reads the links is spared its code."""
        from dra.vendors.ascend.smi_tool import NpuSmi

        return optional(NpuSmi, self._options)

    def addresses(self) -> tuple[Address, ...]:
        return self._cards.addresses()

    def describe(self, address: Address) -> Device:
        try:
            slot = self._cards.slot(address)
        except dies.DeadDieError:
            return dies.describe_dead(address, self._describe(dies.sibling_address(address), 1))
        return self._describe(address, slot)

    def _describe(self, address: Address, slot: int) -> Device:
        if self._cards.physical_id(address.card_id, slot) != address.physical_id:
            raise HardwareError("the chip's physical id has changed since it was listed")
        library, chip = self._library, Chip(self._library, address.card_id, slot)
        info = optional(chip.structure, "get_device_chip_info_v2", abi.ChipInfo)
        info = info or chip.structure("get_device_chip_info", abi.ChipInfo)
        pcie = optional(chip.structure, "get_device_pcie_info_v2", abi.PcieInfo)
        bus_id = _bus_id(pcie) if pcie else None
        pci = sysfs.pci_device(self._options.host_root, bus_id)
        series = chips.supported_series(text(info.name), pci.device_id or (pcie.device_id if pcie else None))
        memory = optional(dcmi_readings.memory, chip, chips.memory_kind(series))
        memory_bytes = memory.total_bytes if memory else None
        die = optional(chip.structure, "get_device_die_v2", abi.DieId, _VDIE)
        words = die.words[:] if die and not set(die.words) <= {0, abi.INVALID} else []
        board = optional(chip.structure, "get_device_board_info", abi.BoardInfo)
        mainboard = optional(chip.number, "get_mainboard_id") if series == "910C" else None
        device = Device(
            name=address.name,
            physical_id=address.physical_id,
            card_id=address.card_id,
            chip_id=address.chip_id,
            vendor="huawei",
            model=chips.model(text(info.name), series),
            series=series,
            memory_kind=chips.memory_kind(series),
            memory_total_bytes=memory_bytes,
            pci_bus_id=bus_id,
            uuid="-".join(f"{word:08X}" for word in words) or None,
            driver_version=optional(library.string, "get_driver_version") or None,
            numa_node=pci.numa_node,
            pcie_root=pci.pcie_root,
            partitioning=self._partitioning(chip, series, info.ai_cores, memory_bytes),
            details=chips.details(
                chip_name=text(info.name),
                chip_type=text(info.kind),
                chip_version=text(info.version),
                board_id=f"0x{board.board_id:02x}" if board and board.board_id != abi.INVALID else None,
                mainboard_id=f"0x{mainboard:02x}" if mainboard and 0 < mainboard < abi.INVALID else None,
                product_type=optional(library.string, "get_product_type", *chip.ids),
                serial_number=optional(self._serial_number, address.card_id),
                dcmi_version=optional(library.string, "get_dcmi_version"),
                virtual_machine="true" if pci.in_virtual_machine else None,
            ),
        )
        ask = _unless_busy if series == "910C" else optional
        vnpu_mode = ask(library.number, "get_vdevice_mode")
        setup = limits.Setup(
            in_vm=pci.in_virtual_machine,
            single_dies=ask(self._allows_single_dies) if series == "910C" else None,
            chips_on_card=len(self._cards.slots(address.card_id)),
            has_dead_sibling=self._cards.dead_in_the_table(address.card_id) is not None,
            shows_vnpu_support=series != "910C" or self._shows_vnpu_support(device, vnpu_mode),
            vnpus_for_vms=vnpu_mode == 1,
        )
        return limits.with_limits(network.from_dcmi(device, chip, self._options), setup)

    def _shows_vnpu_support(self, device: Device, vnpu_mode: int | None) -> bool:
        """Only creating a vNPU would prove it. A driver without it hides the vNPU mode from a container."""
        listing = self._npu_smi.templates(device.card_id, device.series) if self._npu_smi else None
        if listing is None or listing.refused_here:
            return vnpu_mode is not None
        return bool(listing.templates)

    def _serial_number(self, card: int) -> str:
        label = blank(abi.Label)
        self._library.call("get_card_elabel_v2", card, byref(label))
        return text(label.serial_number)

    def _allows_single_dies(self) -> bool:
        return self._library.number("get_multi_die_policy") == 1

    def _partitioning(self, chip: Chip, series: str, cores: int, memory: int | None) -> Partitioning | None:
        total = optional(chip.query, abi.TOTAL_RESOURCES, blank(abi.TotalResources))
        cores = (dcmi_readings.ai_cores(total.computing) if total else None) or cores
        cpus = dcmi_readings.ai_cpus(total.computing) if total else None
        listed = (
            self._npu_smi.templates(chip.ids[0], (series, cores, memory)).templates if self._npu_smi else ()
        )
        return templates.from_chip(listed, cores, cpus, templates.built_in(series, cores, memory))

    def connect(self, devices: Sequence[Device]) -> tuple[Device, ...]:
        dead = self._cards.dead_dies(devices)
        return topology.connect(devices, self.addresses(), self._link, self._partner_cards, dead)

    def _living_chip(self, device: Device) -> Chip:
        """A dead die has the same links as its sibling."""
        try:
            return self._cards.chip(device)
        except dies.DeadDieError:
            return Chip(self._library, device.card_id, 1)

    def _link(self, one: Device, other: Device) -> str | None:
        near, far = self._living_chip(one), self._living_chip(other)
        if one.series == "910C" and one.card_id == other.card_id:
            return topology.SIO
        try:
            code = near.number("get_topo_info_by_device_id", *far.ids)
        except UnsupportedError:
            return None
        kind = _TOPOLOGY.get(code)
        return None if kind == topology.SIO and one.series != "910C" else kind  # 6 is "unknown" on a 910B

    def _partner_cards(self, device: Device) -> set[int] | None:
        partner = optional(self._living_chip(device).number, "get_netdev_brother_device")
        return None if partner is None else {partner} - {-1}

    def read(self, device: Device) -> Reading:
        try:
            chip = self._cards.chip(device)
        except dies.DeadDieError:
            return Reading(health=Health.CRITICAL)
        return dcmi_readings.read(chip, device, in_vm=("virtual_machine", "true") in device.details)

    def read_links(self, device: Device) -> Links:
        return hccn.add_readings(dcmi_links.read(self._cards.chip(device), device), device, self._options)

    def watch_faults(self, send: Callable[[FaultEvent], None]) -> None:
        dcmi_events.subscribe(self._library, self._cards.names_by_logic_id(), send)

    def partitions(self, device: Device) -> Partitions:
        return dcmi_readings.partitions(self._cards.chip(device))

    def create_vnpu(self, device: Device, template: str) -> int:
        chips.check_template(template)
        request, created = blank(abi.VnpuRequest), blank(abi.VnpuCreated)
        request.id = request.group = created.id = abi.INVALID  # the driver chooses
        request.template = template.encode()
        self._change(device, "create_vdevice", byref(request), byref(created))
        try:
            chips.check_vnpu_id(created.id)
        except HardwareError as error:
            raise NoAnswerError(f"dcmi_create_vdevice succeeded, but {error}") from error
        return int(created.id)

    def destroy_vnpu(self, device: Device, vnpu_id: int) -> None:
        chips.check_vnpu_id(vnpu_id)
        self._change(device, "set_destroy_vdevice", vnpu_id)

    def is_shared(self, device: Device) -> bool:
        return _share_flag(self._cards.chip(device))

    def set_shared(self, device: Device, shared: bool) -> None:
        def write(value: bool) -> None:
            self._change(device, "set_device_share_enable", int(value))

        read_first_die = None
        if device.series == "910C":
            dies.check_whole_card(self._cards.dead_die(device.card_id), "set the share flag of")
            read_first_die = partial(_share_flag, Chip(self._library, device.card_id, 0))
        flag_change.change(write, shared, self._options.host_root, read_first_die)

    def _change(self, device: Device, function: str, *arguments: object) -> None:
        self._library.call(function, *self._cards.chip(device).ids, *arguments, changes=True)

    def reset(self, device: Device) -> None:
        with before_the_chip():
            chips.check_reset_group(device)
            everyone = self.addresses()
            waiting = [place for place in everyone if place.name in device.reset_group]
            if device.series == "910C":
                for card in {place.card_id for place in waiting}:
                    dies.check_whole_card(self._cards.dead_die(card), "reset")
            chip_id = 0 if device.series == "310P" else device.chip_id  # a 300I Duo accepts only its first
            checks_first = resets.checks_the_node_first(device, self._options.host_root)
            obstacles = self._reset_obstacles(device, everyone) if checks_first else {}
        try:
            self._library.call("set_device_reset", device.card_id, chip_id, _IN_BAND, changes=True)
        except DcmiError as error:
            if error.code in obstacles:
                raise NotAttemptedError(f"{error}, because {obstacles[error.code]}") from error
            if checks_first and error.code > 0:  # only that step passes on the kernel layer's own code
                raise NotAttemptedError(f"{error}, because the HCCS state cannot be read") from error
            if error.code in _RESET_REFUSALS:
                raise NotAttemptedError(str(error)) from error
            raise
        deadline = time.monotonic() + self.boot_seconds
        while waiting:
            if time.monotonic() > deadline:
                names = ", ".join(place.name for place in waiting)
                raise HardwareError(f"{names} did not boot within {self.boot_seconds:g} s of the reset")
            time.sleep(self.boot_poll_seconds)
            waiting = [place for place in waiting if not self._has_booted(place)]

    def _reset_obstacles(self, device: Device, everyone: Sequence[Address]) -> dict[int, str]:
        """Find what will stop libdcmi before it resets anything, by the error code that it will then give."""
        found: dict[int, str] = {}
        for place in filter(chips.has_physical_id, everyone):
            chip = Chip(self._library, place.card_id, place.chip_id)
            try:
                dcmi_readings.processes(chip)
            except HardwareError as error:
                if isinstance(error, DcmiError):
                    found.setdefault(error.code, f"the processes of {place.name} cannot be listed")
        if device.series == "910C":
            try:
                partner = self._living_chip(device).number("get_netdev_brother_device")
            except HardwareError as error:
                if isinstance(error, DcmiError):
                    found.setdefault(error.code, "the partner card cannot be found")
            else:
                if partner not in (-1, *self._cards.ids()):
                    found.setdefault(
                        _INTERNAL_ERROR, f"the driver could not set up the partner card {partner}"
                    )
        return found

    def _has_booted(self, place: Address) -> bool:
        chip = Chip(self._library, place.card_id, place.chip_id)
        return optional(chip.number, "get_device_boot_status") == _FULLY_BOOTED


def _unless_busy(call: Callable[..., _T], *arguments: Any) -> _T | None:
    """A busy driver fails the description, which is then repeated, rather than ruling a mode out."""
    try:
        return call(*arguments)
    except BusyError:
        raise
    except HardwareError:
        return None


def _share_flag(chip: Chip) -> bool:
    flag = chip.number("get_device_share_enable")
    if flag not in (0, 1):
        raise HardwareError(f"dcmi_get_device_share_enable gave {flag}, not 0 or 1")
    return flag == 1


def _bus_id(pcie: abi.PcieInfo) -> str | None:
    parts = (pcie.domain, pcie.bus, pcie.slot, pcie.function)
    return sysfs.bus_id("{:04x}:{:02x}:{:02x}.{:x}".format(*parts)) if any(parts) else None
