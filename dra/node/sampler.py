"""Finds the chips and keeps a fresh reading of each."""

import asyncio
import dataclasses
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from dra.hardware.workers.client import HardwareClient
from dra.model.devices import Device, Inventory
from dra.model.readings import Links, Reading, Vnpu
from dra.node.recent_readings import RecentReadings
from dra.util.clock import Clock
from dra.util.errors import HardwareError, UnsupportedError
from dra.util.tasks import Signal, Tasks

log = logging.getLogger(__name__)
_LASTING = (
    *("super_pod_id", "super_device_id"),
    *("uuid", "memory_total_bytes", "pci_bus_id", "numa_node", "pcie_root", "partitioning"),
)
_MISSES = 3  # samples after which a reading is no longer served
_LEAST_LIFETIME = 3.0  # seconds; moving to another worker must not look like a miss
_SEARCH_AGAIN = 15.0  # seconds at most, while no chip answers
_SEARCH_ANYWAY = 300.0  # a driver can be upgraded, or its die mode changed, under us


@dataclass(frozen=True, slots=True)
class Sample:
    """One successful reading of a chip."""

    reading: Reading
    at: float  # Unix seconds
    began: float  # monotonic
    seconds: float


def _completed(device: Device, before: Device | None) -> Device:
    """Fill the gaps that a failed call left in a new description from the earlier one."""
    gaps = (name for name in _LASTING if before and getattr(device, name) is None)
    return dataclasses.replace(device, **{name: getattr(before, name) for name in gaps})


