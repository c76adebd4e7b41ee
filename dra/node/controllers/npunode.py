"""Answers the node's NpuNode: it reports what people did, and says how the node stands."""

import dataclasses
from collections.abc import Callable

from dra.hardware.vendor import Host
from dra.kube import kubeconfig
from dra.kube.client import Client
from dra.model.holders import UnknownCause
from dra.model.node import NodeState
from dra.model.node_status import NpuNodeStatus
from dra.model.reports import Event
from dra.node.context import NodeContext
from dra.node.controllers.maintenance import MaintenanceController
from dra.node.drivers.base import Driver
from dra.node.host_software import HostSoftware
from dra.node.kube.own_npunode import OwnNpuNode
from dra.node.state import node_state
from dra.policy.maintenance import CordonChange, cordon_changes
from dra.policy.node_status import node_status

_ROUND_SECONDS = 0.25
STARTUP_SECONDS = 15.0  # for so long, a daemon that is not ready yet leaves the last status as it is
_SOFTWARE_SECONDS = 10.0


class NpuNodeController:
    """Runs with or without a driver, so that a node whose chips have gone says so."""

    def __init__(
        self, node: NodeContext, host: Host, client: Client, driver: Callable[[], Driver | None], version: str
    ) -> None:
        self._node = node
        self._driver = driver
        self._version = version
        self._starting_until = node.clock.monotonic() + STARTUP_SECONDS
        self._round: tuple[NodeState, int, float] | None = None
        self._software = HostSoftware(node, host, client)
        self._maintenance = MaintenanceController(node, self._software, driver)
        self._own = OwnNpuNode(node, client, self._describe, self._has_npus)

    def _has_npus(self) -> bool:
        return bool(self._node.sampler.devices or self._software.installation)

    def start_watching(self) -> None:
        self._maintenance.restore()
        self._node.tasks.keep_running("watching the NpuNode", self._own.watch())

    async def start(self) -> None:
        await self._own.wait_until_listed()
        await self._software.refresh()
        self._starting_until = self._node.clock.monotonic() + STARTUP_SECONDS
        self._node.tasks.keep_running("writing the NpuNode", self._own.keep_status())
        self._node.tasks.keep_running("following maintenance", self._maintenance.run())
        self._node.tasks.repeat(
            "reading the host's versions", self._software.refresh, _SOFTWARE_SECONDS, _SOFTWARE_SECONDS
        )

    def sampled(self, state: NodeState) -> None:
        """The status that follows a round of samples can use that round's state, if nothing has changed."""
        self._round = state, self._node.changed.calls, self._node.clock.monotonic() + _ROUND_SECONDS

    def _state(self) -> NodeState:
        node, latest, self._round = self._node, self._round, None
        if latest and latest[1] == node.changed.calls and node.clock.monotonic() < latest[2]:
            return latest[0]
        return node_state(node, self._driver())

    def reconcile(self) -> None:
        self._announce()
        self._own.wake()
        self._maintenance.wake()

    def _announce(self) -> None:
        requests, driver = self._node.requests, self._driver()
        before, after = requests.announced, requests.spec
        # Each Event names the chip's pods, so it waits for their list.
        if before == after or not (driver and driver.foreign and driver.foreign.has_listed):
            return
        for change in cordon_changes(before, after, driver.devices.by_name):
            self._cordon_changed(change, driver)
        for uid, eviction in after.evictions.items():
            if uid not in before.evictions:
                pod = eviction.pod
                for name in eviction.devices:
                    message = f"evicted pod {pod.namespace}/{pod.name} from {name}, drained {eviction.action}"
                    self._node.report(Event("PodEvicted", message, device=name, pods=(pod,)))
        requests.set_announced(after)

    def _cordon_changed(self, change: CordonChange, driver: Driver) -> None:
        name, health = change.device, self._node.health
        if not change.incidental or health.of(name).unhealthy:
            reason = "DeviceCordoned" if change.cordoned else "DeviceUncordoned"
            message = f"{name} was {'cordoned' if change.cordoned else 'uncordoned'} {change.action}"
            pods = tuple(pod for _, pod in driver.pods_on(name))
            self._node.report(Event(reason, message, warning=False, device=name, pods=pods))
        if not change.cordoned:
            health.release(name)
            self._node.changed()

    def _describe(self, before: NpuNodeStatus, generation: int) -> NpuNodeStatus | None:
        node, driver = self._node, self._driver()
        self._announce()
        state = self._state()
        is_starting = state.not_ready or any(e.cause is UnknownCause.STARTING for e in state.unknown_holders)
        installation = self._software.installation
        has_no_driver = installation and not installation.driver and not state.devices
        if is_starting and not has_no_driver and node.clock.monotonic() < self._starting_until:
            return None
        self._starting_until = 0.0
        spec = node.requests.spec
        still_offered = [
            name
            for name in (driver.devices.by_name if driver else ())
            if (spec.maintenance or spec.cordon_of(name)) and driver and not driver.scheduler_avoids(name)
        ]
        status = node_status(state, before, still_offered, self._software.conditions(driver))
        return dataclasses.replace(
            status,
            firmware_version=status.firmware_version or (installation.firmware if installation else ""),
            installation=installation,
            maintenance=self._maintenance.status(state),
            observed_generation=generation,
            driver_name=driver.devices.vendor.driver_name if driver else "",
            in_pod=kubeconfig.in_pod(),
            daemon_version=self._version,
            reset=node.requests.reset,
        )
