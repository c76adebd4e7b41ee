"""Prepares and unprepares claims.

Each step can be repeated, and the checkpoint names a thing before the thing exists. So after a
crash at any point, kubelet's next prepare finishes the work and its next unprepare undoes it.
"""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from dra.allocation import admission, records
from dra.allocation.preparer import AllocationContext, DevicePreparer
from dra.allocation.records import Record
from dra.model.allocations import Allocation, AllocationResult, PreparedDevice
from dra.model.claims import Claim
from dra.model.container_edits import ContainerEdits
from dra.model.devices import Mode
from dra.model.reports import Event, Operation, Step
from dra.util.errors import HardwareError, RefusedError
from dra.util.tasks import Locks


class Allocator:
    """Prepares and releases claims. It keeps the order of the steps, and the vendor's preparer does them."""

    def __init__(self, context: AllocationContext, preparer: DevicePreparer) -> None:
        self._context = context
        self._store = context.store
        self._cdi = context.cdi
        self._groups = context.groups
        self._preparer = preparer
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
                with self._outcome(allocation):
                    return await self._repeat(earlier, allocation, operation)
            if earlier:
                await self._release_for_reuse(earlier, step)
            if not allocation.results:
                return []
            if allocation.config_error:
                raise RefusedError(allocation.config_error)
            self._preparer.check(allocation, runtime_vnpus=self._context.options.runtime_vnpus)
            async with self._cards.hold_all(self._cards_named(self._preparer.devices_to_change(allocation))):
                with self._outcome(allocation):
                    await self._reserve(allocation, operation)
                    try:
                        self._make_group_files(allocation.claim, allocation)
                        return await self._build(uid, operation, is_stored=False)
                    except Exception:
                        await self._release_or_defer(uid, step)
                        raise

    @contextlib.contextmanager
    def _outcome(self, allocation: Allocation) -> Iterator[None]:
        names = list(dict.fromkeys(result.device for result in allocation.results if not result.admin))
        try:
            yield
        except (HardwareError, OSError) as error:
            blamed = error.device if isinstance(error, HardwareError) else None
            self._context.on_outcome([blamed] if blamed else names, error)
            raise
        self._context.on_outcome(names, None)

    async def replay(self, uid: str, operation: Operation) -> list[PreparedDevice] | None:
        """Prepare a claim again from the checkpoint alone; None if it is not there."""
        async with self._claims.hold(uid):
            record = self._store.records.get(uid)
            return await self._repeat(record, None, operation) if record and not record.releasing else None

    def is_changing(self, uid: str) -> bool:
        """Tell whether the claim is being prepared or released, so that its files may be half there."""
        return self._claims.is_held(uid)

    def lacks_files(self, claim: Claim) -> bool:
        return not self._cdi.path(claim.ref.uid).exists() or not self._preparer.has_files(claim)

    async def unprepare(self, uid: str, operation: Operation) -> None:
        """Never fail, so that the pod can end. If a chip or the disk refuses, `retry_release` goes on."""
        if not records.is_file_name(uid):
            return
        async with self._claims.hold(uid):
            record = self._store.records.get(uid)
            if record is None:
                with contextlib.suppress(OSError):
                    self._remove_files(uid)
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
                        self._context.report(Event("ReleaseCompleted", message, warning=False))

    async def amend(self, uid: str, change: Callable[[Record], Record], operation: Operation) -> None:
        async with self._claims.hold(uid):
            if uid in self._store.records:
                operation.claim = (await self._store.save(uid, operation.work, change)).claim

    def _cards_named(self, names: Iterable[str]) -> list[int]:
        devices = self._context.devices.by_name
        return [devices[name].card_id for name in names if name in devices]

    def _cards_of(self, record: Record) -> list[int]:
        return self._cards_named([*record.vnpu_devices, *record.shared_devices])

    async def _reserve(self, allocation: Allocation, operation: Operation) -> None:
        offers, partitions = self._context.devices.allocatable, {}
        for result in allocation.results:
            device = admission.offer_for(result.device, offers).device
            if result.mode is Mode.HARD and result.vnpu_id is None and not result.admin:
                partitions[device.name] = await self._preparer.partitions(device, operation.work)
        shares = admission.admit(allocation, offers, self._store, partitions)
        leftover = self._store.records.get(allocation.claim.ref.uid)
        operation.claim = dataclasses.replace(
            allocation.claim, shares=shares, prepared_at=self._context.clock.time()
        )
        record = Record(
            claim=operation.claim,
            fingerprint=_fingerprint(allocation.results),
            runtime_vnpus=self._context.options.runtime_vnpus,
            one_device_list=_all_use_whole_claim(allocation),
            own_flags=leftover.own_flags if leftover else (),
        )
        self._store.tentative.add(record.uid)
        self._store.put(self._preparer.plan(record, allocation))

    async def _repeat(
        self, record: Record, allocation: Allocation | None, operation: Operation
    ) -> list[PreparedDevice]:
        """Rebuild whatever a crash or reboot took. Pods may be running, so a failure undoes nothing."""
        operation.claim = record.claim
        if allocation:
            operation.claim = dataclasses.replace(record.claim, pods=allocation.claim.pods)
            self._preparer.check(allocation, runtime_vnpus=record.runtime_vnpus)
        async with self._cards.hold_all(self._cards_of(record)):
            if record.pending:
                device = self._context.device(record.claim.shares[record.pending.share].device)
                await self._preparer.partitions(device, operation.work)
            self._make_group_files(record.claim, allocation)
            return await self._build(record.uid, operation, is_stored=True)

    def _make_group_files(self, claim: Claim, allocation: Allocation | None) -> None:
        if self._groups:
            self._groups.prepare(claim, allocation.pods if allocation else ())

    async def _build(self, uid: str, operation: Operation, *, is_stored: bool) -> list[PreparedDevice]:
        step, record = operation.work, self._store.records[uid]
        devices = {share.device: self._context.device(share.device) for share in record.claim.shares}
        intent = await self._preparer.intend(record)
        if not is_stored or intent != record:
            await self._store.save(uid, step, lambda _: intent)
        extra = dict.fromkeys(devices, ContainerEdits())
        for index, share in enumerate(record.claim.shares):
            with step.step("device.allocate", share) as allocating:
                if not share.admin:
                    device = devices[share.device]
                    extra[share.device] += await self._preparer.prepare_share(uid, index, device, allocating)
        await self._preparer.prepare_claim(uid, step)
        record = self._store.records[uid]
        prepared = self._write_cdi(record, extra, step)
        self._store.confirm(uid)
        pods = operation.claim.pods if operation.claim else record.claim.pods
        operation.claim = dataclasses.replace(record.claim, pods=pods)
        return prepared

    def _write_cdi(
        self, record: Record, extra: Mapping[str, ContainerEdits], step: Step
    ) -> list[PreparedDevice]:
        shares, common = record.claim.shares, self._context.devices.host_files.common
        with step.step("cdi.write"):
            group = self._groups.edits(record.claim) if self._groups else ContainerEdits()
            edits = [
                self._preparer.share_edits(record, share)
                + (ContainerEdits() if share.admin else extra[share.device] + group)
                for share in shares
            ]
            ids = self._cdi.write(record, common, edits)
        return [
            PreparedDevice(
                share.request, share.device, share.share_id, (cdi_id, *common.cdi_devices, *each.cdi_devices)
            )
            for share, cdi_id, each in zip(shares, ids, edits, strict=True)
        ]

    async def _release_for_reuse(self, record: Record, step: Step) -> None:
        async with self._cards.hold_all(self._cards_of(record)):
            if record.vnpu_devices or record.grouped:
                await self._release(record.uid, step)
            else:  # a share flag that stays on passes to the new record
                await self._release_or_defer(record.uid, step)

    async def _release_or_defer(self, uid: str, step: Step) -> None:
        try:
            await self._release(uid, step)
        except (HardwareError, OSError) as error:
            record = self._store.records[uid]
            if not record.releasing:
                self._store.put(dataclasses.replace(record, releasing=True))
                with contextlib.suppress(OSError):  # after a restart the claim then counts as forgotten
                    await self._store.save(uid, step)
                cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
                message = f"claim {record.claim.ref} has ended, but {cause}; trying again in the background"
                self._context.report(Event("ReleaseDeferred", message))

    async def _release(self, uid: str, step: Step) -> None:
        try:
            self._remove_files(uid, step)
        finally:  # a disk that refuses must not keep the hardware
            await self._preparer.release(self._store.records[uid], step)
        await self._store.remove(uid, step)

    def _remove_files(self, uid: str, step: Step | None = None) -> None:
        with step.step("cdi.remove") if step else contextlib.nullcontext():
            self._cdi.remove(uid)
        self._preparer.remove_files(uid)
        if self._groups:
            self._groups.remove(uid)


def _all_use_whole_claim(allocation: Allocation) -> bool:
    name = allocation.claim.ref.name
    uses = [use for pod in allocation.pods for each in pod.containers for use in each.claims]
    return not any(use.claim == name and use.request for use in uses)


def _fingerprint(results: Sequence[AllocationResult]) -> str:
    parts = [
        (r.request, r.device, r.share_id, r.admin, sorted(r.consumed.items()), r.vnpu_id) for r in results
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
