"""Holds the code that the DRA driver and the device plugin share."""

import os
from abc import ABC, abstractmethod
from pathlib import Path

from dra.allocation.allocator import Allocator
from dra.allocation.cdi import CdiFiles
from dra.allocation.group_files import GroupFiles
from dra.allocation.preparer import AllocationContext
from dra.hardware.host import cgroups
from dra.hardware.vendor import Host
from dra.kube.client import Client
from dra.model.allocations import AllocatableDevice
from dra.model.claims import Claim
from dra.model.conditions import ConditionType
from dra.model.devices import Device
from dra.model.pods import Pod
from dra.node import locks
from dra.node.context import NodeContext
from dra.node.controllers.claim_gc import ClaimCollector
from dra.node.controllers.claim_repair import ClaimRepair
from dra.node.controllers.eviction import EvictionController
from dra.node.controllers.prepare_failures import PrepareFailureController
from dra.node.controllers.rank_tables import RankTableController
from dra.node.controllers.requested_reset import RequestedResetController
from dra.node.controllers.reset import ResetController
from dra.node.drivers.base import Driver
from dra.util.errors import InputError, UserError
from dra.vendors.spec import VendorSpec

_READINESS = (ConditionType.SOCKETS_READY, ConditionType.SOLE_DRIVER, ConditionType.STATE_WRITABLE)


class AllocatingDriver(Driver, ABC):
    """Hands out chips, and runs the controllers that look after its claims."""

    def __init__(self, node: NodeContext, spec: VendorSpec, host: Host, client: Client | None) -> None:
        super().__init__(node, spec, host, client)
        self._cdi = CdiFiles(node.options.cdi_dir, self.devices.vendor.driver_name)
        self._failures = PrepareFailureController(node, self.devices)
        groups = self._rank_tables = None
        if self.informers and (vendor_path := self.devices.vendor.rank_table_directory):
            groups = GroupFiles(node.options.state_dir / "groups", vendor_path)
        context = AllocationContext(
            options=node.options,
            clock=node.clock,
            devices=self.devices,
            hardware=node.hardware,
            store=node.store,
            cdi=self._cdi,
            report=node.report,
            groups=groups,
            on_outcome=self._failures.note,
        )
        self._preparer = spec.preparer(context)
        self._lock: int | None = None
        self.allocator: Allocator = Allocator(context, self._preparer)
        if self.informers and groups:
            proc = cgroups.proc_directory(host.root)
            self._rank_tables = RankTableController(
                node, self.informers, self.allocator, groups, self.pods_of, proc
            )

    @abstractmethod
    def socket_directory(self) -> Path:
        """Return the directory in which kubelet finds this driver."""

    @abstractmethod
    def withholds(self, name: str) -> bool:
        """Tell whether the scheduler or kubelet already knows to keep new pods off the chip."""

    def waiting_for(self, name: str) -> list[Claim]:
        """Return the claims that were put on the chip but could not be prepared, and whose pods wait."""
        return []

    def start(self) -> None:
        node, options, tasks, informers = self.node, self.node.options, self.node.tasks, self.informers
        self._take_over()
        self._follow_holders()
        tasks.keep_running("following failed prepares", self._failures.run())
        tasks.repeat("looking for other drivers", self._look_for_conflicts, max(options.interval, 1.0))
        tasks.repeat(
            "releasing claims", ClaimCollector(node, self.allocator, informers).sweep, options.interval
        )
        tasks.repeat("checking tenants' files", self._preparer.sweep, options.interval)
        if informers:
            tasks.repeat(
                "repairing claims", ClaimRepair(node, self.allocator, informers).sweep, options.interval
            )
        if self._rank_tables:
            tasks.keep_running("writing rank tables", self._rank_tables.run())
        if informers and options.label_node:
            tasks.keep_running("labelling the node", informers.node.keep_labels())
        if informers and options.evict_from_failed:
            evictions = EvictionController(
                node,
                informers,
                lambda name: self.pods_on(name, self.waiting_for(name)),
                self.scheduler_avoids,
            )
            tasks.repeat("evicting", evictions.sweep, min(options.interval, 1.0))
        if informers:
            resets = RequestedResetController(node, self.devices, self.withholds, self.unknown_holders)
            tasks.keep_running("resetting on request", resets.run())
        if options.reset_failed:
            tasks.repeat(
                "resetting", ResetController(node, self.devices, self.withholds).sweep, options.interval
            )

    def _take_over(self) -> None:
        options = self.node.options
        if conflict := locks.conflicting_driver(options.kubelet_dir, self.spec, ours=None):
            raise UserError(f"{conflict}; stop it, or watch beside it with --driver none")
        self._lock = locks.lock(self.socket_directory(), "--kubelet-dir")
        try:
            options.cdi_dir.mkdir(parents=True, exist_ok=True)
            events = self.node.store.load(self._cdi)
        except OSError as error:
            self.close()
            raise InputError(
                f"cannot use {error.filename}: {error.strerror}; check --cdi-dir and --state-dir"
            ) from error
        for event in events:
            self.node.report(event)

    async def _look_for_conflicts(self) -> None:
        """After a reboot the vendor's plugin can start later than we do."""
        options = self.node.options
        conflict = locks.conflicting_driver(options.kubelet_dir, self.spec, ours=options.api)
        self.node.conditions.set(ConditionType.SOLE_DRIVER, conflict)

    def refresh(self) -> None:
        super().refresh()
        if self.informers and (devices := list(self.devices.by_name.values())):
            vendor = self.devices.vendor
            self.informers.node.want_labels(vendor.node_labels(devices), vendor.default_labels)

    def reconcile(self) -> None:
        if self._rank_tables:
            self._rank_tables.wake()

    def _pod_changed(self, pod: Pod) -> None:
        super()._pod_changed(pod)
        if self._rank_tables:
            self._rank_tables.wake()

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)

    def problems(self) -> list[str]:
        failing = self.node.conditions.of()
        return [failing[kind] for kind in _READINESS if kind in failing]

    def allocatable(self, name: str) -> AllocatableDevice | None:
        return self.devices.allocatable(name)

    def stats_file(self, device: Device) -> Path | None:
        return self._preparer.stats_file(device)
