"""Hands calls to a bounded set of workers: one for samples, one for links, more while calls are slow."""

import asyncio
import logging
import math
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from time import monotonic
from typing import Any

from dra.hardware.backend import BackendSpec, HardwareOptions
from dra.hardware.workers.fault_events import FaultChannel
from dra.hardware.workers.process import WorkerProcess
from dra.util.errors import HardwareError, NoAnswerError, NotAttemptedError

log = logging.getLogger(__name__)
_UNUSUAL = 4  # times as long as the same call last took


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """These are the deadlines, in seconds, and the numbers of workers that the pool keeps to."""

    call: float = 10.0
    links: float = 30.0
    reset: float = 600.0  # a server with many chips can take six minutes to boot them
    start: float = 20.0
    patience: float = 0.5  # behind one slow call, before another worker starts
    backlog: float = 3.0  # the same, for each worker, behind many calls that are each quick enough
    preempt: float = 1.0  # at least, before an unusually slow sample gives its worker to a waiting one
    queue: float = 15.0  # before a call that found no worker fails
    probe_pause: float = 2.0
    idle: float = 5.0  # before an extra worker retires
    reap: float = 1.0  # before a killed worker counts as unkillable
    workers: int = 6  # for the main lanes
    probes: int = 3
    processes: int = 12  # in all lanes, with the unkillable


class Lane(IntEnum):
    """A lane is a call's priority, highest first. The first two share workers; the others have their own."""

    CONTROL = 0
    SAMPLE = 1
    PROBE = 2
    LINKS = 3


_REPLACED = ("", Lane.SAMPLE)  # the group of a worker that only listens until its successor does


class HungError(NoAnswerError):
    """The call passed its deadline, and its worker was killed."""


@dataclass(eq=False, slots=True, kw_only=True)
class WorkerCall:
    """One call of a backend method, from the queue to its result."""

    source: BackendSpec
    lane: Lane
    subject: str  # calls on one subject never overlap
    method: str
    arguments: tuple[Any, ...]
    seconds: float
    wait: float  # for a worker
    # Told how a started call ended, even if its caller has gone, and before the subject's next call starts.
    on_end: Callable[["WorkerCall", HardwareError | None], None]
    queued_at: float = field(default_factory=monotonic)
    started: bool = False
    outcome: asyncio.Future[Any] = field(default_factory=asyncio.Future)

    @property
    def worker_group(self) -> tuple[str, Lane]:
        return self.source.name, max(self.lane, Lane.SAMPLE)

    def fail(self, error: HardwareError) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(error)


@dataclass(eq=False, slots=True)
class _Worker:
    """This is what the pool knows about one worker process."""

    process: WorkerProcess
    worker_group: tuple[str, Lane]
    since: float  # when it last started or finished something
    subject: str | None = None  # None while idle
    starting: bool = True
    deadline: asyncio.Timeout | None = None  # of a call that only reads, and so may be cut short
    preempt_after: float = math.inf  # seconds into that call
    preempted: bool = False
    outdated: bool = False
    listening: bool = False  # for fault events


