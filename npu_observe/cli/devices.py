"""List this node's chips, or those in saved `npu-smi info` output."""

import argparse
import asyncio
import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from dra.hardware.backend import HardwareOptions
from dra.model.devices import MIB, Device
from dra.model.readings import Health, Reading
from dra.util import text
from dra.util.errors import HardwareError, InputError
from dra.vendors import registry
from dra.vendors.ascend import chips, smi_info
from dra.vendors.ascend.smi_text import ParseError
from npu_observe.cli.options import add_hardware_options, hardware_options
from npu_observe.terminal import UNKNOWN, printable, table

_MODULES_IN_A_SERVER = (8, 16)


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Listed:
    """One object of `--json`. Unknown is None."""

    name: str | None
    physical_id: int | None
    card_id: int
    chip_id: int
    model: str
    series: str | None
    pci_bus_id: str | None
    health: Health
    utilization_ratio: float | None
    temperature_celsius: float | None
    power_watts: float | None
    memory_used_bytes: int | None
    memory_total_bytes: int | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON list; null is unknown")
    parser.add_argument("--from-text", metavar="FILE", help="read saved `npu-smi info` output; - is stdin")
    add_hardware_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.from_text is not None:
        listed, notes = _from_text(args.from_text)
    else:
        listed, notes = asyncio.run(_from_hardware(hardware_options(args)))
    if not args.json and any(chip.name is None for chip in listed):
        notes.append(
            "names come from physical ids, which this table does not tell; run `devices` on the node"
        )
    print(
        json.dumps([dataclasses.asdict(chip) for chip in listed], indent=2) if args.json else _table(listed)
    )
    for note in dict.fromkeys(notes):
        print(f"npu-observe: {printable(note)}", file=sys.stderr)
    return 0


def _from_text(name: str) -> tuple[list[Listed], list[str]]:
    source = "standard input" if name == "-" else name
    if name != "-":
        content = text.read_text(Path(name))
    elif sys.stdin is None:
        raise InputError("standard input is closed; give --from-text a file")
    else:
        content = text.decode(sys.stdin.buffer.read(text.MAX_BYTES + 1), source)
    try:
        info = smi_info.parse(content)
    except ParseError as error:
        raise InputError(f"{source}: {error}") from error
    listed = [
        Listed(
            name=None if physical_id is None else chips.name(physical_id),
            physical_id=physical_id,
            card_id=row.card_id,
            chip_id=row.chip_id,
            model=chips.model(row.chip_name, row.series),
            series=row.series,
            pci_bus_id=row.pci_bus_id,
            health=row.health,
            utilization_ratio=row.utilization_ratio,
            temperature_celsius=row.temperature_celsius,
            power_watts=row.power_watts,
            memory_used_bytes=row.memory_used_bytes,
            memory_total_bytes=row.memory_total_bytes,
        )
        for row, physical_id in zip(info.rows, _physical_ids(info.rows), strict=True)
    ]
    foreign = (row for row in info.rows if row.series not in chips.SUPPORTED)
    notes = (*info.notes, *(chips.unsupported(row.chip_name, row.series) for row in foreign))
    return listed, [f"{source}: {note}" for note in notes]


def _physical_ids(rows: Sequence[smi_info.InfoRow]) -> list[int | None]:
    """A whole server of 910B modules numbers cards and chips alike. Fewer cards may sit in any slots."""
    places = [(row.series, row.card_id, row.chip_id) for row in rows]
    if len(rows) in _MODULES_IN_A_SERVER and places == [("910B", card, 0) for card in range(len(rows))]:
        return [row.card_id for row in rows]
    return [row.physical_id for row in rows]


async def _from_hardware(options: HardwareOptions) -> tuple[list[Listed], list[str]]:
    hardware = registry.hardware_client(options)
    try:
        inventory = await hardware.discover()
        if not inventory.devices:
            raise HardwareError(f"found no chips: {'; '.join(inventory.problems)}")
        notes = [
            *inventory.problems,
            *(["these chips are simulated"] if registry.host(options).simulated else []),
        ]

        async def read(device: Device) -> Listed:
            try:
                return _listed(device, await hardware.read(device))
            except HardwareError as error:
                notes.append(str(error) if device.name in str(error) else f"{device.name}: {error}")
                return _listed(device, Reading())

        return await asyncio.gather(*map(read, inventory.devices)), notes
    finally:
        await hardware.close()


def _listed(device: Device, reading: Reading) -> Listed:
    return Listed(
        name=device.name,
        physical_id=device.physical_id,
        card_id=device.card_id,
        chip_id=device.chip_id,
        model=device.model,
        series=device.series,
        pci_bus_id=device.pci_bus_id,
        health=reading.health,
        utilization_ratio=reading.utilization_ratio,
        temperature_celsius=reading.temperature_celsius,
        power_watts=reading.card_power_watts,
        memory_used_bytes=reading.memory_used_bytes,
        memory_total_bytes=reading.memory_total_bytes or device.memory_total_bytes,
    )


def _table(listed: Sequence[Listed]) -> str:
    def shown(value: float | None, form: str, unit: float = 1) -> str:
        return UNKNOWN if value is None else form.format(value / unit)

    return table(
        ("NAME", "CARD", "CHIP", "MODEL", "BUS", "HEALTH", "AI CORE", "TEMP", "POWER", "MEMORY (MiB)"),
        (
            (
                *(chip.name, chip.card_id, chip.chip_id, chip.model, chip.pci_bus_id, chip.health),
                shown(chip.utilization_ratio, "{:.0%}"),
                shown(chip.temperature_celsius, "{:.0f} C"),
                shown(chip.power_watts, "{:.1f} W"),
                " / ".join(
                    shown(size, "{:.0f}", MIB) for size in (chip.memory_used_bytes, chip.memory_total_bytes)
                ),
            )
            for chip in listed
        ),
    )
