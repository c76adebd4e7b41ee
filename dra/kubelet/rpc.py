"""Holds what the DRA plugin and the device plugin share to answer kubelet."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from dra.kubelet.sockets import Context
from dra.model.claims import ClaimRef, trace_id_for
from dra.model.reports import Operation, Report, RpcCall
from dra.util.errors import UserError
from dra.util.tasks import Signal, Tasks

_Answer = TypeVar("_Answer")
PATIENCE_SECONDS = 35.0  # kubelet waits 45


class RpcRunner:
    """Runs the operations of one call, answers before kubelet's deadline, and reports the call once."""

    def __init__(self, tasks: Tasks, report: Callable[[Report], None], report_delay: float = 0) -> None:
        """While other calls are open, a report is held back for up to `report_delay` seconds."""
        self._report_delay = report_delay
        self._tasks = tasks
        self._report = report
        self._open = 0
        self._answered: list[RpcCall] = []

    async def run(
        self,
        call: RpcCall,
        operations: Sequence[Operation],
        work: Callable[[ClaimRef, Operation], Awaitable[_Answer]],
        context: Context,
    ) -> list[_Answer | UserError]:
        """Work that outlasts the call goes on, and is reported when it ends: it is never cut in half."""
        patience = min(PATIENCE_SECONDS, 0.85 * (context.time_remaining() or 2 * PATIENCE_SECONDS))
        tasks = [self._tasks.spawn(f"{each.kind} {each.ref}", _attempt(each, work)) for each in operations]
        self._open += 1
        try:
            with call.work.timed():
                if tasks:
                    await asyncio.wait(tasks, timeout=patience)
        except asyncio.CancelledError:
            call.status = "CANCELLED"
            raise
        finally:
            self._open -= 1
            for operation, task in zip(operations, tasks, strict=True):
                if task.done():
                    call.operations.append(operation)
                else:
                    task.add_done_callback(lambda _, late=operation: self._report_now(late))  # type: ignore[misc]
            if call.status == "CANCELLED":
                self._report_now(call)
            else:  # once the answer has left, so that observers add nothing to kubelet's wait
                context.add_done_callback(lambda _: self._report_soon(call))  # type: ignore[arg-type]
        late = UserError(f"still at work after {patience:.0f} s; the next attempt continues it")
        return [task.result() if task.done() else late for task in tasks]

    def _report_soon(self, call: RpcCall) -> None:
        self._answered.append(call)
        if not self._open or not self._report_delay:
            self._report_answered()
        elif len(self._answered) == 1:
            asyncio.get_running_loop().call_later(self._report_delay, self._report_answered)

    def _report_now(self, report: Report) -> None:
        self._report_answered()
        self._report(report)

    def _report_answered(self) -> None:
        answered, self._answered = self._answered, []
        for call in answered:
            self._report(call)


async def _attempt(
    operation: Operation, work: Callable[[ClaimRef, Operation], Awaitable[_Answer]]
) -> _Answer | UserError:
    assert operation.ref is not None
    try:
        with operation.work.timed():
            return await work(operation.ref, operation)
    except UserError as error:
        cause = str(error)
    except OSError as error:
        cause = f"cannot write {error.filename or 'its files'}: {error.strerror or error}"
    except Exception as error:  # its traceback reaches the log with the report
        cause = f"internal error: {error!r}"
    unfetched = trace_id_for(operation.ref.uid, from_template=True, node="", first_pod_uid="")
    return UserError(f"{cause} (trace {operation.claim.trace_id if operation.claim else unfetched})")


class Broadcast:
    """Tells each of kubelet's open streams when a value has changed."""

    def __init__(self) -> None:
        self._value: object = None
        self._listeners: set[Signal] = set()

    def set(self, value: object) -> None:
        if value != self._value:
            self._value = value
            for wake in self._listeners:
                wake()

    async def changes(self, repeat_seconds: float | None = None) -> AsyncIterator[None]:
        """Yields at once, after each change, and after each quiet spell."""
        wake = Signal()
        self._listeners.add(wake)
        try:
            while True:
                yield
                await wake.wait(repeat_seconds)
        finally:
            self._listeners.discard(wake)
