"""What both Ascend backends know: which chip is which, what it can do, and which values are real."""

import re
from collections.abc import Iterator
from dataclasses import replace

from dra.model.devices import MIB, Address, Device, LimitCause, Mode, ModeLimit
from dra.util.errors import HardwareError, UnsupportedError

SUPPORTED = ("910B", "910C", "310P")
_SERIES_BY_PCI_ID = {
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
_SOFT_SLICES_SINCE = {"910B": (25, 5), "310P": (25, 5), "910C": (26, 0)}
_SINGLE_DIES_SINCE = (26, 0)
_SINGLE_DIE_FIX = (
    "run `npu-smi set -t multi-die-policy-cfg-recover -d 1`, so that the setting survives a reboot, "
    "and then `npu-smi set -t multi-die-policy -d 1` on the host"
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
    return _SERIES_BY_PCI_ID.get(pci_device_id or 0) or next(by_name, None)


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


def with_limits(device: Device, *, in_vm: bool, single_dies: bool | None, vnpus_for_vms: bool) -> Device:
    """Fill in `unusable`, with the first reason that applies to each mode."""
    limits: dict[Mode, ModeLimit] = {}
    for modes, cause, message, fix in _limits(device, in_vm, single_dies, vnpus_for_vms):
        for mode in modes:
            limits.setdefault(mode, ModeLimit(mode, cause, message, fix))
    return replace(device, unusable=tuple(limits[mode] for mode in Mode if mode in limits))


def _limits(
    device: Device, in_vm: bool, single_dies: bool | None, vnpus_for_vms: bool
) -> Iterator[tuple[list[Mode], LimitCause, str, str]]:
    driver = device.driver_version
    if device.series == "910C":
        if _is_older(driver, _SINGLE_DIES_SINCE):
            message = f"driver {driver} cannot give a container one die of a 910C"
            yield [*Mode], LimitCause.DRIVER_VERSION, message, "install 26.0.RC1+"
        elif not single_dies:
            state = "dual-die mode is on" if single_dies is False else "the multi-die policy cannot be read"
            message = f"{state}, so a container may be unable to use one die alone"
            yield [*Mode], LimitCause.DIE_MODE, message, _SINGLE_DIE_FIX
    if in_vm:
        message = "the driver does not share chips in a virtual machine"
        yield [Mode.SOFT], LimitCause.VIRTUAL_MACHINE, message, "use a physical node"
        if device.series != "310P":
            message = "the driver makes no vNPUs of this chip in a virtual machine"
            yield [Mode.HARD], LimitCause.VIRTUAL_MACHINE, message, "use mode full"
    major, minor = _SOFT_SLICES_SINCE[device.series]
    if _is_older(driver, (major, minor)):
        message = f"driver {driver} is too old for soft slices"
        yield [Mode.SOFT], LimitCause.DRIVER_VERSION, message, f"install {major}.{minor}.0 or later"
    if vnpus_for_vms:
        message = "vNPUs are set up for virtual machines"
        yield [Mode.HARD], LimitCause.VNPU_MODE, message, "run `npu-smi set -t vnpu-mode -d 0`"


def _is_older(version: str | None, least: tuple[int, int]) -> bool:
    match = re.match(r"(\d+)\.(\d+)", version or "")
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
