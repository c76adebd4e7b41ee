"""Runs background tasks, and gives them signals and locks."""

import asyncio
import contextlib
import logging
import signal
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable
from typing import Any, TypeVar

log = logging.getLogger(__name__)
_Result = TypeVar("_Result")


class Tasks:
    """Runs background tasks, logs their failures, and ends them with their owner."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._loops: set[asyncio.Task[None]] = set()

    def spawn(self, name: str, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def keep_running(self, name: str, loop: Coroutine[Any, Any, None]) -> None:
        self._loops.add(self.spawn(name, loop))

    @property
    def stopped(self) -> list[str]:
        """Loops that died, which only a restart brings back."""
        return sorted(task.get_name() for task in self._loops if task.done() and not task.cancelled())

    def repeat(
        self, name: str, work: Callable[[], Awaitable[None]], seconds: float, delay: float = 0
    ) -> None:
        """On a fixed cadence, skipping the beats that slow work misses. A period of 0 makes no pause."""

        async def loop() -> None:
            clock = asyncio.get_running_loop().time
            first = clock() + delay
            await asyncio.sleep(delay)
            while True:
                await work()
                await asyncio.sleep(seconds - max(clock() - first, 0) % seconds if seconds else 0)

        self.keep_running(name, loop())

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            log.error("%s failed", task.get_name(), exc_info=task.exception())

    async def close(self, *, loops_only: bool = False) -> None:
        tasks = self._loops if loops_only else self._tasks
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Signal:
    """Wakes one loop; any number of calls while it is busy wake it once."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.calls = 0

    def __call__(self) -> None:
        self.calls += 1
        self._event.set()

    async def wait(self, seconds: float | None = None) -> None:
        await wait_for(self._event.wait, seconds)
        self._event.clear()


async def wait_for(condition: Callable[[], Awaitable[object]], seconds: float | None) -> None:
    """Wait for it, but no longer than this."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await condition()


class Locks:
    """A lock for each key, kept only while someone wants it."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, asyncio.Lock] = {}
        self._users: Counter[Hashable] = Counter()

    def is_held(self, key: Hashable) -> bool:
        return key in self._locks

    @contextlib.asynccontextmanager
    async def hold(self, key: Hashable) -> AsyncIterator[None]:
        lock = self._locks.setdefault(key, asyncio.Lock())
        self._users[key] += 1
        try:
            async with lock:
                yield
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key], self._locks[key]

    @contextlib.asynccontextmanager
    async def hold_all(self, keys: Iterable[int]) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            for key in sorted(set(keys)):  # one order for everyone, so no deadlock
                await stack.enter_async_context(self.hold(key))
            yield


def run_until_signalled(work: Coroutine[Any, Any, None]) -> None:
    """SIGTERM or SIGINT cancels the work, once: a second signal does not cut its clean-up short."""

    async def main() -> None:
        task = asyncio.create_task(work)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(main())
