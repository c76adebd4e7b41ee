"""Takes chips out of scheduling, and gives them back."""

import dataclasses
from collections.abc import Sequence

from dra.kube.objects.npunode import NpuNode
from dra.model.health import HealthCause
from dra.model.maintenance import ALL_DEVICES, Action, NpuNodeSpec
from dra.model.node_status import StatusConditionType
from npu_observe.maintenance.target import MaintenanceTarget, WaitExpiredError, chosen_devices

_RELEASED = (HealthCause.DOUBLE_BIT_ERRORS, HealthCause.FLAPPING)  # by any uncordon


def _subject(node: str, device: str) -> str:
    return f"every chip of {node}" if device == ALL_DEVICES else f"{node}/{device}"


def _cordoned(found: NpuNode, devices: Sequence[str], action: Action) -> NpuNodeSpec:
    """A chip's first cordon stays, with its author and reason."""
    spec = found.spec
    new = {name: action for name in devices if not spec.cordon_of(name)}
    return dataclasses.replace(spec, cordons={**spec.cordons, **new})


def _uncordoned(found: NpuNode, devices: Sequence[str], action: Action) -> NpuNodeSpec:
    spec = found.spec
    if ALL_DEVICES in devices:
        return dataclasses.replace(spec, cordons={}, uncordons={ALL_DEVICES: action})
    cordons = dict(spec.cordons)
    if whole := cordons.pop(ALL_DEVICES, None):  # the other chips stay cordoned
        cordons = {each.name: whole for each in found.status.devices} | cordons
    return dataclasses.replace(
        spec,
        cordons={name: each for name, each in cordons.items() if name not in devices},
        uncordons={**spec.uncordons, **dict.fromkeys(devices, action)},
    )


async def cordon(target: MaintenanceTarget, given: Sequence[str], action: Action) -> NpuNode:
    """Cordon the chips, or all if none is given, and wait until no new pod can get them."""
    devices = chosen_devices(await target.read(), given) or [ALL_DEVICES]
    before, after = await target.change(lambda found: _cordoned(found, devices, action))
    for name in devices:
        earlier = before.spec.cordon_of(name)
        outcome = f"was already cordoned {earlier}" if earlier else "cordoned"
        target.did(f"{_subject(target.name, name)} {outcome}")
    return await _applied(target, after)


async def uncordon(target: MaintenanceTarget, given: Sequence[str], action: Action) -> None:
    devices = chosen_devices(await target.read(), given) or [ALL_DEVICES]
    before, after = await target.change(lambda found: _uncordoned(found, devices, action))
    for name in devices if given else list(before.spec.cordons) or devices:
        earlier = before.spec.cordon_of(name)
        note = (
            f"it was cordoned {earlier}" if earlier else "it had no cordon, and its past faults are forgotten"
        )
        target.did(f"{_subject(target.name, name)} uncordoned; {note}")
    for device in before.status.devices:
        if device.health_cause in _RELEASED and (device.name in devices or not given):
            target.did(f"{target.name}/{device.name} released, although {device.reason}")
    if target.dry_run:
        return
    for device in (await _applied(target, after)).status.devices:
        if device.schedulable is False and (device.name in devices or not given):
            target.say(f"{target.name}/{device.name} is still {device.state}: {device.reason}")


async def _applied(target: MaintenanceTarget, found: NpuNode) -> NpuNode:
    if target.dry_run:
        return found
    generation = found.generation
    try:
        async for found in target.follow():
            applied = found.status.condition(StatusConditionType.CORDONS_APPLIED)
            if found.status.observed_generation < generation or applied is None:
                target.wait_for_daemon()
            elif not applied.holds:
                ready = found.status.condition(StatusConditionType.READY)
                cause = f": {ready.message}" if ready and ready.message else ""
                target.wait_for([f"the daemon to withhold {applied.message}{cause}"], quietly_for=5)
            else:
                break
    except WaitExpiredError as error:
        raise WaitExpiredError(f"the change is saved, but not yet in force: {error}") from error
    return found
