"""Runs the reset that the NpuNode's spec asks for, and never runs one twice."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence

from dra.model.conditions import ConditionType
from dra.model.holders import UnknownHolder
from dra.model.maintenance import ResetPhase, ResetRequest, ResetStatus
from dra.model.reports import Event, Operation, OperationKind, Step
from dra.node.context import NodeContext
from dra.node.controllers import reset
from dra.node.devices import NodeDevices
from dra.policy.maintenance import RESET_EXPIRY_SECONDS, ResetObstacle, reset_groups
from dra.util.errors import UserError
from dra.util.tasks import wait_for
from dra.util.wording import some

WITHHOLD_SECONDS = 30.0
_POLL_SECONDS = 0.1


class ResetRefusedError(UserError):
    """The request ends before the next chip is touched."""


class RequestedResetController:
    """Saves the phase `Running` before each vendor call, so that a restart cannot repeat the call."""

    def __init__(
        self,
        node: NodeContext,
        devices: NodeDevices,
        is_withheld: Callable[[str], bool],
        unknown_holders: Callable[[], Sequence[UnknownHolder]],
    ) -> None:
        self._node = node
        self._devices = devices
        self._is_withheld = is_withheld
        self._unknown_holders = unknown_holders

    async def run(self) -> None:
        requests = self._node.requests
        if requests.reset and requests.reset.phase is ResetPhase.RUNNING:
            self._interrupted(requests.reset)
        while True:
            request, last = requests.spec.reset, requests.reset
            if request and not (last and last.id == request.id and last.phase.is_final):
                await self._answer(request)
            elif last and not last.phase.is_final:
                self._set(last.id, ResetPhase.REFUSED, "the request was withdrawn", last.devices)
            else:
                await requests.spec_changed.wait()

    def _set(self, request_id: str, phase: ResetPhase, message: str, hit: Sequence[str]) -> None:
        self._node.requests.set_reset(
            ResetStatus(request_id, phase, message, tuple(hit), self._node.clock.time())
        )

    def _interrupted(self, last: ResetStatus) -> None:
        message = f"the daemon ended while {last.message}, so the result is unknown; it is not repeated"
        self._set(last.id, ResetPhase.INTERRUPTED, message, last.devices)
        request = self._node.requests.spec.reset
        asked = f"; it was requested {request.action}" if request and request.id == last.id else ""
        for name in last.devices:
            self._node.report(Event("DeviceReset", message + asked, device=name))

    async def _answer(self, request: ResetRequest) -> None:
        hit: list[str] = []
        done: list[str] = []
        phase, message = ResetPhase.SUCCEEDED, ""
        try:
            groups = self._groups(request)
            hit = [name for group in groups.values() for name in group]
            if busy := [name for name in hit if ConditionType.NO_RESET in self._node.conditions.of(name)]:
                raise ResetRefusedError(f"{some(busy)} is being reset already")
            with reset.withheld_for_reset(self._node, hit):
                await self._withhold(request, hit)
                for name, group in groups.items():
                    self._check(request, [each for each in hit if each not in done])
                    await self._reset(request, name, hit, done)
                    done += group
        except UserError as error:
            is_untouched = isinstance(error, ResetRefusedError) and not done
            phase, message = ResetPhase.REFUSED if is_untouched else ResetPhase.FAILED, str(error)
        outcome = [f"{', '.join(done)} {'was' if len(done) == 1 else 'were'} reset"] if done else []
        self._set(request.id, phase, "; ".join(filter(None, (*outcome, message))), hit)
        await self._node.saved.flush()

    def _groups(self, request: ResetRequest) -> Mapping[str, tuple[str, ...]]:
        if self._node.clock.time() - (request.action.at or 0) > RESET_EXPIRY_SECONDS:
            raise ResetRefusedError(
                f"by the node's clock, the request is more than {RESET_EXPIRY_SECONDS / 60:g} minutes old"
            )
        known = {name: device.reset_group for name, device in self._devices.by_name.items()}
        for name in request.devices:
            if not known.get(name):
                raise ResetRefusedError(f"{name} cannot be reset" if name in known else f"there is no {name}")
        return reset_groups(request.devices, known)

    async def _withhold(self, request: ResetRequest, hit: Sequence[str]) -> None:
        async def all_withheld() -> None:
            while not all(map(self._is_withheld, hit)):
                await asyncio.sleep(_POLL_SECONDS)

        self._set(
            request.id, ResetPhase.PENDING, "withholding the chips, and checking that they are idle", hit
        )
        await wait_for(all_withheld, WITHHOLD_SECONDS)
        if offered := [name for name in hit if not self._is_withheld(name)]:
            raise ResetRefusedError(f"{some(offered)} could not be withheld from new pods")
        await asyncio.sleep(reset.notice_seconds(self._node))

    def _check(self, request: ResetRequest, chips: Sequence[str]) -> None:
        node = self._node
        if node.requests.spec.reset != request:
            raise ResetRefusedError("the request was withdrawn")
        found = [
            ResetObstacle(f"a holder may be unknown: {each.message}", False)
            for each in self._unknown_holders()
            if any(map(each.concerns, chips))
        ]
        for name in chips:
            failing = not node.health.of(name).healthy(fresh=node.sampler.reading(name) is not None)
            found += reset.obstacles(node, self._devices, name, failing=failing)
        if in_use := [each.message for each in found if each.in_use]:
            raise ResetRefusedError("; ".join(in_use))
        if found and not request.force:
            raise ResetRefusedError(
                "; ".join(each.message for each in found) + "; --force resets all the same"
            )

    async def _reset(self, request: ResetRequest, name: str, hit: Sequence[str], done: Sequence[str]) -> None:
        node, device = self._node, self._devices.by_name[name]
        group = ", ".join(device.reset_group)
        after = f", after {', '.join(done)}" if done else ""
        self._set(request.id, ResetPhase.RUNNING, f"resetting {group}{after}", hit)
        if not await node.saved.flush():
            raise ResetRefusedError("the daemon cannot write in its state directory")
        step = Step("reset", attributes={"npu.reset.attempt": 1})
        with contextlib.suppress(UserError), step.timed():
            await node.hardware.reset(device)
        node.report(Operation(OperationKind.RESET, step, devices=device.reset_group))
        outcome = f"the reset of {group} for {name} " + (f"failed: {step.error}" if step.error else "is done")
        for each in device.reset_group:
            message = f"{outcome}; it was requested {request.action}"
            node.report(Event("DeviceReset", message, warning=bool(step.error), device=each))
        if step.error:
            raise UserError(outcome)
