"""The allocator on simulated chips with no worker and no socket, so that a crash can be placed anywhere."""

import asyncio
import contextlib
import itertools
import os
from unittest import mock

from dra.allocation.allocator import Allocator
from dra.allocation.cdi import CdiFiles
from dra.allocation.checkpoint.files import Checkpoint
from dra.allocation.preparer import AllocationContext
from dra.allocation.store import ClaimStore
from dra.hardware.backend import HardwareOptions
from dra.hardware.vendor import Host, HostFiles
from dra.kube.objects.resourceclaim import parse_claim
from dra.model.allocations import AllocatableDevice, SharingMode
from dra.model.devices import Mode, Policy
from dra.model.options import NodeOptions
from dra.model.reports import Operation, OperationKind, Step
from dra.util.clock import Clock
from dra.vendors.ascend.preparer import AscendPreparer
from dra.vendors.ascend.vendor import Ascend
from dra.vendors.simulated.backend import SimulatedBackend

SETTINGS = {
    "npu-0": SharingMode(Mode.FULL),
    "npu-1": SharingMode(Mode.SOFT, Policy.ELASTIC),
    "npu-2": SharingMode(Mode.HARD),
    "npu-3": SharingMode(Mode.HARD),
}


class _Unpooled:
    def __init__(self, backend):
        self._backend = backend

    def __getattr__(self, name):
        async def call(*arguments):
            return getattr(self._backend, name)(*arguments)

        return call


class Direct:
    """One run of the driver. A new one on the same site is a restart."""

    host_files = HostFiles()

    def __init__(self, site):
        self.site = site
        options = HardwareOptions(simulate=str(site.scenario), state_dir=site.state_dir)
        site.state_dir.mkdir(exist_ok=True)
        backend, host = SimulatedBackend(options), Host(options.stand_in_root, simulated=True)
        self.vendor = Ascend(host)
        self.by_name = {address.name: backend.describe(address) for address in backend.addresses()}
        self.store = ClaimStore(Checkpoint(site.state_dir), Clock(), lambda: None)
        cdi = CdiFiles(site.cdi_dir, Ascend.driver_name)
        self.notices = list(self.store.load(cdi))
        context = AllocationContext(
            options=NodeOptions(node_name=site.name, state_dir=site.state_dir),
            clock=Clock(),
            devices=self,
            hardware=_Unpooled(backend),
            store=self.store,
            cdi=cdi,
            report=self.notices.append,
        )
        self._allocator = Allocator(context, AscendPreparer(context))

    def allocatable(self, name):
        return AllocatableDevice(device=self.by_name[name], sharing=SETTINGS[name], share_count=16)

    def prepare(self, claim):
        """Return the CDI ids."""
        allocation = parse_claim(claim, Ascend.driver_name, self.site.name)
        grants = asyncio.run(
            self._allocator.prepare(allocation, Operation(OperationKind.PREPARE, Step("prepare")))
        )
        return [cdi_id for grant in grants for cdi_id in grant.cdi_ids]

    def unprepare(self, claim):
        asyncio.run(
            self._allocator.unprepare(
                claim["metadata"]["uid"], Operation(OperationKind.UNPREPARE, Step("unprepare"))
            )
        )


@contextlib.contextmanager
def dying_at(step, die):
    """Call `die` at that gap, counting from 0 those before and after each change to a file or a chip.

    The simulated chips live in a file too, so their changes are among those counted.
    """
    gaps = itertools.count()

    def wrapped(function):
        def call(*arguments, **options):
            if next(gaps) == step:
                die()
            result = function(*arguments, **options)
            if next(gaps) == step:
                die()
            return result

        return call

    names = ("replace", "unlink", "mkdir", "rmdir")
    with mock.patch.multiple(os, **{name: wrapped(getattr(os, name)) for name in names}):
        yield
