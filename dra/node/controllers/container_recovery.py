"""Resets failed chips on a node without Kubernetes, and stops and starts their containers around that."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence

from dra.model.containers import ContainerRef, StoppedContainer, StopPhase
from dra.model.devices import Device
from dra.model.health import ResetAdvice
from dra.model.holders import UnknownCause
from dra.model.reports import Event, Operation, OperationKind, Step
from dra.node.context import NodeContext
from dra.node.controllers import reset
from dra.node.controllers.container_holders import ContainerHolders
from dra.node.controllers.stopped_containers import StoppedContainers
from dra.node.devices import NodeDevices
from dra.node.recovery_journal import Recovery, RecoveryJournal, RecoveryPhase
from dra.node.sample_deadline import SampleDeadline
from dra.policy import container_recovery as rules
from dra.runtimes.base import NotRestartableError
from dra.runtimes.discovery import Runtimes
from dra.util.errors import InputError, UserError
from dra.util.wording import some

BOOT_SECONDS = 300.0  # for a chip that is silent or not ready after its reset
SETTLE_SAMPLES = 12  # for processes to leave a chip, and for a fault to clear after a reset


class ContainerRecovery:
    """Runs one recovery at a time. Even with recovery off, it starts the containers that it stopped."""

    def __init__(
        self, node: NodeContext, devices: NodeDevices, holders: ContainerHolders, runtimes: Runtimes
    ) -> None:
        self._node = node
        self._devices = devices
        self._holders = holders
        self._runtimes = runtimes
        self._journal = RecoveryJournal(node.options.state_dir)
        self._containers = StoppedContainers(node, runtimes, self._journal)
        self._history = reset.ResetHistory(node.options.state_dir, node.clock)
        self._may_reset = node.options.recover_containers or node.options.reset_failed
        self._reset_ended_at = float("-inf")  # monotonic
        self._not_before: dict[str, float] = {}  # by group
        self._told: dict[str, str] = {}  # the last reason why each chip is not recovered

    def stopped_containers(self) -> tuple[StoppedContainer, ...]:
        return tuple(self._journal.containers.values())

    async def run(self) -> None:
        try:
            self._journal.load()
        except InputError as error:
            message = f"{error}; it is kept as {self._journal.set_aside()}; start its containers by hand"
            self._node.report(Event("ContainerRecoveryFailed", message))
        while True:
            if not self._journal.is_saved:
                await self._journal.try_to_save()
            if self._journal.recovery is None:
                self._journal.recovery = (
                    await self._for_waiting_containers() or await self._for_a_failed_chip()
                )
            if self._journal.recovery:
                await self._carry_out(self._journal.recovery)
            await self._containers.pause()

    def _works(self, name: str) -> bool:
        sampler, health = self._node.sampler, self._node.health.of(name)
        is_new = name in sampler.samples and sampler.samples[name].began > self._reset_ended_at
        return is_new and rules.works(sampler.reading(name), health.reasons, known=health.known)

    def _stopped_on(self, chips: Sequence[str]) -> tuple[ContainerRef, ...]:
        waiting = (each for each in self._journal.containers.values() if not each.start_error)
        return tuple(each.ref for each in waiting if set(each.devices) & set(chips))

    def _is_next(self, name: str) -> bool:
        """Tell whether the chip's own recovery is yet to be tried."""
        return self._may_reset and self._node.health.of(name).wants_reset and name not in self._told

    def _ready_containers(self) -> list[ContainerRef]:
        """A container may have failed chips in several groups, and could crash if started between them."""
        return [
            ref
            for ref, each in self._journal.containers.items()
            if all(map(self._works, each.awaits)) and not any(map(self._is_next, each.devices))
        ]

    async def _for_waiting_containers(self) -> Recovery | None:
        """A chip that a recovery gave up on may come back later, as after a reboot or a repair."""
        ours = []
        for ref in list(self._journal.containers):
            with contextlib.suppress(UserError):  # the listing reports a runtime that is down
                if await self._containers.is_ours_to_start(ref):
                    ours.append(ref)
        ready = [self._journal.containers[ref] for ref in self._ready_containers() if ref in ours]
        chips = tuple(dict.fromkeys(name for each in ready for name in each.devices))
        allocations = tuple(each.trace_id for each in ready)
        if not chips:
            return None
        return Recovery(device=chips[0], group=chips, phase=RecoveryPhase.START, allocations=allocations)

    def _group(self, names: Sequence[str]) -> list[rules.GroupChip]:
        return [
            rules.GroupChip(
                name=name,
                wants_reset=self._node.health.of(name).wants_reset,
                holders=[claim.container for claim, _ in self._node.store.holders(name) if claim.container],
                reading=self._node.sampler.reading(name),
                vnpus=self._devices.vnpus(name),
            )
            for name in names
        ]

    def _obstacles(self, names: Sequence[str], stopping: Sequence[ContainerRef]) -> str:
        unknown = [
            each.message
            for each in self._holders.unknown_holders()
            if each.cause is not UnknownCause.PROCESSES and any(map(each.concerns, names))
        ]
        return rules.summary([*unknown, *rules.recovery_obstacles(self._group(names), stopping)])

    async def _for_a_failed_chip(self) -> Recovery | None:
        for name, device in self._devices.by_name.items() if self._may_reset else ():
            key, health = reset.group_key(device.reset_group), self._node.health.of(name)
            if self._works(name):
                self._told.pop(name, None)
            if health.fault and health.reset is ResetAdvice.USELESS:
                self._tell_blocked(name, "no reset cures its fault")
            elif health.wants_reset and self._node.clock.monotonic() >= self._not_before.get(key, 0):
                if self._is_exhausted(key):
                    self._tell(name, "ResetsExhausted", reset.exhausted_message(name))
                    continue
                try:
                    return await self._begin(device)
                except UserError as error:
                    self._not_before[key] = self._node.clock.monotonic() + self._node.options.interval
                    self._tell_blocked(name, str(error))
        return None

    def _is_exhausted(self, key: str) -> bool:
        """A recovery that never reaches its reset counts too, because it has stopped containers."""
        return any(len(self._history.recent(each)) >= reset.MAX_RESETS for each in (key, f"recoveries:{key}"))

    def _tell(self, name: str, reason: str, message: str) -> None:
        if self._told.get(name) != message:
            self._told[name] = message
            self._node.report(Event(reason, message, device=name))

    def _tell_blocked(self, name: str, cause: str) -> None:
        self._tell(name, "ContainerRecoveryBlocked", f"nothing is stopped or reset for {name}: {cause}")

    async def _begin(self, device: Device) -> Recovery:
        """Raises UserError unless the reset can follow once the chosen containers have stopped."""
        options, names = self._node.options, device.reset_group
        if not names:
            raise UserError("it cannot be reset from this machine")
        await self._holders.look()
        group = self._group(names)
        stopping = rules.containers_to_stop(
            group, of_failed_chips=options.recover_containers, of_group=options.recover_reset_group
        )
        if obstacles := self._obstacles(names, stopping):
            everyone = rules.containers_to_stop(group, of_failed_chips=True, of_group=True)
            would_help = options.recover_containers and not self._obstacles(names, everyone)
            raise UserError(obstacles + "; --recover-reset-group would stop those too" * would_help)
        awaits = tuple(chip.name for chip in group if chip.wants_reset or self._works(chip.name))
        planned = [*self._already_stopped(awaits), *await self._plan_stops(stopping, awaits)]
        recovery = Recovery(
            device=device.name, group=names, awaits=awaits, allocations=tuple(c.trace_id for c in planned)
        )
        recovery.work.attributes["npu.health.reason"] = self._node.health.of(device.name).reason
        before = self._journal.containers
        self._journal.recovery, self._journal.containers = recovery, before | {c.ref: c for c in planned}
        try:
            await self._journal.save()
            await asyncio.to_thread(self._history.add, f"recoveries:{reset.group_key(names)}")
        except (UserError, OSError) as error:
            self._journal.recovery, self._journal.containers, self._journal.is_saved = None, before, False
            raise UserError(str(error)) from error
        self._told.pop(device.name, None)
        return recovery

    def _already_stopped(self, awaits: Sequence[str]) -> Iterator[StoppedContainer]:
        """Those that another group's recovery has stopped now wait for this group too."""
        for each in map(self._journal.containers.__getitem__, self._stopped_on(awaits)):
            more = (name for name in each.devices if name in awaits and name not in each.awaits)
            yield dataclasses.replace(each, awaits=(*each.awaits, *more))

    async def _plan_stops(
        self, refs: Sequence[ContainerRef], awaits: Sequence[str]
    ) -> list[StoppedContainer]:
        planned: list[StoppedContainer] = []
        claims = {container.ref: claim for container, claim in self._holders.current if container.ref in refs}
        running = self._holders.running
        for container in rules.start_order(each for each in running if each.ref in claims):
            try:
                if reason := rules.why_needed(container.ref, running, refs):
                    raise NotRestartableError(reason)
                if container.ref in self._journal.containers:
                    raise NotRestartableError("its last stop has not ended")
                stop = await self._runtimes.get(container.ref.runtime).plan_stop(container)
            except NotRestartableError as error:
                raise UserError(f"container {container.ref} is left running, because {error}") from error
            claim = claims[container.ref]
            chips = tuple(dict.fromkeys(share.device for share in claim.shares))
            needed = [name for name in chips if name in awaits]
            needed += (name for each in planned if container.runs_in(each.ref) for name in each.awaits)
            planned.append(
                dataclasses.replace(
                    stop,
                    signalled_at=self._node.clock.time(),
                    devices=chips,
                    awaits=tuple(dict.fromkeys(needed)),
                    trace_id=claim.trace_id,
                )
            )
        return planned

    async def _enter(self, recovery: Recovery, phase: RecoveryPhase) -> None:
        recovery.phase = phase
        await self._journal.try_to_save()

    async def _carry_out(self, recovery: Recovery) -> None:
        work, containers = recovery.work, self._journal.containers
        if recovery.phase is RecoveryPhase.STOP:
            stopping = [ref for ref, each in containers.items() if each.phase is StopPhase.STOPPING]
            await self._containers.stop_all(stopping, work)
            await self._enter(recovery, RecoveryPhase.RESET)
        if recovery.phase is not RecoveryPhase.START:
            try:
                with reset.withheld_for_reset(self._node, recovery.group):
                    await self._cure(recovery)
            except UserError as error:
                work.error = error
            await self._enter(recovery, RecoveryPhase.START)
        done = len(work.steps)
        await self._containers.start_all(self._ready_containers(), work)
        work.error = work.error or next((step.error for step in work.steps[done:] if step.error), None)
        work.end_ns = max(time.time_ns(), work.start_ns)
        self._journal.recovery = None
        await self._journal.try_to_save()
        self._finish(recovery)

    def _finish(self, recovery: Recovery) -> None:
        node, work = self._node, recovery.work
        node.report(
            Operation(OperationKind.RECOVER, work, devices=recovery.group, allocations=recovery.allocations)
        )
        if work.error:
            self._not_before[reset.group_key(recovery.group)] = (
                node.clock.monotonic() + self._settle_samples() * node.options.interval
            )
            left = self._stopped_on(recovery.group)
            rest = f"; still stopped until the chips work: {some(list(map(str, left)))}" if left else ""
            message = f"the recovery of {recovery.device} failed: {work.error}{rest}"
            node.report(Event("ContainerRecoveryFailed", message, device=recovery.device, containers=left))

    def _settle_samples(self) -> int:
        health = self._node.config.current.config.health
        return SETTLE_SAMPLES + max(health.healthy_after, health.unhealthy_after)

    async def _cure(self, recovery: Recovery) -> None:
        """Return once the chips work. Raises UserError when there is nothing more to try."""
        while True:
            if recovery.phase is RecoveryPhase.WAIT:
                with contextlib.suppress(UserError), recovery.work.step("health.wait"):
                    await self._journal.try_to_save()
                    await self._wait_for_health(recovery)
                await self._enter(recovery, RecoveryPhase.RESET)
            if all(map(self._works, recovery.awaits)):
                return
            if device := await self._chip_to_reset(recovery):
                await self._reset(recovery, device)

    async def _wait_for_health(self, recovery: Recovery) -> None:
        clock, sampler = self._node.clock, self._node.sampler
        began, deadline = clock.monotonic(), SampleDeadline(sampler, clock, self._settle_samples())
        while waiting := [name for name in recovery.awaits if not self._works(name)]:
            is_booting = any(not (each := sampler.reading(name)) or each.not_ready for name in waiting)
            if is_booting and clock.monotonic() - began < BOOT_SECONDS:
                deadline.restart()
            if deadline.has_passed(waiting):
                name = waiting[0]
                raise UserError(f"{name}: {self._node.health.of(name).reason or 'its health is unknown'}")
            await self._containers.pause()

    async def _chip_to_reset(self, recovery: Recovery) -> Device | None:
        """Wait until nothing holds the group. Return None if the fault ends meanwhile."""
        node = self._node
        deadline = SampleDeadline(node.sampler, node.clock, self._settle_samples())
        is_exhausted = len(self._history.recent(reset.group_key(recovery.group))) >= reset.MAX_RESETS
        while waiting := [name for name in recovery.awaits if not self._works(name)]:
            if not self._may_reset:
                obstacle = "recovery is turned off"
            elif is_exhausted or recovery.resets >= reset.MAX_RESETS:
                raise UserError(f"{waiting[0]} still fails after {reset.MAX_RESETS} tries to reset it")
            elif failed := [name for name in waiting if node.health.of(name).wants_reset]:
                await self._holders.look()
                if not (obstacle := self._obstacles(recovery.group, ())):
                    return self._devices.by_name[failed[0]]
            else:
                reason = node.health.of(waiting[0]).reason or "its health is unknown"
                obstacle = f"no reset is due for {waiting[0]}: {reason}"
            if deadline.has_passed(recovery.group):
                raise UserError(obstacle)
            await self._containers.pause()
        return None

    async def _reset(self, recovery: Recovery, device: Device) -> None:
        recovery.resets += 1
        recovery.phase = RecoveryPhase.WAIT
        recovery.work.steps.append(step := Step("reset"))
        await self._journal.save()
        events = await reset.attempt_reset(self._node, device, self._history, step)
        self._reset_ended_at = self._node.clock.monotonic()
        for event in events:
            self._node.report(dataclasses.replace(event, containers=self._stopped_on([event.device or ""])))
