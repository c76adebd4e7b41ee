"""Prepare and unprepare.

Each step can be repeated, and the checkpoint names a thing before the thing exists. So after a
crash at any point, kubelet's next prepare finishes the work and its next unprepare undoes it.
"""

import contextlib
import dataclasses
import hashlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from dra.allocation import admission, container_edits, records
from dra.allocation.cdi import CdiFiles
from dra.allocation.records import Record
from dra.allocation.store import ClaimStore
from dra.hardware.vendor import Vendor
from dra.hardware.workers.client import HardwareClient
from dra.model.allocations import AllocatableDevice, Allocation, AllocationResult, PreparedDevice
from dra.model.claims import Claim
from dra.model.container_edits import ContainerEdits
from dra.model.devices import Device, Mode
from dra.model.reports import Event, Operation, Step
from dra.util.errors import HardwareError, RefusedError, UnsupportedError
from dra.util.tasks import Locks
from dra.vendors.ascend import container_rules
from dra.vendors.ascend.share_flag import ShareFlags
from dra.vendors.ascend.vcannrt import SoftFiles
from dra.vendors.ascend.vnpus import Vnpus
from dra.vendors.rebellions import rsd_preparer


class Stock(Protocol):
    """The node as the allocator needs to see it."""

    vendor: Vendor
    common_edits: ContainerEdits
    soft_edits: ContainerEdits

    @property
    def devices(self) -> Mapping[str, Device]: ...

    def offer(self, name: str) -> AllocatableDevice | None: ...


