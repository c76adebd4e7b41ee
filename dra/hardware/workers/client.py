"""Lets the event loop call the hardware. Each call runs in a worker and has a deadline."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from dra.hardware.backend import BackendSpec, HardwareOptions
from dra.hardware.workers.fault_events import FaultChannel
from dra.hardware.workers.pool import HungError, Lane, Limits, WorkerCall, WorkerPool
from dra.model.devices import Device, Inventory
from dra.model.health import FaultEvent
from dra.model.readings import Links, Partitions, Reading
from dra.util.errors import HardwareError, NoAnswerError, NotAttemptedError

log = logging.getLogger(__name__)

# Subjects of the calls that no single chip is to blame for.
_GROUPS = "device groups"
_LINKS = "links"


class HardwareClient:
    """Has an async version of each method of Backend. They raise only HardwareError.

    A chip's calls never overlap. A chip whose call hung, or crashed twice running, is stuck: its calls
    fail at once, except `reset`, until it answers a probe.
    """

    def __init__(
        self, options: HardwareOptions, sources: Sequence[BackendSpec], limits: Limits | None = None
    ) -> None:
        self._limits = limits or Limits()
        self._candidates = tuple(sources)
        self._source = self._candidates[0] if len(self._candidates) == 1 else None
        self._resources = contextlib.ExitStack()
        opener = self._candidates[0].descriptors
        inherited = self._resources.enter_context(opener(options)) if opener else {}
        self._pool = WorkerPool(options, self._limits, inherited)
        self._pool.main_backend = self._source.name if self._source else None
        self._discovering = asyncio.Lock()
        self._stuck: dict[str, str] = {}  # the reason, by chip
        self._crashed: set[str] = set()
        self._probes: dict[str, asyncio.Task[None]] = {}

    def watch_faults(self, on_event: Callable[[FaultEvent], None]) -> None:
        """Have each sampling worker that starts from now on pass its backend's fault events on."""
        self._pool.faults = self._resources.enter_context(contextlib.closing(FaultChannel(on_event)))

    async def discover(self) -> Inventory:
        """Find the chips with fresh workers, which load the vendor's library anew. Never raises."""
        async with self._discovering:
            self._pool.renew()
            problems: list[str] = []
            complete = True
            for source in self._candidates:
                found = await self._discover_with(source)
                earlier = tuple(problems)
                problems += (f"{source.name}: {problem}" for problem in found.problems)
                if found.devices:
                    self._source, self._pool.main_backend = source, source.name
                    return Inventory(source.name, found.devices, tuple(problems), found.complete, earlier)
                complete &= found.complete
            return Inventory(None, (), tuple(problems), complete)

    async def read(self, device: Device) -> Reading:
        return cast(Reading, await self._ask_chip("read", device, lane=Lane.SAMPLE))

    async def read_links(self, device: Device) -> Links:
        self._check_not_stuck(device)
        subject = f"{device.name} {_LINKS}"
        return cast(Links, await self._run(self._chosen(), Lane.LINKS, subject, "read_links", device))

    async def partitions(self, device: Device) -> Partitions:
        return cast(Partitions, await self._ask_chip("partitions", device))

    async def create_vnpu(self, device: Device, template: str) -> int:
        return cast(int, await self._ask_chip("create_vnpu", device, template))

    async def destroy_vnpu(self, device: Device, vnpu_id: int) -> None:
        await self._ask_chip("destroy_vnpu", device, vnpu_id)

    async def is_shared(self, device: Device) -> bool:
        return cast(bool, await self._ask_chip("is_shared", device))

    async def set_shared(self, device: Device, shared: bool) -> None:
        await self._ask_chip("set_shared", device, shared)

    async def reset(self, device: Device) -> None:
        await self._run(self._chosen(), Lane.CONTROL, device.name, "reset", device)
        self._pool.renew()  # libdcmi keeps the table of cards that it built at its start
        for name in device.reset_group or (device.name,):
            self._stuck.pop(name, None)

    async def groups(self) -> Mapping[int, tuple[str, ...]]:
        return cast(Mapping[int, tuple[str, ...]], await self._ask_node("groups"))

    async def create_group(self, devices: Sequence[Device]) -> int:
        for device in devices:
            self._check_not_stuck(device)
        return cast(int, await self._ask_node("create_group", tuple(devices)))

    async def destroy_group(self, group_id: int) -> None:
        await self._ask_node("destroy_group", group_id)

    def suspend(self, reason: str) -> None:
        """End the workers, which have the vendor's driver open. Until `resume`, every call fails at once."""
        self._pool.suspend(reason)

    def resume(self) -> None:
        self._stuck.clear()
        self._pool.suspend("")

    @property
    def worker_pids(self) -> list[int]:
        return self._pool.pids

    async def close(self) -> None:
        await self._pool.close()
        probes = list(self._probes.values())
        for probe in probes:
            probe.cancel()
        await asyncio.gather(*probes, return_exceptions=True)
        self._resources.close()

    async def _discover_with(self, source: BackendSpec) -> Inventory:
        problems: list[str] = []

        async def attempt(subject: str, method: str, *arguments: object) -> Any:
            try:
                return await self._run(source, Lane.SAMPLE, subject, method, *arguments)
            except HardwareError as error:
                named = method == "addresses" or subject in str(error)
                problems.append(str(error) if named else f"{subject}: {error}")
                return None

        addresses = await attempt(f"{source.name} chip list", "addresses")
        if not addresses:
            return Inventory(None, (), tuple(problems) or ("found no chips",))
        described = await asyncio.gather(*(attempt(each.name, "describe", each) for each in addresses))
        devices = tuple(filter(None, described))
        if devices:
            devices = await attempt("topology", "connect", devices) or devices
        return Inventory(source.name, tuple(devices), tuple(problems), complete=not problems)

    def _chosen(self) -> BackendSpec:
        if self._source is None:
            raise NotAttemptedError("no backend has found a chip")
        return self._source

    def _check_not_stuck(self, device: Device) -> None:
        if device.name in self._stuck:
            raise NotAttemptedError(self._stuck[device.name])

    async def _ask_chip(self, method: str, device: Device, *more: object, lane: Lane = Lane.CONTROL) -> Any:
        try:
            self._check_not_stuck(device)
            return await self._run(self._chosen(), lane, device.name, method, device, *more)
        except HardwareError as error:
            error.device = device.name
            raise

    async def _ask_node(self, method: str, *arguments: object) -> Any:
        return await self._run(self._chosen(), Lane.CONTROL, _GROUPS, method, *arguments)

    async def _run(
        self, source: BackendSpec, lane: Lane, subject: str, method: str, *arguments: object
    ) -> Any:
        seconds = self._limits.call * source.slowness
        if lane is Lane.PROBE:  # many stuck chips must not keep one that has recovered waiting
            seconds *= max(0.25, min(1, self._limits.probes / len(self._probes)))
        # Nobody's deadline depends on the other calls, and discovery must outlast a slow start-up.
        is_urgent = lane is Lane.CONTROL or (lane is Lane.SAMPLE and method == "read")
        call = WorkerCall(
            source=source,
            lane=lane,
            subject=subject,
            method=method,
            arguments=arguments,
            seconds={"reset": self._limits.reset, "read_links": self._limits.links}.get(method, seconds),
            wait=self._limits.queue if is_urgent else math.inf,
            on_end=self._note_end,
        )
        return await self._pool.run(call)

    def _note_end(self, call: WorkerCall, error: HardwareError | None) -> None:
        device = call.arguments[0] if call.arguments else None
        if not isinstance(device, Device) or call.lane is Lane.LINKS:
            return
        name = device.name
        if not isinstance(error, NoAnswerError):
            self._crashed.discard(name)
            if call.lane is Lane.PROBE and name in self._stuck:
                del self._stuck[name]
                log.info("%s answers again", name)
        elif not isinstance(error, HungError) and name not in self._crashed:
            self._crashed.add(name)  # once can be the kernel's out-of-memory killer, or another chip's doing
        elif name not in self._stuck:
            log.warning("%s; not calling this chip until it answers a probe", error)
            self._stuck[name] = f"{error}, and the chip has not answered since"
            self._pool.refuse_waiting(
                self._stuck[name],
                lambda each: each.arguments[:1] == (device,) and each.method != "reset",
            )
            if name not in self._probes:
                self._probes[name] = asyncio.create_task(self._probe(device), name=f"probe {name}")

    async def _probe(self, device: Device) -> None:
        try:
            while device.name in self._stuck:
                await asyncio.sleep(self._limits.probe_pause)
                if device.name in self._stuck:
                    with contextlib.suppress(HardwareError):
                        await self._run(self._chosen(), Lane.PROBE, device.name, "read", device)
        finally:
            del self._probes[device.name]
