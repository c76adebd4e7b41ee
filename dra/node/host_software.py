"""Follows what is installed on the host: the vendor's driver and firmware, and the runtime's CDI."""

import asyncio
import contextlib
import math
from collections.abc import Iterator

from dra.hardware.host.containerd import check_cdi
from dra.hardware.installer import VendorInstaller
from dra.hardware.vendor import Host
from dra.kube.client import CORE_API, ApiError, Client, object_path
from dra.model.checks import Check, Status
from dra.model.devices import Mode
from dra.model.node_status import StatusCondition, StatusConditionType
from dra.model.upgrades import Installation
from dra.node.context import NodeContext
from dra.node.drivers.base import Driver
from dra.policy.config import configured_sharing
from dra.vendors import registry

_CDI_AGAIN_SECONDS = 300.0


class HostSoftware:
    """Simulated chips have none of this, so nothing is reported for them."""

    def __init__(self, node: NodeContext, host: Host, client: Client) -> None:
        self._node = node
        self._host = host
        self._client = client
        self._cdi: Check | None = None
        self._cdi_at = -math.inf
        self.installer: VendorInstaller | None = None  # of the vendor whose chips the node has
        self.installation: Installation | None = None

    async def refresh(self) -> None:
        if self._host.simulated:
            return
        before, node = (self.installation, self._cdi), self._node
        self.installer, self.installation = await asyncio.to_thread(self._find, list(node.sampler.devices))
        if node.sampler.devices and node.clock.monotonic() - self._cdi_at > _CDI_AGAIN_SECONDS:
            await self._check_cdi()
        if before != (self.installation, self._cdi):
            node.changed()

    def _find(self, chips: list[str]) -> tuple[VendorInstaller | None, Installation | None]:
        """Without a driver, only the PCI bus shows that the node has chips."""
        for vendor in registry.VENDORS:
            if vendor.installer:
                installer = vendor.installer(self._host.root)
                found = installer.installation()
                if vendor in map(registry.for_device, chips) or (found.pci_devices and not chips):
                    return installer, found
        return None, None

    async def _check_cdi(self) -> None:
        """The runtime's version is asked for only where its settings alone do not show that CDI is on."""
        root, options = self._host.root, self._node.options
        self._cdi_at = self._node.clock.monotonic()
        check = await asyncio.to_thread(check_cdi, root, options.cdi_dir, None)
        if check.status in (Status.WARN, Status.FAIL):
            with contextlib.suppress(ApiError):
                found = await self._client.get(object_path(CORE_API, "nodes", options.node_name))
                runtime = found.get("status", {}).get("nodeInfo", {}).get("containerRuntimeVersion")
                check = await asyncio.to_thread(check_cdi, root, options.cdi_dir, runtime)
        self._cdi = check

    def conditions(self, driver: Driver | None) -> Iterator[StatusCondition]:
        kind, check = StatusConditionType.CDI_ENABLED, self._cdi
        if check and check.status is Status.OK:
            yield StatusCondition(kind, True, kind.value)
        elif check and check.status is Status.FAIL:
            yield StatusCondition(kind, False, "CDIDisabled", f"{check.message}; {check.fix}")
        if driver is None or self._host.simulated:
            return
        current, kind = self._node.config.current, StatusConditionType.SOFT_SHARE_RUNTIME
        chips = driver.devices.by_name.values()
        modes = {
            configured_sharing(chip.physical_id, current.config, current.defaults).mode for chip in chips
        }
        if Mode.SOFT in modes:
            limit = next((e for e in driver.devices.host_files.limits if e.mode is Mode.SOFT), None)
            yield StatusCondition(kind, not limit, "FilesMissing" if limit else kind.value, str(limit or ""))