class Allocator:
    def __init__(
        self,
        *,
        stock: Stock,
        hardware: HardwareClient,
        store: ClaimStore,
        cdi: CdiFiles,
        soft: SoftFiles,
        runtime_vnpus: bool,
        notify: Callable[[Event], None],
    ) -> None:
        self._stock = stock
        self._hardware = hardware
        self._store = store
        self._cdi = cdi
        self._soft = soft
        self._runtime_vnpus = runtime_vnpus
        self._notify = notify
        self._vnpus = Vnpus(hardware, store, cdi)
        self._flags = ShareFlags(hardware, store, lambda: stock.devices.values())
        self._claims = Locks()
        self._cards = Locks()

    async def prepare(self, allocation: Allocation, operation: Operation) -> list[PreparedDevice]:
        uid, step = allocation.claim.ref.uid, operation.work
        operation.claim = allocation.claim
        if not records.is_file_name(uid):
            raise RefusedError(f"{uid!r} is not a claim UID")
        async with self._claims.hold(uid):
            earlier = self._store.records.get(uid)
            if earlier and not earlier.releasing and earlier.fingerprint == _fingerprint(allocation.results):
                return await self._repeat(earlier, allocation, operation)
            if earlier:
                await self._release_for_reuse(earlier, step)
            if not allocation.results:
                return []
            if allocation.config_error:
                raise RefusedError(allocation.config_error)
            container_rules.check(allocation, runtime_vnpus=self._runtime_vnpus)
            async with self._cards.hold_all(self._cards_to_change(allocation)):
                await self._reserve(allocation, operation)
                try:
                    return await self._build(uid, operation, is_stored=False)
                except Exception:
                    await self._roll_back(uid, step)
                    raise

    async def replay(self, uid: str, operation: Operation) -> list[PreparedDevice] | None:
        """Prepare a claim again from the checkpoint alone; None if it is not there."""
        async with self._claims.hold(uid):
            record = self._store.records.get(uid)
            return await self._repeat(record, None, operation) if record and not record.releasing else None

    def lacks_files(self, claim: Claim) -> bool:
        soft = {share.device for share in claim.shares if share.mode is Mode.SOFT and not share.admin}
        uid = claim.ref.uid
        return not self._cdi.path(uid).exists() or not all(self._soft.has(uid, name) for name in soft)

    async def unprepare(self, uid: str, operation: Operation) -> None:
        """A chip that will not let go does not keep the pod terminating: `retry_release` goes on trying."""
        if not records.is_file_name(uid):
            return
        async with self._claims.hold(uid):
            record = self._store.records.get(uid)
            if record is None:
                self._cdi.remove(uid)
                self._soft.remove(uid)
                return
            operation.claim = None if record.releasing else record.claim
            async with self._cards.hold_all(self._cards_of(record)):
                await self._release_or_defer(uid, operation.work)

    async def retry_release(self, uid: str) -> None:
        async with self._claims.hold(uid):
            record = self._store.records.get(uid)
            if record and record.releasing:
                async with self._cards.hold_all(self._cards_of(record)):
                    with contextlib.suppress(HardwareError, OSError):
                        await self._release(uid, Step("release"))
                        message = f"released what claim {record.claim.ref} had left on the hardware"
                        self._notify(Event("ReleaseCompleted", message, warning=False))

    async def amend(self, uid: str, change: Callable[[Record], Record], operation: Operation) -> None:
        async with self._claims.hold(uid):
            if uid in self._store.records:
                operation.claim = (await self._store.save(uid, operation.work, change)).claim

    def _device(self, name: str) -> Device:
        if name not in self._stock.devices:
            raise HardwareError(f"{name} is not among the chips found on this node")
        return self._stock.devices[name]

    def _cards_named(self, names: Iterable[str]) -> list[int]:
        return [self._stock.devices[name].card_id for name in names if name in self._stock.devices]

    def _cards_to_change(self, allocation: Allocation) -> list[int]:
        """A plain whole card makes no vendor call, so it waits for nobody."""
        hard = [result.device for result in allocation.results if result.mode is Mode.HARD]
        return self._cards_named([*hard, *container_rules.devices_to_share(allocation)])

    def _cards_of(self, record: Record) -> list[int]:
        return self._cards_named([*record.vnpu_devices, *record.shared_devices])

    async def _reserve(self, allocation: Allocation, operation: Operation) -> None:
        partitions = {}
        for result in allocation.results:
            device = admission.offer_for(result.device, self._stock.offer).device
            if result.mode is Mode.HARD and result.vnpu_id is None and not result.admin:
                partitions[device.name] = await self._vnpus.settle(device, operation.work)
        shares = admission.admit(allocation, self._stock.offer, self._store, partitions)
        leftover = self._store.records.get(allocation.claim.ref.uid)
        operation.claim = dataclasses.replace(allocation.claim, shares=shares, prepared_at=time.time())
        shared = container_rules.devices_to_share(allocation)
        record = Record(
            claim=operation.claim,
            fingerprint=_fingerprint(allocation.results),
            runtime_vnpus=self._runtime_vnpus,
            one_device_list=container_rules.all_use_whole_claim(allocation),
            shared_devices=shared,
            own_flags=leftover.own_flags if leftover else (),
            grouped=self._stock.vendor.groups_devices and not all(share.admin for share in shares),
        )
        self._store.tentative.add(record.uid)
        self._store.put(record)

    async def _repeat(
        self, record: Record, allocation: Allocation | None, operation: Operation
    ) -> list[PreparedDevice]:
        """Rebuild whatever a crash or reboot took. Pods may be running, so a failure undoes nothing."""
        operation.claim = record.claim
        if allocation:
            operation.claim = dataclasses.replace(record.claim, pods=allocation.claim.pods)
            container_rules.check(allocation, runtime_vnpus=record.runtime_vnpus)
        async with self._cards.hold_all(self._cards_of(record)):
            if record.pending:
                await self._vnpus.settle(
                    self._device(record.claim.shares[record.pending.share].device), operation.work
                )
            return await self._build(record.uid, operation, is_stored=True)

    async def _build(self, uid: str, operation: Operation, *, is_stored: bool) -> list[PreparedDevice]:
        step, record = operation.work, self._store.records[uid]
        devices = {share.device: self._device(share.device) for share in record.claim.shares}
        flags_off, own_flags = await self._survey_flags(record, devices)
        if not is_stored or own_flags != record.own_flags:
            await self._store.save(uid, step, lambda now: dataclasses.replace(now, own_flags=own_flags))
        soft: dict[str, ContainerEdits] = {}
        for index, share in enumerate(record.claim.shares):
            device = devices[share.device]
            with step.step("device.allocate", share) as allocating:
                if share.admin:
                    continue
                if share.device in flags_off:
                    flags_off.remove(share.device)
                    await self._turn_flag_on(device, share.mode, allocating)
                if share.mode is Mode.HARD and share.device in record.vnpu_devices:
                    await self._vnpus.ensure(uid, index, device, allocating)
                elif share.mode is Mode.SOFT and share.device not in soft:
                    merged = [s for s in record.claim.shares if s.device == share.device and not s.admin]
                    with allocating.step("quota.write", share):
                        soft[share.device] = self._soft.write(uid, device, merged) + self._stock.soft_edits
        if record.grouped:
            members = {s.device: devices[s.device] for s in record.claim.shares if not s.admin}
            group_id = await rsd_preparer.ensure(self._hardware, list(members.values()), step)
            if group_id != record.claim.group_id:
                await self._store.save(uid, step, lambda now: now.with_claim(group_id=group_id))
        record = self._store.records[uid]
        grants = self._write_cdi(record, devices, soft, step)
        self._store.tentative.discard(uid)
        pods = operation.claim.pods if operation.claim else record.claim.pods
        operation.claim = dataclasses.replace(record.claim, pods=pods)
        return grants

    async def _survey_flags(
        self, record: Record, devices: Mapping[str, Device]
    ) -> tuple[set[str], tuple[str, ...]]:
        """The chips whose flag is still off, and those whose flag we must turn off in the end."""
        off, own = set(), set(record.own_flags)
        for name in record.shared_devices:
            try:
                is_on, is_ours = await self._flags.survey(devices[name])
            except UnsupportedError:
                if any(share.mode is Mode.SOFT and share.device == name for share in record.claim.shares):
                    raise
                continue
            off |= set() if is_on else {name}
            own |= {name} if is_ours else set()
        return off, tuple(sorted(own))

    async def _turn_flag_on(self, device: Device, mode: Mode, step: Step) -> None:
        try:
            await self._flags.turn_on(device, step)
        except HardwareError as error:
            if mode is Mode.SOFT:
                raise
            message = f"only one container at a time can open {device.name}: {error}"
            self._notify(Event("ShareFlagRefused", message, device=device.name))

    def _write_cdi(
        self, record: Record, devices: Mapping[str, Device], soft: Mapping[str, ContainerEdits], step: Step
    ) -> list[PreparedDevice]:
        shares, common = record.claim.shares, self._stock.common_edits
        with step.step("cdi.write"):
            edits = [
                container_edits.share_edits(record, share, devices, self._stock.vendor)
                + (soft[share.device] if share.mode is Mode.SOFT and not share.admin else ContainerEdits())
                for share in shares
            ]
            ids = self._cdi.write(record, common, edits)
        return [
            PreparedDevice(
                share.request, share.device, share.share_id, (cdi_id, *common.cdi_devices, *each.cdi_devices)
            )
            for share, cdi_id, each in zip(shares, ids, edits, strict=True)
        ]

    async def _roll_back(self, uid: str, step: Step) -> None:
        try:
            await self._release_or_defer(uid, step)
        except OSError:  # the error that led here is the one to report; this is tried again later
            self._store.put(dataclasses.replace(self._store.records[uid], releasing=True))

    async def _release_for_reuse(self, record: Record, step: Step) -> None:
        async with self._cards.hold_all(self._cards_of(record)):
            if record.vnpu_devices or record.grouped:
                await self._release(record.uid, step)
            else:  # a share flag that stays on passes to the new record
                await self._release_or_defer(record.uid, step)

    async def _release_or_defer(self, uid: str, step: Step) -> None:
        try:
            await self._release(uid, step)
        except HardwareError as error:
            record = self._store.records[uid]
            if not record.releasing:
                await self._store.save(uid, step, lambda now: dataclasses.replace(now, releasing=True))
                message = f"claim {record.claim.ref} has ended, but {error}; trying again in the background"
                self._notify(Event("ReleaseDeferred", message))

    async def _release(self, uid: str, step: Step) -> None:
        record = self._store.records[uid]
        with step.step("cdi.remove"):
            self._cdi.remove(uid)
        if soft := {share.device for share in record.claim.shares if share.mode is Mode.SOFT}:
            self._soft.remove(uid)
            for name in soft:
                if all(claim.ref.uid == uid for claim, _ in self._store.holders(name)):
                    self._soft.remove_shared_memory(name)
        for name in sorted(record.vnpu_devices):
            await self._vnpus.destroy(record, self._device(name), step)
        if record.grouped:
            await rsd_preparer.destroy(
                self._hardware, {s.device for s in record.claim.shares if not s.admin}, step
            )
        for name in record.own_flags:
            await self._flags.release(record, self._device(name), step)
        await self._store.remove(uid, step)


def _fingerprint(results: Sequence[AllocationResult]) -> str:
    parts = [
        (r.request, r.device, r.share_id, r.admin, sorted(r.consumed.items()), r.vnpu_id) for r in results
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