class WorkerPool:
    """Queues calls, and starts and stops the workers that run them."""

    def __init__(self, options: HardwareOptions, limits: Limits, inherited: Mapping[str, int]) -> None:
        self.main_backend: str | None = None  # the one that keeps a worker while idle
        self.faults: FaultChannel | None = None
        self._options = options
        self._limits = limits
        self._inherited = inherited
        self._queue: list[WorkerCall] = []
        self._workers: list[_Worker] = []
        self._killed: list[_Worker] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._failed_start: dict[tuple[str, Lane], float] = {}
        self._usual_seconds: dict[tuple[str, str], float] = {}  # by subject and method
        self._preempted_at = -math.inf
        self._warned: dict[str, None] = {}
        self._closed = False
        self._suspended = ""  # why no worker may run

    async def run(self, call: WorkerCall) -> Any:
        """Cancelling drops a call that still waits. One that has started runs to its end."""
        if self._closed:
            raise NotAttemptedError("the hardware workers have been stopped")
        self._enqueue(call)
        self._advance()
        return await call.outcome

    def _enqueue(self, call: WorkerCall) -> None:
        self._queue.append(call)
        self._queue.sort(key=lambda each: (each.lane, each.wait))  # readings go before discovery

    def refuse_waiting(self, reason: str, chosen: Callable[[WorkerCall], bool]) -> None:
        for call in self._queue:
            if not call.started and chosen(call):
                call.fail(NotAttemptedError(reason))

    def renew(self) -> None:
        """Give no further call to a present worker."""
        for worker in self._workers:
            worker.outdated = True
        self._failed_start.clear()
        self._advance()

    def suspend(self, reason: str) -> None:
        """Refuse every call, and end each worker once it is idle. An empty reason ends the suspension."""
        self._suspended = reason
        self._advance()

    @property
    def pids(self) -> list[int]:
        return [each.process.pid for each in (*self._workers, *self._killed) if not each.process.ended]

    async def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        self.refuse_waiting("the hardware workers have been stopped", lambda _: True)
        await asyncio.sleep(0)  # a task that is cancelled before its first step would not fail its call
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for worker in list(self._workers):
            self._kill(worker)
        await asyncio.gather(*(worker.process.wait(self._limits.reap) for worker in self._killed))

    def _advance(self) -> None:
        if self._closed:
            return
        now = monotonic()
        if self._suspended:
            self.refuse_waiting(self._suspended, lambda _: True)
        self._retire(now)
        busy = {worker.subject for worker in self._workers}
        unkillable = {worker.subject: worker for worker in self._killed}
        unserved: set[tuple[str, Lane]] = set()
        for call in self._queue:
            if call.outcome.done():
                continue
            if call.subject in unkillable and call.method != "reset":
                call.fail(self._unkillable_error(unkillable[call.subject]))
            elif call.subject not in busy and call.worker_group not in unserved:
                if self._place(call, now):
                    busy.add(call.subject)
                else:
                    unserved.add(call.worker_group)
            if not call.started and now - call.queued_at > call.wait:
                call.fail(
                    NotAttemptedError(f"{call.subject}: {call.method} not tried: earlier calls are stuck")
                )
        self._queue = [call for call in self._queue if not call.outcome.done() and not call.started]
        if self._queue:
            self._wake_within(self._limits.patience / 4)
        elif self._killed or self._extras():
            self._wake_within(self._limits.idle / 4)

    def _wake_within(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._timer is not None:
            if self._timer.when() <= loop.time() + seconds:
                return
            self._timer.cancel()
        self._timer = loop.call_later(seconds, self._tick)

    def _tick(self) -> None:
        self._timer = None
        self._advance()

    def _extras(self) -> list[_Worker]:
        """The links keep their worker too: starting one each minute cost more CPU than all its readings."""
        first = {worker.worker_group: worker for worker in reversed(self._workers)}
        kept = [first.get((self.main_backend or "", lane)) for lane in (Lane.SAMPLE, Lane.LINKS)]
        return [worker for worker in self._workers if worker.subject is None and worker not in kept]

    def _retire(self, now: float) -> None:
        extras = self._extras()
        for worker in [worker for worker in self._workers if worker.subject is None]:
            unneeded = worker in extras and now - worker.since > self._limits.idle
            if worker.outdated and worker.listening and sum(each.listening for each in self._workers) == 1:
                if worker.worker_group != _REPLACED:
                    worker.worker_group, worker.since, unneeded = _REPLACED, now, False
                worker.outdated = False
            if unneeded or self._suspended or worker.outdated or worker.process.ended:
                self._kill(worker)
        self._killed = [worker for worker in self._killed if not worker.process.ended]

    def _place(self, call: WorkerCall, now: float) -> bool:
        """Start the call if a worker is free for it; else start a worker, if one is due."""
        members = [worker for worker in self._workers if worker.worker_group == call.worker_group]
        working = [worker for worker in members if worker.subject is not None]
        # Samples leave one place free, so that hung chips cannot keep a prepare waiting.
        most = (self._limits.workers, self._limits.workers - 1, self._limits.probes, 1)[call.lane]
        if len(working) >= most:
            if call.lane is Lane.SAMPLE:
                self._cut_short(working, call.seconds / 2, now)
            return False
        idle = next((worker for worker in members if worker.subject is None), None)
        if idle is not None:
            idle.subject, idle.since, call.started = call.subject, now, True
            usual = self._usual_seconds.get((call.subject, call.method), math.inf)
            idle.preempt_after = max(self._limits.preempt * call.source.slowness, _UNUSUAL * usual)
            self._keep(self._perform(idle, call))
            return True
        current = [worker for worker in working if not worker.outdated]
        if not current or self._overdue(call, current, now):
            self._add_worker(call, now, alone=not current)
        return False

    def _cut_short(self, working: list[_Worker], seconds: float, now: float) -> None:
        """Many chips can hang at once, and the readings of those that wait would expire."""
        for worker in working:
            running = now - worker.since
            if (
                worker.deadline
                and not worker.deadline.expired()
                and running > min(seconds, worker.preempt_after)
            ):
                worker.deadline.reschedule(0)
                worker.deadline = None
                if running <= seconds:
                    worker.preempted, self._preempted_at = True, now

    def _overdue(self, call: WorkerCall, working: list[_Worker], now: float) -> bool:
        if now - self._failed_start.get(call.worker_group, -math.inf) < self._limits.probe_pause:
            return False
        if call.lane is Lane.SAMPLE and now - self._preempted_at < self._limits.preempt:
            return True  # the preempted workers are replaced at once
        if any(worker.starting for worker in working):
            return False
        scale = call.source.slowness**2  # a second tool run beside the first only slows both
        return all(
            now - worker.since > self._limits.patience * scale for worker in working
        ) or now - call.queued_at > self._limits.backlog * scale * len(working)

    def _add_worker(self, call: WorkerCall, now: float, *, alone: bool) -> None:
        subject = f"starting {call.source.name}"
        try:
            for worker in self._killed:
                if worker.subject == subject:
                    raise self._unkillable_error(worker)
            if len(self._workers) + len(self._killed) >= self._limits.processes:
                if self._workers or any(worker.subject is None for worker in self._killed):
                    return  # a place may come free
                raise HardwareError(f"{len(self._killed)} workers hang in the NPU driver; reboot the node")
            variables = call.source.environment(self._options) if call.source.environment else {}
            events = {"NPU_FAULT_EVENTS_FD": self.faults.descriptor} if self.faults else {}
            process = WorkerProcess(call.source.name, variables, {**self._inherited, **events})
        except (HardwareError, OSError) as error:
            self._failed_start[call.worker_group] = now
            if alone:
                reason = str(error) if isinstance(error, HardwareError) else f"cannot start a worker: {error}"
                self.refuse_waiting(reason, lambda each: each.worker_group == call.worker_group)
            return
        worker = _Worker(process, call.worker_group, now, subject)
        self._workers.append(worker)
        self._keep(self._start(worker, call.source))

    async def _start(self, worker: _Worker, source: BackendSpec) -> None:
        _, error = await self._exchange(worker, (source, self._options), "start-up", self._limits.start)
        if error is not None:
            self._failed_start[worker.worker_group] = monotonic()
            if worker in self._workers:
                worker.subject = None
                self._kill(worker)
            if not worker.outdated and not any(w.worker_group == worker.worker_group for w in self._workers):
                self.refuse_waiting(str(error), lambda call: call.worker_group == worker.worker_group)
        elif worker.worker_group[1] is Lane.SAMPLE and self.faults and self.faults.is_safe:
            await self._subscribe(worker, self.faults)
        self._release(worker)

    async def _subscribe(self, worker: _Worker, faults: FaultChannel) -> None:
        worker.subject = "subscribing"  # if this call never ends, other workers may still start
        message = ("watch_faults", (faults.descriptor,))
        _, error = await self._exchange(worker, message, worker.subject, self._limits.call)
        faults.note_subscription(error)
        worker.listening = error is None
        for replaced in [each for each in self._workers if each.worker_group == _REPLACED]:
            self._kill(replaced)

    async def _perform(self, worker: _Worker, call: WorkerCall) -> None:
        what = f"{call.subject}: {call.method}"
        try:
            result, error = await self._exchange(
                worker, (call.method, call.arguments), what, call.seconds, expendable=call.lane is Lane.SAMPLE
            )
        except asyncio.CancelledError:
            call.fail(NoAnswerError(f"{what} was cut short by shutdown"))
            raise
        if worker.preempted and isinstance(error, HungError) and worker.process.ended:
            # The chip may only be slow, so the call gets its proper time where it delays no sample.
            call.lane, call.seconds, call.wait, call.started = Lane.PROBE, call.seconds / 2, math.inf, False
            self._enqueue(call)
            self._advance()
            return
        worker.preempted = False
        if error is None:
            self._usual_seconds[call.subject, call.method] = monotonic() - worker.since
        call.on_end(call, error)
        if error is not None:
            call.fail(error)
        elif not call.outcome.done():
            call.outcome.set_result(result)
        self._release(worker)

    async def _exchange(
        self, worker: _Worker, message: object, what: str, seconds: float, *, expendable: bool = False
    ) -> tuple[Any, HardwareError | None]:
        try:
            async with asyncio.timeout(seconds) as deadline:
                worker.deadline = deadline if expendable else None
                result, error, notes = await worker.process.exchange(message)
        except (TimeoutError, EOFError) as failure:
            seconds = seconds if worker.deadline or not expendable else round(monotonic() - worker.since)
            worker.deadline = None
            worker.process.kill()
            await worker.process.wait(self._limits.reap)
            self._kill(worker)
            if isinstance(failure, TimeoutError):
                return None, HungError(f"{what} gave no answer in {seconds:g} s")
            return None, NoAnswerError(f"{what} crashed: its worker {worker.process.cause_of_death}")
        worker.deadline = None
        for note in notes:
            if note not in self._warned:
                log.warning("%s", note)
                self._warned = dict.fromkeys([*self._warned, note][-64:])
        return result, error

    def _release(self, worker: _Worker) -> None:
        if worker in self._workers:
            worker.subject, worker.starting, worker.since = None, False, monotonic()
        self._advance()

    def _kill(self, worker: _Worker) -> None:
        worker.process.kill()
        self._workers.remove(worker)
        self._killed.append(worker)

    def _keep(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work, name="hardware worker")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    @staticmethod
    def _unkillable_error(worker: _Worker) -> NotAttemptedError:
        return NotAttemptedError(
            f"{worker.subject}: not tried: process {worker.process.pid} still hangs in the NPU driver"
        )
