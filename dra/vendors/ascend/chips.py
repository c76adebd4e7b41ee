"""Names Ascend chips, tells their series, and filters out the values of failed sensors."""

import re

from dra.model.devices import MIB, Address, Device
from dra.util.errors import HardwareError, UnsupportedError

SUPPORTED = ("910B", "910C", "310P")
SERIES_BY_PCI_ID = {
    0xD802: "910B",
    0xD803: "910C",
    0xD500: "310P",
    0xD801: "910A",
    0xD100: "310",
    0xD806: "950",
}
_SERIES_BY_NAME = (
    ("Ascend910(C|_93|vir|$)", "910C"),
    (r"(910B|A2G)\d", "910B"),  # a bare 910B belongs to the generation before
    ("310P|I2", "310P"),
    ("310B", "310B"),
    ("310$", "310"),
    ("910", "910A"),
    ("(Ascend)?950", "950"),
)
_NO_PHYSICAL_ID = -1
_ALL_VNPUS = 65535


def name(physical_id: int) -> str:
    return f"npu-{physical_id}"


def address(physical_id: int | None, card_id: int, chip_id: int) -> Address:
    """A chip whose physical id is unknown is still listed, so that describing it reports the problem."""
    if physical_id is None:
        return Address(f"card {card_id} chip {chip_id}", _NO_PHYSICAL_ID, card_id, chip_id)
    return Address(name(physical_id), physical_id, card_id, chip_id)


def has_physical_id(place: Address) -> bool:
    return place.physical_id != _NO_PHYSICAL_ID


def series(chip_name: str, pci_device_id: int | None = None) -> str | None:
    by_name = (found for pattern, found in _SERIES_BY_NAME if re.match(pattern, chip_name))
    return SERIES_BY_PCI_ID.get(pci_device_id or 0) or next(by_name, None)


def model(chip_name: str, chip_series: str | None) -> str:
    """A 910C calls itself `Ascend910`; claims select it by openFuyao's name."""
    return "Ascend910C" if chip_series == "910C" else chip_name


def unsupported(chip_name: str, chip_series: str | None) -> str:
    kind = f"of the {chip_series} generation" if chip_series else "of an unknown generation"
    return f"{chip_name!r} is a chip {kind}; only 910B (Atlas A2), 910C (Atlas A3) and 310P are supported"


def supported_series(chip_name: str, pci_device_id: int | None) -> str:
    found = series(chip_name, pci_device_id)
    if found is None or found not in SUPPORTED:
        raise UnsupportedError(unsupported(chip_name, found))
    return found


def memory_kind(chip_series: str) -> str:
    return "ddr" if chip_series == "310P" else "hbm"


def details(**values: str | None) -> tuple[tuple[str, str], ...]:
    return tuple((key, value) for key, value in values.items() if value and value != "NA")


def board_id(device: Device) -> int | None:
    text = dict(device.details).get("board_id", "")
    return int(text, 16) if re.fullmatch("0x[0-9a-fA-F]+", text) else None


def driver_is_older(device: Device, least: tuple[int, int]) -> bool:
    match = re.match(r"(\d+)\.(\d+)", device.driver_version or "")
    return match is not None and (int(match[1]), int(match[2])) < least


def check_template(template: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9]\w{0,30}", template, re.ASCII):
        raise HardwareError(f"{template[:40]!r} is not the name of a vNPU template")


def check_vnpu_id(vnpu_id: int) -> None:
    """Also refuses what would become 65535 in C, which destroys every vNPU of a chip."""
    if not 0 <= vnpu_id < _ALL_VNPUS:
        raise HardwareError(f"{vnpu_id} is not the id of one vNPU")


def check_reset_group(device: Device) -> None:
    if not device.reset_group:
        raise UnsupportedError(f"{device.name} is not reset, as it is unknown which chips that would hit")


# A sensor that fails gives 0x7FFD, 0x7FFF, -1 or a 0 that was never filled in.


def celsius(value: float | None) -> float | None:
    return float(value) if value is not None and -60 <= value <= 200 and value != -1 else None


def watts(value: float | None) -> float | None:
    return value if value is not None and 0 < value < 3000 else None


def ratio(percent: float | None) -> float | None:
    return percent / 100 if percent is not None and 0 <= percent <= 100 else None


def memory(used_mib: int | None, total_mib: int | None) -> tuple[int | None, int | None]:
    """Used and total bytes."""
    if total_mib is None or not 0 < total_mib < 1024 * 1024:
        return None, None
    return used_mib * MIB if used_mib is not None and 0 <= used_mib <= total_mib else None, total_mib * MIB
