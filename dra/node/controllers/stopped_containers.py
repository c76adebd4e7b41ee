"""Stops the containers that the recovery journal lists, and starts them again or lets go of them."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from dra.model.containers import ContainerRef, ContainerState, StoppedContainer, StopPhase
from dra.model.reports import Event, Step
from dra.node.context import NodeContext
from dra.node.recovery_journal import RecoveryJournal
from dra.runtimes.base import ContainerRuntime, RuntimeDownError, RuntimeRefusedError
from dra.runtimes.discovery import Runtimes
from dra.util.errors import UserError

START_PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0)  # containerd refuses while it cleans up a start that was cut short
RUNTIME_WAIT_SECONDS = 300.0  # for a runtime that is restarting, or that starts later than we do
_STUCK_SECONDS = 600.0  # a container that outlives its stop for this long is no longer followed
_Result = TypeVar("_Result")
_LEFT_ALONE = {
    ContainerState.NOT_STOPPED: "it did not stop",
    ContainerState.STARTED: "someone else has started it",
    ContainerState.STOPPED_BY_OTHER: "someone else has stopped it",
    ContainerState.REMOVED: "it was removed",
}


def _step(work: Step, name: str, ref: ContainerRef) -> Step:
    attributes = {"container.name": ref.name, "container.id": ref.id, "container.runtime.name": ref.runtime}
    work.steps.append(step := Step(name, attributes={key: str(each) for key, each in attributes.items()}))
    return step


class StoppedContainers:
    """Asks the runtime what has become of a container before every call that changes it."""

    def __init__(self, node: NodeContext, runtimes: Runtimes, journal: RecoveryJournal) -> None:
        self._node = node
        self._runtimes = runtimes
        self._journal = journal

    async def pause(self) -> None:
        await asyncio.sleep(min(self._node.options.interval, 1.0))

    def _runtime(self, ref: ContainerRef) -> ContainerRuntime:
        return self._runtimes.get(ref.runtime)

    async def _state(self, container: StoppedContainer) -> ContainerState:
        state = await self._runtime(container.ref).state(container)
        was_never_signalled = state is ContainerState.STOPPED and not container.stops
        return ContainerState.STOPPED_BY_OTHER if was_never_signalled else state

    def _change(self, ref: ContainerRef, **changes: Any) -> StoppedContainer:
        changed = self._journal.containers[ref] = dataclasses.replace(
            self._journal.containers[ref], **changes
        )
        return changed

    def _report(self, reason: str, container: StoppedContainer, text: str, *, warning: bool = False) -> None:
        device = next(iter(container.awaits or container.devices), None)
        message = f"container {container.ref} {text}"
        self._node.report(Event(reason, message, warning, device, containers=(container.ref,)))

    async def _once_it_answers(self, call: Callable[[], Awaitable[_Result]], deadline: float) -> _Result:
        while True:
            try:
                return await call()
            except RuntimeDownError:
                if self._node.clock.monotonic() >= deadline:
                    raise
            await self.pause()

    async def stop_all(self, refs: list[ContainerRef], work: Step) -> None:
        """Stop them together, so that their grace periods overlap."""
        deadline = self._node.clock.monotonic() + RUNTIME_WAIT_SECONDS

        async def stop(ref: ContainerRef, step: Step) -> None:
            with contextlib.suppress(UserError), step.timed():
                await self._once_it_answers(partial(self._stop, ref), deadline)
            await self._journal.try_to_save()

        await asyncio.gather(*(stop(ref, _step(work, "container.stop", ref)) for ref in refs))

    async def _stop(self, ref: ContainerRef) -> None:
        runtime, container = self._runtime(ref), self._journal.containers[ref]
        state = await self._state(container)
        if state is ContainerState.NOT_STOPPED:
            container = self._change(ref, signalled_at=self._node.clock.time(), stops=container.stops + 1)
            await self._journal.save()
            container = self._change(ref, is_followed=True)  # a call that fails may still take effect
            if not await runtime.stop(container):
                container = self._change(ref, is_followed=False)
            state = await runtime.state(container)
        if state not in (ContainerState.STOPPED, ContainerState.NOT_STOPPED):
            await self._let_go(container, state)
            return
        self._change(ref, phase=StopPhase.STOPPED)
        if state is ContainerState.NOT_STOPPED:
            raise UserError(f"container {ref} still runs after it was killed")
        self._report("ContainerStopped", container, "was stopped, so that its chips can be reset")

    async def _let_go(self, container: StoppedContainer, state: ContainerState) -> None:
        is_starting = container.phase is StopPhase.STARTING and not container.start_error
        is_our_start = is_starting and state is not ContainerState.REMOVED
        is_running = state in (ContainerState.STARTED, ContainerState.NOT_STOPPED)
        await self._runtime(container.ref).release(container, running=is_running or is_our_start)
        del self._journal.containers[container.ref]
        await self._journal.try_to_save()
        if is_our_start and is_running:
            self._report("ContainerStarted", container, "was started again")
        else:
            self._report("ContainerLeftAlone", container, f"is not started again: {_LEFT_ALONE[state]}")

    async def is_ours_to_start(self, ref: ContainerRef) -> bool:
        """Forget a container that someone else has started, stopped or removed."""
        container = self._journal.containers[ref]
        state = await self._state(container)
        # A start that someone else tried in vain looks like their stop, and must not hide the container.
        if container.start_error and state in (ContainerState.STOPPED, ContainerState.STOPPED_BY_OTHER):
            return False
        waited = self._node.clock.time() - container.signalled_at - container.grace_seconds
        may_yet_stop = state is ContainerState.NOT_STOPPED and container.stops and waited < _STUCK_SECONDS
        if state is not ContainerState.STOPPED and not may_yet_stop:
            await self._let_go(container, state)
        return state is ContainerState.STOPPED

    async def start_all(self, refs: list[ContainerRef], work: Step) -> None:
        """Start them one by one, in the order of their last starts: one may need another."""
        deadline = self._node.clock.monotonic() + RUNTIME_WAIT_SECONDS
        for ref in refs:
            step = _step(work, "container.start", ref)
            with contextlib.suppress(UserError), step.timed():
                if not await self._once_it_answers(partial(self._start, ref), deadline):
                    work.steps.remove(step)

    async def _start(self, ref: ContainerRef) -> bool:
        """Return False if the container is not ours to start."""
        runtime, pauses = self._runtime(ref), iter(START_PAUSES)
        while await self.is_ours_to_start(ref):
            container = self._change(ref, phase=StopPhase.STARTING)
            await self._journal.try_to_save()
            try:
                await runtime.start(container)
            except RuntimeRefusedError as error:
                if pause := next(pauses, None):
                    await asyncio.sleep(pause)
                    continue
                self._change(ref, start_error=str(error))
                text = f"did not start: {error}; start or remove it by hand"
                self._report("ContainerStartFailed", container, text, warning=True)
                with contextlib.suppress(UserError):
                    await runtime.release(container, running=True)  # its restart policy may go on trying
                raise
            await self._let_go(container, ContainerState.STARTED)
            return True
        return False
