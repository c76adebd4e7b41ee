"""Follows the Node's allocatable counts, which are all that the scheduler knows of a device plugin."""

import asyncio
from collections.abc import Callable, Mapping, Set

from dra.kube.client import CORE_API, ApiError, Client, object_path
from dra.kube.quantity import quantity
from dra.util.clock import Clock
from dra.util.tasks import Signal

POLL_SECONDS = 1.0
LONGEST_SECONDS = 20.0  # kubelet writes the counts every 10 s


class NodeAllocatable:
    """Until the counts drop, the scheduler sends pods here, and kubelet fails them for good."""

    def __init__(self, client: Client, node: str, on_change: Callable[[], None], clock: Clock) -> None:
        self._clock = clock
        self._client = client
        self._path = object_path(CORE_API, "nodes", node)
        self._on_change = on_change
        self._offered: Mapping[str, int] = {}
        self._waiting: dict[str, float] = {}  # since when each withheld chip may still be counted
        self._wake = Signal()
        self.left_out: set[str] = set()  # the withheld chips that the counts no longer include

    def expect(self, offered: Mapping[str, int], withheld: Set[str]) -> None:
        """`offered` is the number of healthy devices that kubelet was given, by resource."""
        self._offered = offered
        self.left_out &= withheld
        now = self._clock.monotonic()
        self._waiting = {name: self._waiting.get(name, now) for name in withheld - self.left_out}
        if self._waiting:
            self._wake()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            while self._waiting:
                has_dropped, now = await self._has_dropped(), self._clock.monotonic()
                for name, since in list(self._waiting.items()):
                    if has_dropped or now - since > LONGEST_SECONDS:
                        del self._waiting[name]
                        self.left_out.add(name)
                        self._on_change()
                if self._waiting:
                    await asyncio.sleep(POLL_SECONDS)

    async def _has_dropped(self) -> bool:
        try:
            counts = (await self._client.get(self._path)).get("status", {}).get("allocatable", {})
        except ApiError:
            return False
        return all(quantity(counts.get(resource, 0)) <= count for resource, count in self._offered.items())
