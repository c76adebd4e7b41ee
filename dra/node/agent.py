"""The node agent: it discovers the chips, builds the driver for them, and starts it."""

import asyncio
import dataclasses
import logging
import os
from collections.abc import Sequence

from dra.allocation.checkpoint.files import Checkpoint
from dra.allocation.store import ClaimStore
from dra.hardware.backend import HardwareOptions
from dra.kube.client import Client
from dra.kube.events import EventRecorder
from dra.model.conditions import ConditionType
from dra.model.node import NodeState
from dra.model.options import DriverMode, NodeOptions
from dra.model.readings import Links
from dra.model.reports import Event, Observer, Report
from dra.node import locks
from dra.node.conditions import Conditions
from dra.node.config_watcher import ConfigWatcher
from dra.node.context import NodeContext
from dra.node.controllers.npunode import NpuNodeController
from dra.node.drivers.base import Driver
from dra.node.drivers.build import build_driver
from dra.node.health_monitor import HealthMonitor
from dra.node.requests import SavedRequests
from dra.node.sampler import Sampler
from dra.node.state import node_state
from dra.util.clock import Clock
from dra.util.saved_state import SavedState
from dra.util.tasks import Signal, Tasks
from dra.vendors import registry
from dra.vendors.spec import VendorSpec

log = logging.getLogger(__name__)
TICK_SECONDS = 0.5  # between looks at the configuration files
_REFRESH_SECONDS = 10.0
_FIRST_SAMPLE_SECONDS = 8.0  # a chip is withheld until it answers, so a slow one is worth a wait
_SETTLE_SECONDS = 0.05  # lets a prepare finish first, and a burst of changes be published once


