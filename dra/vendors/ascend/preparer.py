"""Prepares Ascend chips for a claim: share flags, hard vNPUs and vCANN-RT's files."""

import contextlib
import dataclasses
from collections.abc import Iterable
from pathlib import Path

from dra.allocation.preparer import AllocationContext, DevicePreparer
from dra.allocation.records import Record
from dra.model.allocations import Allocation
from dra.model.claims import Claim, Share
from dra.model.container_edits import ContainerEdits
from dra.model.devices import Device, Mode
from dra.model.readings import Partitions
from dra.model.reports import Event, Step
from dra.util.errors import HardwareError, UnsupportedError
from dra.vendors.ascend import container_rules, share_flag
from dra.vendors.ascend.share_flag import ShareFlags
from dra.vendors.ascend.vcannrt import SoftFiles
from dra.vendors.ascend.vcannrt_memory import SharedMemory
from dra.vendors.ascend.vendor import CHIPS_AND_VNPUS
from dra.vendors.ascend.vnpus import Vnpus


def _soft_devices(claim: Claim) -> set[str]:
    return {share.device for share in claim.shares if share.mode is Mode.SOFT and not share.admin}


class AscendPreparer(DevicePreparer):
    """Does the steps of the three modes. A plain whole card needs no vendor call and waits for nobody."""

    def __init__(self, context: AllocationContext) -> None:
        super().__init__(context)
        self._files = SoftFiles(context.options.state_dir, context.devices.vendor.host)
        self._memory = SharedMemory(
            context.options.state_dir, context.report, simulated=context.devices.vendor.host.simulated
        )
        self._mixed: dict[str, set[str]] = {}  # requests, by the UID of their claim
        self._vnpus = Vnpus(context.hardware, context.store, context.cdi)
        self._flags = ShareFlags(context.hardware, context.store, lambda: context.devices.by_name.values())
        self._flag_is_on: dict[str, bool] = {}  # from `intend` until `prepare_share`, under the card's lock

    def check(self, allocation: Allocation, *, runtime_vnpus: bool) -> None:
        container_rules.check(allocation, runtime_vnpus=runtime_vnpus)
        if allocation.pods:
            self._mixed[allocation.claim.ref.uid] = container_rules.mixed_requests(allocation)

    def devices_to_change(self, allocation: Allocation) -> Iterable[str]:
        hard = [result.device for result in allocation.results if result.mode is Mode.HARD]
        return [*hard, *self._devices_to_share(allocation)]

    async def partitions(self, device: Device, step: Step) -> Partitions:
        return await self._vnpus.settle(device, step)

    def plan(self, record: Record, allocation: Allocation) -> Record:
        return dataclasses.replace(record, shared_devices=self._devices_to_share(allocation))

    def _devices_to_share(self, allocation: Allocation) -> tuple[str, ...]:
        """A whole die beside a soft one gets the flag too, which could not be set once its container runs."""
        names, devices = set(container_rules.devices_to_share(allocation)), self.context.devices
        for result in allocation.results:
            if result.mode is Mode.FULL and not result.admin and result.device in devices.by_name:
                card = share_flag.scope(devices.by_name[result.device], devices.by_name.values())
                others = (devices.allocatable(each.name) for each in card if each.name != result.device)
                if any(other and other.sharing.mode is Mode.SOFT for other in others):
                    names.add(result.device)
        return tuple(sorted(names))

    async def intend(self, record: Record) -> Record:
        own = set(record.own_flags)
        for name in record.shared_devices:
            self._flag_is_on[name] = True
            try:
                self._flag_is_on[name], is_ours = await self._flags.read(self.context.device(name))
            except UnsupportedError:
                if name in _soft_devices(record.claim):
                    raise
            else:
                own |= {name} if is_ours else set()
        return dataclasses.replace(record, own_flags=tuple(sorted(own)))

    async def prepare_share(self, uid: str, index: int, device: Device, step: Step) -> ContainerEdits:
        record = self.context.store.records[uid]
        share = record.claim.shares[index]
        if device.name in record.shared_devices and not self._flag_is_on.pop(device.name, True):
            await self._turn_flag_on(device, share.mode, step)
        merged = [each for each in record.claim.shares if each.device == device.name and not each.admin]
        if share.mode is Mode.HARD and device.name in record.vnpu_devices:
            await self._vnpus.ensure(uid, index, device, step)
        elif share.mode is Mode.SOFT and share is merged[0]:
            with step.step("quota.write", share):
                shared = self._memory.ensure(device)
                own = self._files.write(uid, device, self._memory.name(device), merged)
                await self._memory.restore(device.name)
                return ContainerEdits(mounts=own + shared) + self.context.devices.host_files.soft
        return ContainerEdits()

    async def _turn_flag_on(self, device: Device, mode: Mode, step: Step) -> None:
        try:
            await self._flags.turn_on(device, step)
        except HardwareError as error:
            if mode is Mode.SOFT:
                raise
            message = f"only one container at a time can open {device.name}: {error}"
            self.context.report(Event("ShareFlagRefused", message, device=device.name))

    def share_edits(self, record: Record, share: Share) -> ContainerEdits:
        if record.runtime_vnpus and share.mode is Mode.HARD and not share.admin:
            chip = self.context.devices.vendor.set_edits([self.context.device(share.device)], (), None)
            return chip + ContainerEdits(env=(("ASCEND_VNPU_SPECS", share.template or ""),))
        edits = super().share_edits(record, share)
        # A vNPU's VIRTUAL would make ascend-docker-runtime take a chip's id for that of a vNPU. Both claims
        # give way, because either can have been prepared for an earlier pod.
        if self._is_mixed(record, share):
            return dataclasses.replace(edits, env=CHIPS_AND_VNPUS.env)
        return edits

    def _is_mixed(self, record: Record, share: Share) -> bool:
        if record.uid in self._mixed:
            return share.request in self._mixed[record.uid]
        # The claim's containers are not known, so every device of the same pods counts.
        return any(
            (each.mode is Mode.HARD) != (share.mode is Mode.HARD)
            for other in self.context.store.records.values()
            if set(other.claim.pods) & set(record.claim.pods)
            for each in other.claim.shares
        )

    def has_files(self, claim: Claim) -> bool:
        return all(
            self._files.has(claim.ref.uid, name) and self._memory.has(name) for name in _soft_devices(claim)
        )

    async def sweep(self) -> None:
        # No unprepare removes these if a record was lost, or if the first release ended the last share.
        for name in self._memory.devices():
            if not any(self.context.store.holders(name)):
                with contextlib.suppress(OSError):  # a read-only disk
                    self._memory.remove(name)
        await self._memory.restore()

    def stats_file(self, device: Device) -> Path | None:
        return self._memory.stats_file(device)

    def remove_files(self, uid: str) -> None:
        self._mixed.pop(uid, None)
        self._files.remove(uid)
        record = self.context.store.records.get(uid)
        for name in _soft_devices(record.claim) if record else ():
            if all(claim.ref.uid == uid for claim, _ in self.context.store.holders(name)):
                self._memory.remove(name)

    async def release(self, record: Record, step: Step) -> None:
        for name in sorted(record.vnpu_devices):
            await self._vnpus.destroy(record, self.context.device(name), step)
        for name in record.own_flags:
            await self._flags.release(record, self.context.device(name), step)
