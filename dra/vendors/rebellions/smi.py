"""Runs rbln-smi and parses its JSON."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from dra.hardware.backend import HardwareOptions
from dra.hardware.host import commands, sysfs
from dra.model.readings import Process
from dra.util.errors import HardwareError

DEFAULT_GROUP = 0
_PLACES = ("/usr/bin/rbln-smi", "/run/rbln/driver/usr/bin/rbln-smi", "/usr/local/bin/rbln-smi")
_QUERY_SECONDS = 4.0
_CHANGE_SECONDS = 10.0
_BYTES = {"": 1, "B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


@dataclass(frozen=True, slots=True, kw_only=True)
class RblnChip:
    """One chip as rbln-smi lists it."""

    number: int  # what `group -a` takes
    name: str  # of its device node
    product: str
    card_serial: str
    uuid: str
    status: str
    group_id: int | None
    bus_id: str | None
    numa_node: int | None
    details: tuple[tuple[str, str], ...]
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    processes: tuple[Process, ...] | None


@dataclass(frozen=True, slots=True)
class Listing:
    """The result of one run of `rbln-smi -j`."""

    driver_version: str | None
    chips: tuple[RblnChip, ...]

    def find(self, name: str) -> RblnChip:
        for chip in self.chips:
            if chip.name == name:
                return chip
        raise HardwareError(f"rbln-smi no longer lists {name}")


class RblnSmi:
    """Finds and runs rbln-smi."""

    def __init__(self, options: HardwareOptions) -> None:
        self._path = commands.find_tool("rbln-smi", options.path("rbln-smi"), options.host_root, _PLACES)

    def listing(self, *, groups: bool = False) -> Listing:
        arguments = ("-g", "-j") if groups else ("-j",)
        return parse(commands.run(self._path, arguments, _QUERY_SECONDS, with_errors=False))

    def group(self, *arguments: object) -> None:
        commands.run(self._path, ("group", *arguments), _CHANGE_SECONDS)


def parse(output: str) -> Listing:
    try:
        document = json.loads(output)
        contexts = document.get("contexts")
        chips = tuple(_chip(entry, contexts) for entry in document["devices"] or ())
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise HardwareError(f"rbln-smi printed no list of devices: {commands.excerpt(output)}") from error
    if len({chip.name for chip in chips}) < len(chips):
        raise HardwareError("rbln-smi lists a device twice")
    return Listing(_text(document, "KMD_version") or None, chips)


def _text(entry: Any, key: str) -> str:
    value = entry.get(key) if isinstance(entry, dict) else None
    return str(value).strip() if isinstance(value, str | int) else ""


def _whole(entry: Any, key: str) -> int | None:
    """Versions differ in which numbers they quote."""
    text = _text(entry, key)
    return int(text) if text.isdecimal() else None


def _chip(entry: Any, contexts: Any) -> RblnChip:
    number, name = _whole(entry, "npu"), _text(entry, "device")
    if number is None or not re.fullmatch(r"rbln\d{1,4}", name, re.ASCII):  # the name becomes a path
        raise ValueError(name)
    pci, memory = entry.get("pci"), entry.get("memory")
    used, total = _whole(memory, "used"), _whole(memory, "total") or None
    details = {
        "serial_number": _text(entry, "sid"),
        "firmware_version": _text(entry, "fw_ver"),
        "pci_device_id": _text(pci, "dev"),
        "pci_link_speed": _text(pci, "link_speed"),
        "pci_link_width": _text(pci, "link_width"),
    }
    return RblnChip(
        number=number,
        name=name,
        product=_text(entry, "name"),
        card_serial=_text(entry, "sid"),
        uuid=_text(entry, "uuid"),
        status=_text(entry, "status"),
        group_id=_whole(entry, "group_id"),
        bus_id=sysfs.bus_id(_text(pci, "bus_id")),
        numa_node=_whole(pci, "numa_node"),
        details=tuple((key, value) for key, value in details.items() if value),
        memory_used_bytes=used if used is not None and total and used <= total else None,
        memory_total_bytes=total,
        processes=_processes(contexts, number),
    )


def _processes(contexts: Any, number: int) -> tuple[Process, ...] | None:
    """Rebellions does not document this list, so any entry of another shape makes it unknown."""
    if not isinstance(contexts, list):
        return None
    sizes: Counter[int] = Counter()
    for context in contexts:
        chip, pid = _whole(context, "npu"), _whole(context, "pid")
        if chip not in (number, None):
            continue
        size = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(|B|[KMG]iB)", _text(context, "memalloc"))
        if chip is None or pid is None or size is None:
            return None
        sizes[pid] += round(float(size[1]) * _BYTES[size[2]])
    return tuple(Process(pid, size) for pid, size in sizes.items())
