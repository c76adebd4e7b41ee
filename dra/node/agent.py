"""The core as the program sees it: start it, ask for its state, stop it."""

import dataclasses
import logging
import os
import time
from collections import defaultdict
from collections.abc import Sequence

from dra.allocation.checkpoint.files import Checkpoint
from dra.allocation.store import ClaimStore
from dra.hardware.backend import HardwareOptions
from dra.hardware.vendor import Host
from dra.hardware.workers.client import HardwareClient
from dra.kube.client import Client
from dra.kube.events import EventRecorder
from dra.model.claims import Claim, PodRef
from dra.model.devices import Device, Mode
from dra.model.node import DeviceState, NodeState
from dra.model.options import DriverMode, NodeOptions
from dra.model.pods import Pod
from dra.model.readings import Reading
from dra.model.reports import Event, Observer, Report
from dra.node import locks
from dra.node.config_watcher import ConfigWatcher
from dra.node.duties import Duties, pods_of, tenants
from dra.node.kube.claims import Claims
from dra.node.kube.informers import NodeInformers
from dra.node.kube.own_node import OwnNode
from dra.node.kube.pods import Pods
from dra.node.problem import Problem
from dra.node.sampler import Sampler
from dra.node.stock import Stock
from dra.policy.health import HealthTracker
from dra.util.tasks import Tasks
from dra.vendors import registry
from dra.vendors.ascend.vcannrt import SoftFiles

log = logging.getLogger(__name__)
TICK_SECONDS = 0.5
_SURVEY_SECONDS = 10.0


