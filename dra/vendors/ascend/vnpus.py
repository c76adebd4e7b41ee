"""Creates hard vNPUs, and records the intent first. Callers hold the card's lock."""

import contextlib
import dataclasses
import functools

from dra.allocation.cdi import CdiFiles
from dra.allocation.records import PendingVnpu, Record
from dra.allocation.store import ClaimStore
from dra.hardware.workers.client import HardwareClient
from dra.model.devices import Device
from dra.model.readings import Partitions
from dra.model.reports import Step
from dra.util.errors import HardwareError, NoAnswerError, RefusedError
from dra.vendors.ascend import templates

_FIRST_ID, _IDS_PER_CHIP = 100, 16  # the driver gives a new vNPU the chip's lowest free id


def _why_not_the_chip(template: str, partitions: Partitions) -> str:
    """Say why a healthy chip could refuse this template, although its AI cores and CPUs are free."""
    if not templates.is_documented(template):
        return f"the chip may not know the template {template}"
    together = [template, *(vnpu.template for vnpu in partitions.vnpus)]
    if partitions.vnpus and any(name.endswith(("_dvpp", "_m")) for name in together):
        return "one vNPU takes all of the chip's media engines, so the others need a template without any"
    return ""


class Vnpus:
    """Creates and destroys the vNPUs of claims."""

    def __init__(self, hardware: HardwareClient, store: ClaimStore, cdi: CdiFiles) -> None:
        self._hardware = hardware
        self._store = store
        self._cdi = cdi

    async def settle(self, device: Device, step: Step) -> Partitions:
        """Bring every record of the chip in line with it. This precedes each creation: ids are reused,
        so a stale one would later make one claim destroy another's vNPU."""
        partitions = await self._hardware.partitions(device)
        settled = functools.partial(self._settled, device=device, partitions=partitions)
        for record in self._store.on(device.name):
            if settled(record) != record:
                self._cdi.remove(record.uid)  # it names the stale id too
                await self._store.save(record.uid, step, settled)
        return partitions

    def _settled(self, record: Record, device: Device, partitions: Partitions) -> Record:
        if device.name not in record.vnpu_devices:
            return record
        present = {vnpu.id: vnpu.template for vnpu in partitions.vnpus}
        for index, share in enumerate(record.claim.shares):
            if share.device != device.name:
                continue
            if record.pending and record.pending.share == index:
                known = {
                    *record.pending.others,
                    *(held.vnpu_id for _, held in self._store.holders(device.name)),
                }
                new = [
                    v.id
                    for v in partitions.vnpus
                    if v.id not in known and v.template == share.template and not v.in_use
                ]
                # With two candidates someone else made one too, and neither may be destroyed.
                record = record.with_vnpu(index, new[0] if len(new) == 1 else None)
            elif share.vnpu_id is not None and present.get(share.vnpu_id) != share.template:
                record = record.with_vnpu(index, None)
        return record

    async def ensure(self, uid: str, index: int, device: Device, step: Step) -> None:
        partitions = await self.settle(device, step)
        share = self._store.records[uid].claim.shares[index]
        if share.vnpu_id is not None or share.template is None:
            return
        pending = PendingVnpu(index, tuple(vnpu.id for vnpu in partitions.vnpus))
        await self._store.save(uid, step, lambda record: dataclasses.replace(record, pending=pending))
        with step.step("vnpu.create", share) as creation:
            try:
                vnpu_id = await self._hardware.create_vnpu(device, share.template)
            except HardwareError as error:
                # A call that fails may still have made the vNPU. If the chip cannot tell now, the record
                # keeps the intent until it can.
                if not isinstance(error, NoAnswerError):
                    with contextlib.suppress(HardwareError):
                        await self._settle_failure(uid, index, device, pending, step)
                    if excuse := _why_not_the_chip(share.template, partitions):
                        raise RefusedError(f"{error}; {excuse}") from error
                raise
            creation.attributes["npu.vnpu.id"] = vnpu_id
        await self._store.save(uid, step, lambda record: record.with_vnpu(index, vnpu_id))

    async def _settle_failure(
        self, uid: str, index: int, device: Device, pending: PendingVnpu, step: Step
    ) -> None:
        """After an error, a new vNPU counts as ours only if it has the id that our call would have got."""
        now = await self._hardware.partitions(device)
        taken = {(each - _FIRST_ID) % _IDS_PER_CHIP for each in pending.others}
        next_slot = min(set(range(_IDS_PER_CHIP + 1)) - taken)
        vnpu_id = self._settled(self._store.records[uid], device, now).claim.shares[index].vnpu_id
        is_ours = vnpu_id is not None and (vnpu_id - _FIRST_ID) % _IDS_PER_CHIP == next_slot
        self._store.put(self._store.records[uid].with_vnpu(index, vnpu_id if is_ours else None))
        await self._store.save(uid, step)

    async def destroy(self, record: Record, device: Device, step: Step) -> None:
        """Writes nothing, so that it works on a full disk."""
        if record.pending is None and all(share.vnpu_id is None for share in record.claim.shares):
            return
        partitions = await self._hardware.partitions(device)
        in_use = {vnpu.id for vnpu in partitions.vnpus if vnpu.in_use}
        for share in self._settled(record, device, partitions).claim.shares:
            if share.device == device.name and share.vnpu_id is not None:
                with step.step("vnpu.destroy", share) as destruction:
                    destruction.attributes["npu.vnpu.id"] = share.vnpu_id
                    if share.vnpu_id in in_use:
                        raise HardwareError(f"a container still uses vNPU {share.vnpu_id} of {device.name}")
                    await self._hardware.destroy_vnpu(device, share.vnpu_id)
