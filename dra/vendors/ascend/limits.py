"""Decides which modes an Ascend chip's driver and surroundings rule out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from dra.model.devices import Device, LimitCause, Mode, ModeLimit
from dra.vendors.ascend import chips

_SOFT_SLICES_SINCE = {"910B": (25, 5), "310P": (25, 5), "910C": (26, 0)}
_SOFT_SLICES_ON_A_DUO_SINCE = (26, 1)
_SINGLE_DIES_SINCE = (26, 0)
# The driver saves the policy only if recovery is already on.
_SINGLE_DIE_FIX = (
    "run `npu-smi set -t multi-die-policy-cfg-recover -d 1`, so that the setting survives a reboot, "
    "and then `npu-smi set -t multi-die-policy -d 1` on the host"
)
_TEMPLATES_FIX = (
    "use another mode or, if the host's `npu-smi info -t template-info` lists templates, "
    "put them in --templates"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """A backend reports here what it found out about a chip's driver and surroundings."""

    in_vm: bool = False
    single_dies: bool | None = None  # the multi-die policy of a 910C
    chips_on_card: int = 1
    has_dead_sibling: bool = False
    shows_vnpu_support: bool = True  # matters on a 910C, where some drivers have none
    vnpus_for_vms: bool = False
    tool_refuses_vnpus: bool = False


def with_limits(device: Device, setup: Setup) -> Device:
    """Fill in `unusable`, with the first reason that applies to each mode."""
    found = (
        ModeLimit(mode, cause, message, fix)
        for modes, cause, message, fix in _limits(device, setup)
        for mode in modes
    )
    device = _with_first_limits(device, found)
    return on_a_card_with_a_dead_die(device) if setup.has_dead_sibling else device


def on_a_card_with_a_dead_die(device: Device) -> Device:
    """Rule soft mode out, unless it is already."""
    message = "a die of the card is dead, so the driver cannot safely set the card's share flag"
    dead = ModeLimit(Mode.SOFT, LimitCause.CHIP, message, "use mode full until the card is repaired")
    return _with_first_limits(device, [*device.unusable, dead])


def _with_first_limits(device: Device, limits: Iterable[ModeLimit]) -> Device:
    first: dict[Mode, ModeLimit] = {}
    for limit in limits:
        first.setdefault(limit.mode, limit)
    return replace(device, unusable=tuple(first[mode] for mode in Mode if mode in first))


def _limits(device: Device, setup: Setup) -> Iterator[tuple[list[Mode], LimitCause, str, str]]:
    driver = device.driver_version
    if device.series == "910C":
        if chips.driver_is_older(device, _SINGLE_DIES_SINCE):
            message = f"driver {driver} cannot give a container one die of a 910C"
            yield [*Mode], LimitCause.DRIVER_VERSION, message, "install 26.0.RC1+"
        elif not setup.single_dies:
            is_dual = setup.single_dies is False
            state = "dual-die mode is on" if is_dual else "the multi-die policy cannot be read"
            message = f"{state}, so a container may be unable to use one die alone"
            yield [*Mode], LimitCause.DIE_MODE, message, _SINGLE_DIE_FIX
    if setup.in_vm:
        message = "the driver does not share chips in a virtual machine"
        yield [Mode.SOFT], LimitCause.VIRTUAL_MACHINE, message, "use a physical node"
        if device.series != "310P":
            message = "the driver makes no vNPUs of this chip in a virtual machine"
            yield [Mode.HARD], LimitCause.VIRTUAL_MACHINE, message, "use mode full"
    is_duo = device.series == "310P" and setup.chips_on_card > 1
    major, minor = _SOFT_SLICES_ON_A_DUO_SINCE if is_duo else _SOFT_SLICES_SINCE[device.series]
    if chips.driver_is_older(device, (major, minor)):
        message = f"driver {driver} is too old for soft slices{' on a 300I Duo' if is_duo else ''}"
        yield [Mode.SOFT], LimitCause.DRIVER_VERSION, message, f"install {major}.{minor}.0 or later"
    if setup.vnpus_for_vms:
        message = "vNPUs are set up for virtual machines"
        yield [Mode.HARD], LimitCause.VNPU_MODE, message, "run `npu-smi set -t vnpu-mode -d 0`"
    if setup.tool_refuses_vnpus:
        message = "npu-smi refuses to create and destroy vNPUs in a container"
        yield [Mode.HARD], LimitCause.BACKEND, message, "use the dcmi backend"
    if device.series == "910C" and not setup.shows_vnpu_support:
        message = f"driver {driver} shows no support for vNPUs on a 910C"
        yield [Mode.HARD], LimitCause.TEMPLATES, message, _TEMPLATES_FIX
