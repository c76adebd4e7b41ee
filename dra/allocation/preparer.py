"""The interface for a vendor's own steps in a prepare and an unprepare."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from dra.allocation.cdi import CdiFiles
from dra.allocation.group_files import GroupFiles
from dra.allocation.records import Record
from dra.allocation.store import ClaimStore
from dra.hardware.vendor import HostFiles, Vendor
from dra.hardware.workers.client import HardwareClient
from dra.model.allocations import AllocatableDevice, Allocation
from dra.model.claims import Claim, Share
from dra.model.container_edits import ContainerEdits
from dra.model.devices import Device
from dra.model.options import NodeOptions
from dra.model.readings import Partitions
from dra.model.reports import Reporter, Step
from dra.util.clock import Clock
from dra.util.errors import HardwareError


class DeviceView(Protocol):
    """The node's chips as they are now."""

    vendor: Vendor
    host_files: HostFiles
    by_name: Mapping[str, Device]

    def allocatable(self, name: str) -> AllocatableDevice | None: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class AllocationContext:
    """The parts of the node that the allocator and the vendor's preparer share."""

    options: NodeOptions
    clock: Clock
    devices: DeviceView
    hardware: HardwareClient
    store: ClaimStore
    cdi: CdiFiles
    report: Reporter
    groups: GroupFiles | None = None
    # Hears how each prepare of these chips ended, unless the claim itself was at fault.
    on_outcome: Callable[[Sequence[str], HardwareError | OSError | None], None] = lambda *_: None

    def device(self, name: str) -> Device:
        if name not in self.devices.by_name:
            raise HardwareError(f"{name} is not among the chips found on this node")
        return self.devices.by_name[name]


class DevicePreparer:
    """A vendor's own steps in a prepare and an unprepare.

    By default they do nothing, which is enough for whole chips.
    The methods are in the order of their calls. Each must be safe to repeat after a crash.
    """

    def __init__(self, context: AllocationContext) -> None:
        self.context = context

    def check(self, allocation: Allocation, *, runtime_vnpus: bool) -> None:
        """Raise RefusedError if the vendor's software cannot serve the claim's containers."""

    def devices_to_change(self, allocation: Allocation) -> Iterable[str]:
        """Return the chips whose cards must be locked while the claim is prepared."""
        return ()

    async def partitions(self, device: Device, step: Step) -> Partitions:
        """Return the vNPUs of a chip on which the claim wants one more."""
        return await self.context.hardware.partitions(device)

    def plan(self, record: Record, allocation: Allocation) -> Record:
        """Return a new claim's record with the vendor's fields filled in."""
        return record

    async def intend(self, record: Record) -> Record:
        """Return the record that must be on disk before anything is changed."""
        return record

    async def prepare_share(self, uid: str, index: int, device: Device, step: Step) -> ContainerEdits:
        """Prepare one share, and return what containers get with any of the claim's shares of that chip."""
        return ContainerEdits()

    async def prepare_claim(self, uid: str, step: Step) -> None:
        """Prepare what concerns all of the claim's chips."""

    def share_edits(self, record: Record, share: Share) -> ContainerEdits:
        """Return the device nodes and variables of one share."""
        vendor, device = self.context.devices.vendor, self.context.device
        # The last value of a variable wins, so each share carries the list for all that come with it.
        together = [s for s in record.claim.shares if record.one_device_list or s.request == share.request]
        chips = list({each.device: device(each.device) for each in together if each.vnpu_id is None}.values())
        vnpu_ids = [each.vnpu_id for each in together if each.vnpu_id is not None]
        own = vendor.device_edits(device(share.device), share.vnpu_id)
        return own + vendor.set_edits(chips, vnpu_ids, record.claim.group_id)

    def has_files(self, claim: Claim) -> bool:
        """Tell whether the files that `prepare_share` wrote still exist."""
        return True

    async def sweep(self) -> None:
        """Restore the files that tenants share, and remove unused ones. It is called at every interval."""

    def stats_file(self, device: Device) -> Path | None:
        """Return the file in which a chip's soft shares record their work."""
        return None

    def remove_files(self, uid: str) -> None:
        """Remove the files of a claim, which may be unknown to the checkpoint."""

    async def release(self, record: Record, step: Step) -> None:
        """Undo the changes to the hardware. It writes no file, so that it works on a full disk."""
