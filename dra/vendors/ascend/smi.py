"""Uses Ascend chips through npu-smi, for nodes where libdcmi cannot be loaded."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from time import monotonic

from dra.hardware.backend import Backend, HardwareOptions
from dra.hardware.host import sysfs
from dra.hardware.host.commands import ToolError
from dra.hardware.partial_reads import PartialRead, before_the_chip, optional
from dra.model.devices import Address, Device, Partitioning, Template
from dra.model.readings import Health, Links, Partitions, Reading, Vnpu
from dra.util.errors import HardwareError, NoAnswerError, UnsupportedError
from dra.vendors.ascend import (
    chips,
    dies,
    flag_change,
    hccn,
    limits,
    network,
    smi_ids,
    smi_info,
    smi_reset,
    smi_text,
    templates,
    topology,
)
from dra.vendors.ascend.smi_tool import NpuSmi

_CHANGE_SECONDS = 9.0


class SmiBackend(Backend):
    """This backend reads and changes Ascend chips by running npu-smi."""

    name = "npu-smi"
    table_seconds = 9.0  # to wait for the whole node's table
    table_lifetime = 2.0
    table_pause = 30.0  # after it hung
    unsliced_lifetime = 30.0

    def __init__(self, options: HardwareOptions) -> None:
        self._options = options
        self._tool = NpuSmi(options)
        self._unread: dict[tuple[int, int], smi_info.InfoRow] = {}
        self._unsliced: dict[str, tuple[float, Partitions | None]] = {}
        self._table_at = self._hung_at = -math.inf

    def addresses(self) -> tuple[Address, ...]:
        return self._addresses

    @cached_property
    def _addresses(self) -> tuple[Address, ...]:
        return smi_ids.addresses(self._tool, self._first_listing, self._options.host_root)

    @cached_property
    def _first_listing(self) -> tuple[smi_text.Mapped, ...]:
        return smi_ids.listing(self._tool)

    def _dead_dies(self, listed: Sequence[smi_text.Mapped], *places: Address | Device) -> set[int]:
        """Of all the chips, only these are asked, so that another that hangs does not matter."""
        cards = {each.card_id for each in places if each.chip_id == 0}
        return set(smi_ids.dead_dies(self._tool, listed, cards).values())

    def _die_slots(self) -> dict[int, list[int | None]]:
        """Every run of the tool numbers a card's dies anew, so they are listed before each command."""
        return smi_ids.die_slots(smi_ids.listing(self._tool))

    def _ids(self, chip: Address | Device) -> tuple[int, int]:
        if isinstance(chip, Device):
            slots = self._die_slots().get(chip.card_id, []) if chip.series == "910C" else None
        else:  # discovery has only just listed it
            slots = smi_ids.die_slots(self._first_listing).get(chip.card_id)
        return chip.card_id, chip.chip_id if slots is None else dies.slot(chip, slots)

    def _query(self, subject: str, chip: Address | Device) -> str:
        return self._tool.query(subject, *self._ids(chip))

    def _table(self) -> smi_info.Info:
        """One stuck chip hangs the whole table; for a while after that, chips are asked one by one."""
        if monotonic() - self._hung_at < self.table_pause:
            raise HardwareError("`npu-smi info` hung a moment ago")
        try:
            return smi_info.parse(self._tool.run("info", seconds=self.table_seconds))
        except NoAnswerError:
            self._hung_at = monotonic()
            raise

    @cached_property
    def _first_table(self) -> smi_info.Info | None:
        return optional(self._table)

    def _fields(self, subject: str, chip: Address | Device) -> dict[str, str]:
        """Empty if the tool refuses. A chip that hangs it is not asked further."""
        try:
            return smi_text.fields(self._query(subject, chip))
        except NoAnswerError:
            raise
        except HardwareError:
            return {}

    def describe(self, address: Address) -> Device:
        if not chips.has_physical_id(address):
            raise HardwareError("neither `npu-smi info -t phyid-remap` nor /dev tells the chip's physical id")
        if address.physical_id in self._dead_dies(self._first_listing, address):
            return dies.describe_dead(address, self.describe(dies.sibling_address(address)))
        table = self._first_table
        rows = {(row.card_id, row.chip_id): row for row in (table.rows if table else ())}
        row = rows.get((address.card_id, address.chip_id))
        board = self._fields("board", address)
        chip_name = row.chip_name if row else board.get("Chip Name")
        if not chip_name:
            raise HardwareError("neither `npu-smi info` nor `npu-smi info -t board` shows the chip")
        bus_id = row.pci_bus_id if row else sysfs.bus_id(board.get("PCIe Bus Info", ""))
        pci = sysfs.pci_device(self._options.host_root, bus_id)
        series = chips.supported_series(chip_name, pci.device_id)
        memory_bytes = row.memory_total_bytes if row else _capacity(self._fields("usages", address), series)
        card = smi_text.fields(optional(self._tool.run, "info", "-t", "board", "-i", address.card_id) or "")
        listing = self._tool.templates(address.card_id, (chip_name, memory_bytes))
        die = "-".join(board.get("VDie ID", "").upper().split())
        device = Device(
            name=address.name,
            physical_id=address.physical_id,
            card_id=address.card_id,
            chip_id=address.chip_id,
            vendor="huawei",
            model=chips.model(chip_name, series),
            series=series,
            memory_kind=chips.memory_kind(series),
            memory_total_bytes=memory_bytes,
            pci_bus_id=bus_id,
            uuid=die if re.fullmatch("[0-9A-F]{8}(-[0-9A-F]{8}){4}", die) and die.strip("0-") else None,
            driver_version=(table.driver_version if table else None) or card.get("Software Version"),
            numa_node=pci.numa_node,
            pcie_root=pci.pcie_root,
            partitioning=self._partitioning(address, series, listing.templates, memory_bytes),
            details=chips.details(
                chip_name=chip_name,
                chip_type=board.get("Chip Type"),
                chip_version=board.get("Chip Version"),
                board_id=board.get("Board ID"),
                serial_number=card.get("Serial Number"),
            ),
        )
        setup = limits.Setup(
            in_vm=pci.in_virtual_machine,
            single_dies=self._allows_single_dies if series == "910C" else None,
            chips_on_card=sum(place.card_id == address.card_id for place in self._addresses),
            has_dead_sibling=dies.sibling(address.physical_id) in self._dead_dies(self._first_listing),
            shows_vnpu_support=bool(listing.templates),
            tool_refuses_vnpus=listing.refused_here,
        )
        super_pod = self._fields("spod-info", address) if series == "910C" else {}
        return limits.with_limits(network.from_tools(device, super_pod, self._options), setup)

    @cached_property
    def _allows_single_dies(self) -> bool | None:
        output = optional(self._tool.run, "info", "-t", "multi-die-policy") or ""
        return {"INDEP_POLICY": True, "UNION_POLICY": False}.get(
            smi_text.fields(output).get("Multi_die policy", "")
        )

    def _partitioning(
        self, chip: Address, series: str, listed: tuple[Template, ...], memory: int | None
    ) -> Partitioning | None:
        table = optional(self._vnpu_table, chip)
        cores = (table.ai_cores if table else None) or optional(self._core_count, chip.card_id)
        if not cores:
            return None
        known = templates.built_in(series, cores, memory)
        return templates.from_chip(listed, cores, table.ai_cpus if table else None, known)

    def _core_count(self, card: int) -> int | None:
        count = smi_text.field(self._tool.run("info", "-t", "common", "-i", card), "Aicore Count")
        return int(count) if count.isdecimal() else None

    def connect(self, devices: Sequence[Device]) -> tuple[Device, ...]:
        matrix = smi_text.Topology(False, (), {})
        if sum(device.series != "310P" for device in devices) > 1:
            with suppress(UnsupportedError):
                output = self._tool.run("info", "-t", "topo", seconds=self.table_seconds)
                matrix = smi_text.topology_matrix(output)

        def link(one: Device, other: Device) -> str | None:
            if matrix.by_physical_id:
                return matrix.links.get((one.physical_id, other.physical_id))
            return matrix.links.get((one.card_id, other.card_id))

        dead = self._dead_dies(self._first_listing, *devices)
        # Unlike the library, the tool resets every 910C of the node.
        return topology.connect(devices, self._addresses, link, lambda _: None, dead)

    def read(self, device: Device) -> Reading:
        attempt = PartialRead()
        row = attempt("info", self._fresh_row, device)
        if row is None:
            return self._read_alone(device, attempt)
        if row.health is Health.UNKNOWN and self._is_dead_die(device):
            return Reading(health=Health.CRITICAL)
        return Reading(
            health=row.health,
            fault_codes=None
            if row.health is Health.OK
            else attempt("fault_codes", self._fault_codes, device),
            utilization_ratio=row.utilization_ratio,
            temperature_celsius=row.temperature_celsius,
            card_power_watts=row.power_watts if device.chip_id == 0 else None,
            memory_used_bytes=row.memory_used_bytes,
            memory_total_bytes=row.memory_total_bytes,
            processes=row.processes,
            partitions=attempt("vnpus", self._sampled_partitions, device),
            failed_calls=tuple(attempt.failures),
        )

    def _is_dead_die(self, chip: Device) -> bool:
        return chip.series == "910C" and chip.physical_id in self._dead_dies(
            smi_ids.listing(self._tool), chip
        )

    def _fresh_row(self, device: Device) -> smi_info.InfoRow:
        """One run serves a round of readings: each chip gets its row once, and only while it is new."""
        ids = (device.card_id, device.chip_id)
        if ids not in self._unread or monotonic() - self._table_at > self.table_lifetime:
            self._unread = {}
            self._unread = {(row.card_id, row.chip_id): row for row in self._table().rows}
            self._table_at = monotonic()
        if ids not in self._unread:
            raise HardwareError("`npu-smi info` no longer shows the chip")
        return self._unread.pop(ids)

    def _fault_codes(self, device: Device) -> tuple[int, ...]:
        return smi_text.fault_codes(self._query("health", device))

    def _read_alone(self, device: Device, attempt: PartialRead) -> Reading:
        try:
            output = self._query("health", device)
        except dies.DeadDieError:
            return Reading(health=Health.CRITICAL)
        except ToolError:
            if self._is_dead_die(device):
                return Reading(health=Health.CRITICAL)
            raise
        health = smi_info.health(smi_text.field(output, "Health Status"))
        percent = self._fields("usages", device).get("Aicore Usage Rate(%)", "")
        return Reading(
            health=health,
            fault_codes=optional(smi_text.fault_codes, output),
            utilization_ratio=chips.ratio(int(percent)) if percent.isdecimal() else None,
            partitions=attempt("vnpus", self._sampled_partitions, device),
            failed_calls=tuple(attempt.failures),
        )

    def _sampled_partitions(self, device: Device) -> Partitions | None:
        """Each answer costs a run of the tool, so a chip that has no vNPU is asked less often."""
        asked_at, found = self._unsliced.get(device.name, (-math.inf, None))
        if monotonic() - asked_at > self.unsliced_lifetime:
            self._unsliced.pop(device.name, None)
            found = None
            with suppress(UnsupportedError):
                found = self.partitions(device)
            if found is None or not found.vnpus:
                self._unsliced[device.name] = (monotonic(), found)
        return found

    def read_links(self, device: Device) -> Links:
        return hccn.add_readings(Links(), device, self._options)

    def _vnpu_table(self, chip: Address | Device) -> smi_text.VnpuTable:
        return smi_text.vnpu_table(self._query("info-vnpu", chip))

    def partitions(self, device: Device) -> Partitions:
        table = self._vnpu_table(device)
        sizes = {each.name: each for each in (device.partitioning.templates if device.partitioning else ())}
        vnpus = tuple(
            Vnpu(
                id=vnpu_id,
                template=name,
                in_use=in_use,
                ai_cores=sizes[name].ai_cores if name in sizes else None,
                ai_cpus=sizes[name].ai_cpus if name in sizes else None,
            )
            for vnpu_id, name, in_use in table.vnpus
        )
        return Partitions(vnpus, table.free_ai_cores, table.free_ai_cpus)

    def create_vnpu(self, device: Device, template: str) -> int:
        """The tool does not print the new id, so it is the one that was not there before."""
        chips.check_template(template)
        self._unsliced.pop(device.name, None)
        try:
            before = {vnpu.id for vnpu in self.partitions(device).vnpus}
        except NoAnswerError as error:
            raise HardwareError(f"no vNPU was created: {error}") from error
        self._change("create-vnpu", device, "-f", template)
        try:
            after = self.partitions(device).vnpus
        except HardwareError as error:
            raise NoAnswerError(f"a vNPU was created, but its id is unknown: {error}") from error
        new = [vnpu.id for vnpu in after if vnpu.id not in before and vnpu.template == template]
        if len(new) != 1:
            raise NoAnswerError(
                f"a vNPU was created, but its id is unknown: {len(new)} new ones are {template}"
            )
        return new[0]

    def destroy_vnpu(self, device: Device, vnpu_id: int) -> None:
        chips.check_vnpu_id(vnpu_id)
        self._change("destroy-vnpu", device, "-v", vnpu_id)

    def is_shared(self, device: Device) -> bool:
        return self._share_flag(*self._ids(device))

    def _share_flag(self, card: int, chip: int) -> bool:
        flag = smi_text.field(self._tool.query("device-share", card, chip), "Device-share Status")
        if flag not in ("True", "False"):
            raise HardwareError(f"npu-smi gives the share flag as {flag[:40]!r}")
        return flag == "True"

    def set_shared(self, device: Device, shared: bool) -> None:
        def write(value: bool) -> None:
            self._change("device-share", device, "-d", int(value), confirmations=1)

        read_first_die = None
        if device.series == "910C":
            dead = smi_ids.dead_dies(self._tool, smi_ids.listing(self._tool), [device.card_id])
            dies.check_whole_card(dead.get(device.card_id), "set the share flag of")
            read_first_die = partial(self._share_flag, device.card_id, 0)
        flag_change.change(write, shared, self._options.host_root, read_first_die)

    def _change(self, subject: str, device: Device, *more: object, confirmations: int = 0) -> None:
        self._tool.change(
            subject, *self._ids(device), *more, seconds=_CHANGE_SECONDS, confirmations=confirmations
        )

    def reset(self, device: Device) -> None:
        with before_the_chip():
            chips.check_reset_group(device)
            if device.series == "910C":
                dead = self._dead_dies(smi_ids.listing(self._tool), *self._addresses)
                dies.check_whole_card(min(dead, default=None), "reset")
        self._unread = {}
        smi_reset.reset(self._tool, device, self._addresses, self._options.host_root)
        self._hung_at = -math.inf


def _capacity(usages: dict[str, str], series: str) -> int | None:
    mib = usages.get(f"{chips.memory_kind(series).upper()} Capacity(MB)", "")
    return chips.memory(None, int(mib))[1] if mib.isdecimal() else None
