"""Asks a node's daemon for a hot reset, and reports the result."""

import asyncio
import dataclasses
import time
import uuid
from collections.abc import Sequence

from dra.kube.client import ApiError
from dra.kube.objects.npunode import NpuNode
from dra.model.health import ResetAdvice
from dra.model.maintenance import Action, NpuNodeSpec, ResetPhase, ResetRequest, ResetStatus
from dra.policy.maintenance import RESET_EXPIRY_SECONDS, reset_groups
from dra.util.errors import UserError
from dra.util.wording import some
from npu_observe.maintenance.target import MaintenanceTarget, WaitExpiredError, chosen_devices


async def reset(target: MaintenanceTarget, given: Sequence[str], action: Action, *, force: bool) -> None:
    found = await target.read()
    devices = chosen_devices(found, given) or [each.name for each in found.status.devices]
    hit = _chips_hit(found, devices)
    for chip in found.status.devices:
        if chip.name in devices and chip.reset_advice == ResetAdvice.USELESS:
            target.say(f"warning: a reset is not expected to cure {chip.name}: {chip.reason}")
    if others := [name for name in hit if name not in devices]:
        target.say(f"a reset of {', '.join(devices)} also hits {', '.join(others)}")
    request = ResetRequest(id=uuid.uuid4().hex, devices=tuple(devices), action=action, force=force)

    def ask(found: NpuNode) -> NpuNodeSpec:
        if not _is_standing(found, request):  # a patch that the server timed out on may have been stored
            _refuse_if_busy(found, hit)
        return dataclasses.replace(found.spec, reset=request)

    await target.change(ask)
    target.did(f"reset of {', '.join(hit)} on {target.name} requested")
    if target.dry_run:
        return
    try:
        result = await _result(target, request)
    except (WaitExpiredError, ApiError, asyncio.CancelledError):
        target.say(
            f"{await _withdraw(target, request)}; `kubectl describe npunode {target.name}` shows the result"
        )
        raise
    if result.phase is not ResetPhase.SUCCEEDED:
        raise UserError(f"reset {result.phase.lower()}: {result.message}")
    target.say(f"{target.name}: {result.message}")


def _is_standing(found: NpuNode, request: ResetRequest) -> bool:
    return found.spec.reset is not None and found.spec.reset.id == request.id


def _chips_hit(found: NpuNode, devices: Sequence[str]) -> list[str]:
    groups = {each.name: each.reset_group for each in found.status.devices}
    if not devices:
        raise UserError(f"the daemon on {found.name} lists no chip; reboot the node")
    if unable := [name for name in devices if not groups.get(name)]:
        raise UserError(f"{some(unable)} cannot be reset while {found.name} runs; reboot the node")
    return [name for group in reset_groups(devices, groups).values() for name in group]


def _refuse_if_busy(found: NpuNode, hit: Sequence[str]) -> None:
    """The daemon checks again, and also for processes. This only spares the chips a needless taint."""
    request, last = found.spec.reset, found.status.reset
    if request:
        phase = last.phase if last and last.id == request.id else ResetPhase.PENDING
        is_recent = time.time() - (request.action.at or 0) < RESET_EXPIRY_SECONDS
        if phase is ResetPhase.RUNNING or (phase is ResetPhase.PENDING and is_recent):
            raise UserError(f"wait for the reset of {some(request.devices)}, requested {request.action}")
    if held := [each for each in found.status.devices if each.name in hit and each.holders]:
        uses = (f"{each.name} is held by {some([str(h) for h in each.holders], 3)}" for each in held)
        fix = f"npu-observe drain {found.name} {' '.join(hit)} --reason TEXT"
        raise UserError(f"reset refused: {'; '.join(uses)}. First run `{fix}`")


async def _result(target: MaintenanceTarget, request: ResetRequest) -> ResetStatus:
    async for found in target.follow():
        status = found.status.reset
        if status and status.id == request.id:
            if status.phase.is_final:
                return status
            target.wait_for([f"the daemon, which is {status.message}"])
        elif not _is_standing(found, request):
            break
        else:
            target.wait_for_daemon()
    raise UserError(f"the request was replaced or removed; see `kubectl describe npunode {target.name}`")


async def _withdraw(target: MaintenanceTarget, request: ResetRequest) -> str:
    """A request that nobody waits for must not surprise someone later. Return what became of it."""

    def has_begun(found: NpuNode) -> bool:
        status = found.status.reset
        return bool(status and status.id == request.id and status.phase is not ResetPhase.PENDING)

    def without(found: NpuNode) -> NpuNodeSpec:
        is_ours = _is_standing(found, request)
        return dataclasses.replace(found.spec, reset=None) if is_ours and not has_begun(found) else found.spec

    try:
        before, _ = await target.change(without)
    except UserError:
        return "the request could not be withdrawn, so the chips may still be reset"
    return "the reset has begun, and goes on" if has_begun(before) else "the request is withdrawn"
