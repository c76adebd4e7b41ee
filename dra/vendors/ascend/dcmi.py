"""Ascend chips through Huawei's management library."""

import time
from collections.abc import Sequence
from ctypes import byref, c_int32

from dra.hardware.backend import Backend, HardwareOptions
from dra.hardware.host import sysfs
from dra.hardware.partial_reads import optional
from dra.model.devices import Address, Device, Partitioning
from dra.model.readings import Links, Partitions, Reading
from dra.util.errors import HardwareError, NoAnswerError, UnsupportedError
from dra.vendors.ascend import abi, chips, dcmi_links, dcmi_readings, hccn, templates, topology
from dra.vendors.ascend.libdcmi import Chip, Library, blank, text
from dra.vendors.ascend.smi_tool import NpuSmi

_MAX_CARDS = 64
_VDIE = 1
_IN_BAND = 1
_FULLY_BOOTED = 16
_TOPOLOGY = {3: topology.HCCS, 7: topology.HCCS, 6: topology.SIO}


class DcmiBackend(Backend):
    name = "dcmi"
    boot_seconds = 90.0
    boot_poll_seconds = 1.0

    def __init__(self, options: HardwareOptions) -> None:
        self._options = options
        self._library = Library(options)
        self._npu_smi = optional(NpuSmi, options)  # only it can list a chip's templates

    def addresses(self) -> tuple[Address, ...]:
        count, cards = c_int32(), (c_int32 * _MAX_CARDS)()
        self._library.call("get_card_list", byref(count), cards, len(cards))
        found = [
            chips.address(optional(self._physical_id, card, chip), card, chip)
            for card in cards[: max(count.value, 0)]
            for chip in range(optional(self._chip_count, card) or 1)
        ]
        return tuple(sorted(found, key=lambda place: place.physical_id))

    def _chip_count(self, card: int) -> int:
        try:
            count = c_int32()
            self._library.call(
                "get_device_id_in_card", card, byref(count), byref(c_int32()), byref(c_int32())
            )
            return max(0, min(count.value, 16))
        except UnsupportedError:
            return max(0, min(self._library.number("get_device_num_in_card", card), 16))

    def _physical_id(self, card: int, chip: int) -> int:
        if card < 0:
            raise HardwareError("the driver could not set this card up")
        logic = c_int32(-1)
        self._library.call("get_device_logic_id", byref(logic), card, chip)
        physical = self._library.number("get_device_phyid_from_logicid", logic.value)
        if physical < 0:
            raise HardwareError("the driver gives the chip no physical id")
        return physical

    def describe(self, address: Address) -> Device:
        if self._physical_id(address.card_id, address.chip_id) != address.physical_id:
            raise HardwareError("the chip's physical id has changed since it was listed")
        library, chip = self._library, Chip(self._library, address)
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
                product_type=optional(library.string, "get_product_type", *chip.ids),
                serial_number=optional(self._serial_number, address.card_id),
                dcmi_version=optional(library.string, "get_dcmi_version"),
                virtual_machine="true" if pci.in_virtual_machine else None,
            ),
        )
        return chips.with_limits(
            device,
            in_vm=pci.in_virtual_machine,
            single_dies=optional(self._allows_single_dies) if series == "910C" else None,
            vnpus_for_vms=optional(library.number, "get_vdevice_mode") == 1,
        )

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
        listed = self._npu_smi.templates(chip.ids[0], (series, cores, memory)) if self._npu_smi else ()
        return templates.from_chip(listed, cores, cpus, templates.built_in(series, cores, memory))

    def connect(self, devices: Sequence[Device]) -> tuple[Device, ...]:
        return topology.connect(devices, self.addresses(), self._link, self._partner_cards)

    def _link(self, one: Device, other: Device) -> str | None:
        try:
            code = Chip(self._library, one).number("get_topo_info_by_device_id", other.card_id, other.chip_id)
        except UnsupportedError:
            return None
        kind = _TOPOLOGY.get(code)
        return None if kind == topology.SIO and one.series != "910C" else kind  # 6 is "unknown" on a 910B

    def _partner_cards(self, device: Device) -> set[int] | None:
        partner = optional(Chip(self._library, device).number, "get_netdev_brother_device")
        return None if partner is None else {partner} - {-1}

    def read(self, device: Device) -> Reading:
        in_vm = ("virtual_machine", "true") in device.details
        return dcmi_readings.read(Chip(self._library, device), device, in_vm=in_vm)

    def read_links(self, device: Device) -> Links:
        return hccn.add_readings(dcmi_links.read(Chip(self._library, device), device), device, self._options)

    def partitions(self, device: Device) -> Partitions:
        return dcmi_readings.partitions(Chip(self._library, device))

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
        flag = Chip(self._library, device).number("get_device_share_enable")
        if flag not in (0, 1):
            raise HardwareError(f"dcmi_get_device_share_enable gave {flag}, not 0 or 1")
        return flag == 1

    def set_shared(self, device: Device, shared: bool) -> None:
        self._change(device, "set_device_share_enable", int(shared))

    def _change(self, device: Device, function: str, *arguments: object) -> None:
        self._library.call(function, device.card_id, device.chip_id, *arguments, changes=True)

    def reset(self, device: Device) -> None:
        chips.check_reset_group(device)
        waiting = [place for place in self.addresses() if place.name in device.reset_group]
        chip_id = 0 if device.series == "310P" else device.chip_id  # a 300I Duo accepts only its first
        self._library.call("set_device_reset", device.card_id, chip_id, _IN_BAND, changes=True)
        deadline = time.monotonic() + self.boot_seconds
        while waiting:
            if time.monotonic() > deadline:
                names = ", ".join(place.name for place in waiting)
                raise HardwareError(f"{names} did not boot within {self.boot_seconds:g} s of the reset")
            time.sleep(self.boot_poll_seconds)
            waiting = [place for place in waiting if not self._has_booted(place)]

    def _has_booted(self, place: Address) -> bool:
        return optional(Chip(self._library, place).number, "get_device_boot_status") == _FULLY_BOOTED


def _bus_id(pcie: abi.PcieInfo) -> str | None:
    parts = (pcie.domain, pcie.bus, pcie.slot, pcie.function)
    return sysfs.bus_id("{:04x}:{:02x}:{:02x}.{:x}".format(*parts)) if any(parts) else None