class Sampler:
    """Discovers and reads the chips through the hardware workers."""

    def __init__(
        self, hardware: HardwareClient, tasks: Tasks, clock: Clock, interval: float, link_interval: float
    ) -> None:
        self._hardware = hardware
        self._tasks = tasks
        self._clock = clock
        self.interval = interval
        self._link_interval = link_interval
        self._links: dict[str, tuple[Links, float]] = {}
        self._busy: dict[str, asyncio.Task[None]] = {}  # the read of each chip that is under way
        self._failing: set[str] = set()
        self._search_now = Signal()
        self._links_wanted: set[str] = set()  # out of turn
        self._links_now = Signal()
        self.paused = False  # nothing is asked of the chips
        self.reads_links = bool(link_interval)
        self.inventory: Inventory | None = None
        self.devices: dict[str, Device] = {}  # every chip found since start
        self.backend: str | None = None
        self.samples: dict[str, Sample] = {}
        self.recent = RecentReadings(clock)
        # Each chip's vNPUs and when they were read. They never expire: a silent chip still has them.
        self.last_vnpus: dict[str, tuple[tuple[Vnpu, ...], float]] = {}
        self.reads: Counter[str] = Counter()  # that have ended, with or without an answer
        self.errors: Counter[tuple[str, str]] = Counter()

    def pause(self) -> None:
        """What was read until now must not count for the driver that comes next."""
        self.paused = True
        self.samples.clear()
        self.devices = {name: dataclasses.replace(e, driver_version=None) for name, e in self.devices.items()}

    def reading(self, name: str) -> Reading | None:
        sample = self.samples.get(name)
        lifetime = max(_MISSES * self.interval, _LEAST_LIFETIME)
        return (
            sample.reading
            if sample and self._clock.monotonic() - sample.began - sample.seconds < lifetime
            else None
        )

    def links(self, name: str) -> Links | None:
        links, at = self._links.get(name, (None, 0.0))
        is_fresh = self._clock.monotonic() - at < max(_MISSES * self._link_interval, _LEAST_LIFETIME)
        return links if is_fresh and self.reading(name) else None

    def is_lost(self, name: str) -> bool:
        inventory = self.inventory
        if self.reading(name) or not inventory or not inventory.complete:
            return False
        return all(device.name != name for device in inventory.devices)

    async def discover(self) -> None:
        inventory = None if self.paused else await self._hardware.discover()
        if inventory is None or self.paused:
            return
        if self.inventory is None or (inventory.problems, inventory.backend) != (
            self.inventory.problems,
            self.inventory.backend,
        ):
            for problem in inventory.problems:
                log.warning("%s", problem)
            if not inventory.devices:
                log.warning("no NPU was found; still looking")
        if new := [device.name for device in inventory.devices if device.name not in self.devices]:
            log.info("found %s through the %s backend", ", ".join(new), inventory.backend)
        if not inventory.devices or not inventory.complete:
            self.errors["", "discover"] += 1
        found = {
            device.name: _completed(device, self.devices.get(device.name)) for device in inventory.devices
        }
        merged = self.devices | found if inventory.complete else found | self.devices  # keep a known topology
        for name, device in found.items():  # one dead chip must not hide that the others have a new driver
            version = device.driver_version or merged[name].driver_version
            merged[name] = dataclasses.replace(merged[name], driver_version=version)
        self.devices = dict(sorted(merged.items(), key=lambda item: item[1].physical_id))
        self.inventory, self.backend = inventory, inventory.backend or self.backend

    async def keep_discovering(self, on_change: Callable[[], Awaitable[None]]) -> None:
        """Fresh workers load a driver that was installed or upgraded under us."""
        attempt = 0
        while True:
            if self._is_all_well():
                attempt = 0
                await self._search_now.wait(_SEARCH_ANYWAY)
            if not self._is_all_well():
                # While some chip answers the driver is there, and looking for it costs a new worker.
                longest = _SEARCH_ANYWAY if any(map(self.reading, self.devices)) else _SEARCH_AGAIN
                attempt = min(attempt + 1, 10)
                await asyncio.sleep(2.0)  # a flapping chip must not cause a search at every sample
                await self._search_now.wait(min(2.0**attempt, longest) - 2.0)
            await self.discover()
            await on_change()

    def _is_all_well(self) -> bool:
        inventory = self.inventory
        return bool(inventory and inventory.devices and inventory.complete and not self._failing)

    async def sample(self, on_sample: Callable[[str, Reading | None], None]) -> None:
        """Read each chip once. A slow chip is not waited for long, and its reading counts when it comes."""
        due = [name for name in self.devices if name not in self._busy]
        await self._sample(due, on_sample, min(max(self.interval / 2, 0.5), 3.0))

    async def sample_all(self, on_sample: Callable[[str, Reading | None], None], seconds: float) -> None:
        """Wait this long for one more read of every chip, also of one that is being read already."""
        await self._sample(list(self.devices), on_sample, seconds)

    async def _sample(
        self, names: list[str], on_sample: Callable[[str, Reading | None], None], seconds: float
    ) -> None:
        if names and not self.paused:
            await asyncio.wait([self.sample_one(name, on_sample) for name in names], timeout=seconds)

    def sample_one(self, name: str, on_sample: Callable[[str, Reading | None], None]) -> asyncio.Task[None]:
        """Start to read one chip, unless it is being read. Return the read that is under way."""
        if name not in self._busy:
            read = self._read(self.devices[name], on_sample)
            self._busy[name] = self._tasks.spawn(f"sampling {name}", read)
        return self._busy[name]

    async def _read(self, device: Device, on_sample: Callable[[str, Reading | None], None]) -> None:
        name, began, reading = device.name, self._clock.monotonic(), None
        try:
            reading = await self._hardware.read(device)
        except HardwareError as error:
            if self.paused:
                return
            self.errors[name, "read"] += 1
            if name not in self._failing:
                log.warning("cannot read %s: %s", name, error)
                self._failing.add(name)
                if len(self._failing) in (1, len(self.devices)):
                    self._search_now()
        else:
            if self.paused:
                return
            if name in self._failing:
                log.info("%s answers again", name)
                self._failing.discard(name)
            self.errors.update((name, call) for call in reading.failed_calls)
            if reading.partitions:
                self.last_vnpus[name] = reading.partitions.vnpus, began
            self.recent.add(name, reading)
            self.samples[name] = Sample(reading, self._clock.time(), began, self._clock.monotonic() - began)
            if name in self._links_wanted:
                self._links_now()
        finally:
            del self._busy[name]
            self.reads[name] += 1
        on_sample(name, reading)

    def read_links_soon(self, name: str) -> None:
        self._links_wanted.add(name)
        self._links_now()

    async def keep_reading_links(self, on_links: Callable[[str, Links], None]) -> None:
        while True:
            began = self._clock.monotonic()
            for name in list(self.devices):
                await self._read_links(name, on_links)
            period = self._link_interval if self.samples else min(self._link_interval, self.interval)
            due = max(began + period, self._clock.monotonic() + period / 10)
            while (left := due - self._clock.monotonic()) > 0:
                await self._links_now.wait(left)
                for name in sorted(self._links_wanted):
                    await self._read_links(name, on_links)

    async def _read_links(self, name: str, on_links: Callable[[str, Links], None]) -> None:
        if not self.reading(name):
            self._links_wanted.add(name)  # its next turn can be a minute away
            return
        self._links_wanted.discard(name)
        try:
            links = await self._hardware.read_links(self.devices[name])
        except UnsupportedError:
            pass
        except HardwareError:
            self.errors[name, "read_links"] += 1
        else:
            self.errors.update((name, call) for call in links.failed_calls)
            self._links[name] = links, self._clock.monotonic()
            on_links(name, links)