class NodeAgent:
    """Runs the driver core for the daemon."""

    def __init__(
        self, options: NodeOptions, hardware: HardwareOptions, clock: Clock | None = None, version: str = ""
    ) -> None:
        """Check every input and lock the state directory, so that a mistake changes nothing."""
        self._observers: Sequence[Observer] = ()
        self._broken_observers: set[int] = set()
        self._config_problems: set[str] = set()
        self._host = registry.host(hardware)
        clock, tasks, changed = clock or Clock(), Tasks(), Signal()
        config = ConfigWatcher(options, changed)
        client = registry.hardware_client(dataclasses.replace(hardware, host_name=options.node_name))
        self._allocates = options.driver != DriverMode.OBSERVE_ONLY
        self._lock = locks.lock(options.state_dir, "--state-dir") if self._allocates else None
        saved = SavedState(options.devices_file)
        conditions = Conditions(changed)
        sampler = Sampler(client, tasks, clock, options.interval, options.link_interval)
        health = HealthMonitor(
            config=config,
            saved=saved,
            clock=clock,
            tasks=tasks,
            sampler=sampler,
            conditions=conditions,
            on_event=self._health_changed,
            on_failure=changed,
            release_command=options.release_command,
        )
        self.context = NodeContext(
            options=options,
            clock=clock,
            tasks=tasks,
            report=self._report,
            changed=changed,
            conditions=conditions,
            config=config,
            hardware=client,
            sampler=sampler,
            health=health,
            store=ClaimStore(Checkpoint(options.state_dir), clock, changed),
            requests=SavedRequests(saved, changed),
            saved=saved,
        )
        self._client: Client | None = None
        self._events: EventRecorder | None = None
        self._version = version
        self._npu_node: NpuNodeController | None = None
        self.driver: Driver | None = None  # until a chip is found

    async def connect(self) -> None:
        if self.context.options.use_api:
            self._client = await Client.connect(self.context.options.kubeconfig)

    async def start(self, observers: Sequence[Observer]) -> None:
        node, options, tasks = self.context, self.context.options, self.context.tasks
        self._observers = observers
        if self._client and self._allocates:
            self._events = EventRecorder(self._client, options.node_name)
            tasks.keep_running("recording events", self._events.run())
            self._npu_node = NpuNodeController(
                node, self._host, self._client, lambda: self.driver, self._version
            )
            self._npu_node.start_watching()
        node.hardware.watch_faults(node.health.observe_event)
        await node.sampler.discover()
        await node.sampler.sample_all(node.health.observe, _FIRST_SAMPLE_SECONDS)
        if self._npu_node:
            await self._npu_node.start()
        self._start_driver()
        self._report(self.state())
        self._publish()
        if self.driver:
            await self.driver.keep_sockets()  # at start-up, a socket that cannot be made is fatal
        tasks.keep_running("discovering", node.sampler.keep_discovering(self._refresh))
        tasks.keep_running("saving the chips' state", node.saved.run())
        tasks.keep_running("saving the configuration", node.config.last_good.run())
        tasks.keep_running("reconciling", self._reconcile())
        tasks.repeat("sampling", self._sample, options.interval, delay=options.interval)
        tasks.repeat("reloading the configuration", self._reload, TICK_SECONDS, delay=TICK_SECONDS)
        tasks.repeat("reading the host's files", self._refresh, _REFRESH_SECONDS, delay=_REFRESH_SECONDS)
        tasks.repeat("keeping sockets", self._keep_sockets, 2 * TICK_SECONDS)
        if options.link_interval:
            tasks.keep_running("reading links", node.sampler.keep_reading_links(self._links_read))

    async def stop(self) -> None:
        await self.context.tasks.close(loops_only=True)
        if self.driver:
            await self.driver.stop()
        await self.context.tasks.close()
        if self.driver:
            await self.context.saved.flush()
            await self.context.config.last_good.flush()

    async def close(self) -> None:
        """Call this last: the locks keep a successor out until every file has been written."""
        await self.context.hardware.close()
        if self._client:
            await self._client.close()
        if self.driver:
            self.driver.close()
        if self._lock is not None:
            os.close(self._lock)

    def state(self) -> NodeState:
        return node_state(self.context, self.driver)

    def revision(self) -> int:
        """Return a number that changes with the claims held, a moment before the change is reported."""
        return self.context.store.revision

    def _find_vendor(self) -> VendorSpec | None:
        """With no chip in sight, the checkpoint names the vendor: its claims must still be released."""
        names = list(self.context.sampler.devices)
        if not names and self._allocates:
            records = Checkpoint(self.context.options.state_dir).readable()
            names = [share.device for record in records for share in record.claim.shares]
        return next(filter(None, map(registry.for_device, names)), None)

    def _start_driver(self) -> None:
        if vendor := self._find_vendor():
            driver = build_driver(self.context, vendor, self._host, self._client)
            driver.start()
            self.driver = driver

    async def _sample(self) -> None:
        node = self.context
        await node.sampler.sample(node.health.observe)
        if self.driver is None and node.sampler.samples:
            with node.conditions.attempt(ConditionType.DRIVER_STARTED):
                self._start_driver()
        node.changed()
        state = self.state()
        if self._npu_node:
            self._npu_node.sampled(state)
        self._report(state)

    def _links_read(self, name: str, links: Links) -> None:
        self.context.health.observe_links(name, links)
        known = self.driver.devices.by_name.get(name) if self.driver else None
        if self.driver and known and links.switch_id not in (None, known.switch_id):
            self.driver.refresh()

    async def _reconcile(self) -> None:
        while True:
            await self.context.changed.wait()
            await asyncio.sleep(_SETTLE_SECONDS)
            self._publish()

    def _publish(self) -> None:
        problems = set(self.context.config.problems.values())
        for message in sorted(problems - self._config_problems):
            self._report(Event("ConfigInvalid", message))
        self._config_problems = problems
        if self.driver:
            self.driver.reconcile()
        if self._npu_node:
            self._npu_node.reconcile()

    async def _reload(self) -> None:
        if await self.context.config.reload():
            await self._refresh()

    async def _refresh(self) -> None:
        if self.driver:
            self.driver.refresh()

    async def _keep_sockets(self) -> None:
        if self.driver:
            with self.context.conditions.attempt(ConditionType.SOCKETS_READY):
                await self.driver.keep_sockets()

    def _health_changed(self, event: Event) -> None:
        holders = self.driver.pods_on(event.device) if self.driver and event.device else ()
        self._report(dataclasses.replace(event, pods=tuple(pod for _, pod in holders)))
        self.context.changed()

    def _report(self, report: Report) -> None:
        if self._events and isinstance(report, Event):
            self._events.add(report)
        for index, observer in enumerate(self._observers):
            try:
                observer.observe(report)
            except Exception:  # watching must never cost an allocation
                if index not in self._broken_observers:
                    log.exception("%s failed; its later failures are not logged", type(observer).__name__)
                self._broken_observers.add(index)
