"""Lets go of the vendor's driver when maintenance asks for it, and loads it again afterwards."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from dra.allocation.checkpoint.files import Checkpoint
from dra.hardware.host.open_files import OpenDevice
from dra.model.node import NodeState
from dra.model.node_status import DriverUse, MaintenanceStatus
from dra.node.context import NodeContext
from dra.node.drivers.base import Driver
from dra.node.host_software import HostSoftware
from dra.policy.node_status import claim_holders
from dra.util.tasks import Signal
from dra.util.wording import some

log = logging.getLogger(__name__)
LOOK_AGAIN_SECONDS = 1.0
_SAMPLE_SECONDS = 8.0


class MaintenanceController:
    """Runs with or without a driver, because a node may be waiting for its first install."""

    def __init__(
        self, node: NodeContext, software: HostSoftware, driver: Callable[[], Driver | None]
    ) -> None:
        self._node = node
        self._software = software
        self._driver = driver
        self._users: Sequence[OpenDevice] | None = None  # None until they have been looked for
        self._is_loading = False
        self.wake = Signal()

    @property
    def _is_asked(self) -> bool:
        spec = self._node.requests.spec
        return spec.maintenance is not None and spec.release_driver

    def restore(self) -> None:
        """Call this before the first discovery: the installer may be running."""
        if self._is_asked and all(e.releasing for e in Checkpoint(self._node.options.state_dir).readable()):
            self._release()

    def _release(self) -> None:
        log.info("releasing the vendor's driver for maintenance; the chips are not read meanwhile")
        self._node.sampler.pause()
        self._node.hardware.suspend("the driver is released for maintenance")

    async def run(self) -> None:
        node = self._node
        while True:
            if self._is_asked and not node.sampler.paused and not any(node.store.claims()):
                self._release()
            if node.sampler.paused and self._is_asked:
                installer = self._software.installer
                users = await asyncio.to_thread(installer.users) if installer else []
                if users != self._users:
                    self._users = users
                    node.changed()
            elif node.sampler.paused:
                await self._load()
            await self.wake.wait(LOOK_AGAIN_SECONDS if self._users else None)

    async def _load(self) -> None:
        """The status says Loaded only once each chip has had enough samples to be called unhealthy."""
        node = self._node
        log.info("loading the vendor's driver again")
        self._is_loading, self._users = True, None
        node.hardware.resume()
        node.sampler.paused = False
        await node.sampler.discover()
        await self._software.refresh()
        if driver := self._driver():
            driver.refresh()
        for _ in range(min(node.config.current.config.health.unhealthy_after, 10)):
            await node.sampler.sample_all(node.health.observe, _SAMPLE_SECONDS)
        self._is_loading = False
        node.changed()

    def status(self, state: NodeState) -> MaintenanceStatus | None:
        node = self._node
        if not (node.requests.spec.maintenance or self._is_loading or node.sampler.paused):
            return None
        holders = tuple(sorted({each for claim in state.claims for each in claim_holders(claim)}))
        if self._is_asked:
            users = [*map(str, holders), *self._processes()]
            use = DriverUse.RELEASING if users else DriverUse.RELEASED
            return MaintenanceStatus(use, some(users, 4), holders)
        if self._is_loading or node.sampler.paused:
            return MaintenanceStatus(DriverUse.LOADING, "", holders)
        return MaintenanceStatus(DriverUse.LOADED, "", holders)

    def _processes(self) -> list[str]:
        if self._users is None or self._is_loading:
            return ["the daemon's workers"]
        driver = self._driver()
        pods = driver.informers.pods.by_uid if driver and driver.informers else {}
        found = [f"the daemon's worker, process {pid}" for pid in self._node.hardware.worker_pids]
        for user in self._users:
            pod = pods.get(user.pod_uid or "")
            place = f"{pod.namespace}/{pod.name}" if pod else user.pod_uid
            found.append(f"{user}, in pod {place}" if place else str(user))
        return found
