"""Rebellions' RSD groups: one for each claim. A group is ours to change while we hold all its chips."""

from collections.abc import Sequence

from dra.hardware.workers.client import HardwareClient
from dra.model.devices import Device
from dra.model.reports import Step
from dra.util.errors import RefusedError


async def ensure(hardware: HardwareClient, devices: Sequence[Device], step: Step) -> int:
    wanted = {device.name for device in devices}
    touched = {
        number: set(names) for number, names in (await hardware.groups()).items() if wanted & set(names)
    }
    for number, names in touched.items():
        if names == wanted:
            return number
        if not names <= wanted:
            raise RefusedError(
                f"RSD group {number} also holds {', '.join(sorted(names - wanted))}, and is not ours; "
                f"once it is idle, run `rbln-smi group -d {number}`"
            )
    with step.step("group.create"):
        for number in touched:
            await hardware.destroy_group(number)
        return await hardware.create_group(devices)


async def destroy(hardware: HardwareClient, names: set[str], step: Step) -> None:
    """Found by its members, since its number is lost if we die while making it."""
    for number, members in (await hardware.groups()).items():
        if set(members) == names:
            with step.step("group.destroy"):
                await hardware.destroy_group(number)