class NodeAgent:
    def __init__(self, options: NodeOptions, hardware_options: HardwareOptions) -> None:
        """Checks every input and takes the state directory, so that a mistake changes nothing."""
        self._options = options
        self._observers: Sequence[Observer] = ()
        self._broken_observers: set[int] = set()
        self._tasks = Tasks()
        self._configuration = ConfigWatcher(options, self._report)
        self._hardware = HardwareClient(hardware_options)
        self._lock = (
            locks.lock(options.state_dir, "--state-dir")
            if options.driver != DriverMode.OBSERVE_ONLY
            else None
        )
        simulated = self._hardware.simulated
        self._host = Host(
            hardware_options.stand_in_root if simulated else hardware_options.host_root, simulated
        )
        self._sampler = Sampler(self._hardware, self._tasks, options.interval, options.link_interval)
        self._checkpoint = Checkpoint(options.state_dir)
        self._store = ClaimStore(self._checkpoint)
        self._soft = SoftFiles(options.state_dir, self._host)
        self._verdicts: defaultdict[str, HealthTracker] = defaultdict(HealthTracker)
        self._client: Client | None = None
        self._cluster: NodeInformers | None = None
        self._events: EventRecorder | None = None
        self._stock: Stock | None = None
        self._duties: Duties | None = None
        self._problem = Problem()
        self._surveyed_at = 0.0
        self._causes: object = None

    async def connect(self) -> None:
        if self._options.use_api:
            self._client = await Client.connect(self._options.kubeconfig)

    async def start(self, observers: Sequence[Observer]) -> None:
        self._observers = observers
        if self._client and self._options.driver != DriverMode.OBSERVE_ONLY:
            self._events = EventRecorder(self._client, self._options.node_name)
            self._tasks.keep_running("recording events", self._events.run())
        await self._sampler.discover()
        await self._sampler.sample(self._judge)  # a sick chip must not be offered even briefly
        self._begin_duties()
        self._report(self.state())
        self._show()
        if self._duties and self._duties.driver:
            await self._duties.driver.keep()  # at start-up, a socket that cannot be made is fatal
        self._tasks.keep_running("discovering", self._sampler.keep_discovering(self._survey))
        self._tasks.repeat("sampling", self._sample, self._options.interval, delay=self._options.interval)
        self._tasks.repeat("keeping in step", self._tick, TICK_SECONDS, delay=0.05)
        self._tasks.repeat("keeping sockets", self._keep_sockets, 2 * TICK_SECONDS)
        if self._options.link_interval:
            self._tasks.keep_running("reading links", self._sampler.keep_reading_links())

    async def stop(self) -> None:
        await self._tasks.close(loops_only=True)
        if self._duties:
            await self._duties.stop()
        await self._tasks.close()

    async def close(self) -> None:
        """Last of all: the locks keep a successor out until every file has been written."""
        await self._hardware.close()
        if self._client:
            await self._client.close()
        if self._duties:
            self._duties.unlock()
        if self._lock is not None:
            os.close(self._lock)

    def _begin_duties(self) -> None:
        """With no chip in sight, an earlier run's claims must still be released."""
        options, names = self._options, set(self._sampler.devices)
        if not names and options.driver != DriverMode.OBSERVE_ONLY:
            names = {share.device for record in self._checkpoint.readable() for share in record.claim.shares}
        if not names:
            return
        vendor = registry.for_device(min(names), self._host)
        stock = Stock(
            options=options,
            host=self._host,
            vendor=vendor,
            sampler=self._sampler,
            store=self._store,
            configuration=self._configuration,
            verdicts=self._verdicts,
            notify=self._report,
        )
        cluster = None
        if client := self._client:
            pods = Pods(client, options.node_name, self._pod_changed)
            node = OwnNode(client, options.node_name, self._configuration.use_labels)
            cluster = NodeInformers(
                client, node, pods, Claims(client, pods, vendor.driver_name, options.node_name)
            )
        self._duties = Duties(
            options=options,
            hardware=self._hardware,
            sampler=self._sampler,
            stock=stock,
            store=self._store,
            soft=self._soft,
            verdicts=self._verdicts,
            cluster=cluster,
            tasks=self._tasks,
            report=self._report,
        )
        self._stock, self._cluster = stock, cluster
        self._survey()
        if cluster:
            self._tasks.keep_running("watching pods", cluster.pods.watch.run())
            if options.driver == DriverMode.DRA or options.label_node:
                self._tasks.keep_running("watching the node", cluster.node.watch.run())
            if options.label_node:
                self._tasks.keep_running("labelling the node", cluster.node.keep_labels())

    async def _sample(self) -> None:
        await self._sampler.sample(self._judge)
        if self._duties is None and self._sampler.samples:
            with self._problem.attempt():
                self._begin_duties()
        self._show()
        self._report(self.state())

    async def _tick(self) -> None:
        """Show a change without waiting for the next sample, which shows everything anyway."""
        if await self._configuration.reload() or time.monotonic() - self._surveyed_at > _SURVEY_SECONDS:
            self._survey()
        if (stock := self._stock) and self._duties:
            causes = (
                (self._surveyed_at, self._store.revision, self._configuration.defaults),
                (
                    self._cluster and self._cluster.node.known,
                    self._duties.foreign and self._duties.foreign.has_looked,
                ),
                (set(stock.resetting), stock.sharing_problem, stock.rival),
                [verdict.sick for verdict in self._verdicts.values()],
            )
            if causes != self._causes:
                self._causes = causes
                self._show()

    async def _keep_sockets(self) -> None:
        if self._duties:
            await self._duties.keep_sockets()

    def _survey(self) -> None:
        self._surveyed_at = time.monotonic()
        if stock := self._stock:
            stock.survey()
            if self._cluster and stock.devices:
                self._cluster.node.want_labels(stock.vendor.node_labels(list(stock.devices.values())))

    def _show(self) -> None:
        """Tell the scheduler and kubelet how things stand."""
        if self._stock and self._duties and self._duties.driver:
            verdicts = {
                name: (self._healthy(name), self._verdicts[name].reason) for name in self._stock.devices
            }
            # The node's labels choose the modes, so until they are known any offer would be a guess.
            is_guess = (
                self._options.driver == DriverMode.DRA and self._cluster and not self._cluster.node.known
            )
            self._duties.driver.show([] if is_guess else self._stock.offers(), verdicts)

    def _healthy(self, name: str) -> bool | None:
        return self._verdicts[name].healthy(fresh=self._sampler.reading(name) is not None)

    def _judge(self, name: str, reading: Reading | None) -> None:
        verdict = self._verdicts[name]
        was_sick = verdict.sick
        verdict.update(reading, self._configuration.config.health)
        if verdict.sick != was_sick:
            pods = tuple(pod for _, pod in tenants(name, self._store, self._cluster))
            if verdict.sick:
                self._report(
                    Event("DeviceUnhealthy", f"{name} is unhealthy: {verdict.reason}", True, name, pods)
                )
            else:
                self._report(Event("DeviceRecovered", f"{name} is healthy again", False, name, pods))

    def _pod_changed(self, pod: Pod) -> None:
        if self._duties and self._duties.foreign:
            self._duties.foreign.pod_changed(pod)
        self._report(pod)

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

    def revision(self) -> int:
        """Changes with the claims held, which is a moment before the change is reported."""
        return self._store.revision

    def state(self) -> NodeState:
        devices = self._stock.devices if self._stock else self._sampler.devices
        return NodeState(
            name=self._options.node_name,
            taken_at=time.time(),
            interval=self._options.interval,
            driver=self._options.driver,
            backend=self._sampler.backend,
            searched=self._sampler.inventory is not None,
            devices=tuple(map(self._device_state, devices.values())),
            claims=tuple(map(self._with_current_pods, self._store.claims())),
            pods=dict(self._cluster.pods.by_uid) if self._cluster else {},
            errors=dict(self._sampler.errors),
            config_ok=self._configuration.ok,
            not_ready=tuple(self._why_not_ready()),
            not_alive=tuple(f"stopped {name}" for name in self._tasks.stopped),
        )

    def _with_current_pods(self, claim: Claim) -> Claim:
        pods = tuple(PodRef(pod.name, pod.uid) for pod in pods_of(claim, self._cluster))
        return dataclasses.replace(claim, pods=pods) if pods and pods != claim.pods else claim

    def _device_state(self, device: Device) -> DeviceState:
        name, stock, sample = device.name, self._stock, self._sampler.samples.get(device.name)
        offer = stock.offer(name) if stock and self._options.driver != DriverMode.OBSERVE_ONLY else None
        setting = offer.sharing if offer else stock.held_as(name) if stock else None
        is_ours_soft = offer and offer.sharing.mode is Mode.SOFT
        return DeviceState(
            device=device,
            mode=setting.mode if setting else None,
            policy=setting.policy if setting else None,
            share_count=self._options.share_count,
            reading=self._sampler.reading(name),
            sampled_at=sample.at if sample else None,
            sample_seconds=sample.seconds if sample else None,
            links=self._sampler.links(name),
            healthy=self._healthy(name),
            health_reason=self._verdicts[name].reason,
            schedulable=offer.taint is None if offer else None,
            withheld_reason=offer.taint_message if offer else "",
            resource_name=stock.vendor.resource_name(device) if stock else "",
            stats_file=self._soft.stats_file(device) if is_ours_soft else None,
        )

    def _why_not_ready(self) -> list[str]:
        inventory = self._sampler.inventory
        if inventory is None:
            return ["looking for NPUs"]
        if not inventory.devices and not any(map(self._sampler.reading, self._sampler.devices)):
            return ["no NPU was found", *inventory.problems]
        return self._duties.problems() if self._duties else [self._problem.text or "no chip has answered yet"]
