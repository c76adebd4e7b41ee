"""Follows who holds devices of the device plugin API, which only kubelet's PodResources service tells."""

import contextlib
import dataclasses
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from dra.allocation import admission
from dra.allocation.allocator import Allocator
from dra.kubelet.pod_resources import Holder, PodResources
from dra.model.claims import Api, Claim, ClaimRef, PodRef, Share
from dra.model.conditions import ConditionType
from dra.model.devices import Mode
from dra.model.pods import Pod
from dra.model.reports import Operation, OperationKind, Step
from dra.node.context import NodeContext
from dra.node.controllers import claim_gc
from dra.node.controllers.foreign_claims import STARTUP_PATIENCE, replace_foreign
from dra.node.devices import NodeDevices
from dra.node.drivers import device_plugin_ids
from dra.node.kube.informers import NodeInformers
from dra.util.tasks import Signal, wait_for

ABSENCE_SECONDS = 15.0  # a starting kubelet lists no pods at first, and an allocation is listed late
_SOON_SECONDS = 0.3


class PodResourcesController:
    """Names the pods of our own claims, releases those that have ended, and finds other plugins' claims."""

    def __init__(
        self,
        node: NodeContext,
        devices: NodeDevices,
        informers: NodeInformers | None,
        allocator: Allocator | None,
    ) -> None:
        self._node = node
        self._devices = devices
        self._informers = informers
        self._allocator = allocator
        self._kubelet = PodResources(node.options.kubelet_dir)
        self._absent_since: dict[str, float] = {}
        self._looked = False
        self.look_soon = Signal()

    async def run(self) -> None:
        if self._informers:  # a foreign claim's identity includes its pod's UID
            await wait_for(self._informers.pods.watch.answered.wait, STARTUP_PATIENCE)
        while True:
            own = [
                claim
                for claim in self._node.store.claims()
                if claim.api is Api.DEVICE_PLUGIN and not claim.foreign
            ]
            # While we are the driver, no new holder appears but through us.
            is_needed = (
                self._allocator is None
                or not self._looked
                or own
                or self._node.store.foreign_of(Api.DEVICE_PLUGIN)
            )
            if is_needed and self._devices.by_name and self._kubelet.is_there():
                with self._node.conditions.attempt(ConditionType.POD_RESOURCES_READABLE):
                    await self._look(own)
                    self._looked = True
            is_readable = ConditionType.POD_RESOURCES_READABLE not in self._node.conditions.of()
            is_unbound = is_readable and any(not claim.ref.name for claim in own)
            await self.look_soon.wait(_SOON_SECONDS if is_unbound else max(self._node.options.interval, 1.0))

    async def _look(self, own: Sequence[Claim]) -> None:
        known = device_plugin_ids.entries(self._devices)
        domains = {self._devices.vendor.resource_domain}
        holders = [
            holder
            for holder in await self._kubelet.holders(domains)
            if not ((pod := self._pod(holder.namespace, holder.pod)) and pod.finished)
        ]
        for claim in own:
            record = self._node.store.records.get(claim.ref.uid)
            if record and record.claim is claim:  # or it is newer than kubelet's answer
                await self._follow(claim, holders)
        self._absent_since = {
            uid: at for uid, at in self._absent_since.items() if uid in self._node.store.records
        }
        taken = {each for record in self._node.store.records.values() for each in self._ids(record.claim)}
        before = self._node.store.foreign_of(Api.DEVICE_PLUGIN)
        claims = (self._foreign(holder, known) for holder in holders if not holder.device_ids & taken)
        found = {claim.ref.uid: before.get(claim.ref.uid, claim) for claim in claims if claim.shares}
        replace_foreign(self._node, Api.DEVICE_PLUGIN, found)

    def _pod(self, namespace: str, name: str) -> Pod | None:
        return self._informers.pods.named(namespace, name) if self._informers else None

    def _ids(self, claim: Claim) -> set[str]:
        devices, vendor = self._devices.by_name, self._devices.vendor
        return {
            vendor.plugin_id(devices[s.device], s.template, s.vnpu_id)
            for s in claim.shares
            if s.device in devices
        }

    async def _follow(self, claim: Claim, holders: Sequence[Holder]) -> None:
        assert self._allocator is not None
        uid, ids = claim.ref.uid, self._ids(claim)
        # An init container is not listed, but shares devices with those that follow it.
        holder = next((each for each in holders if each.device_ids & ids), None)
        if holder is None:
            if ids and self._has_ended(claim):
                await claim_gc.release(self._allocator, claim, self._node.report)
            return
        self._absent_since.pop(uid, None)
        if not claim.ref.name:
            ref, pods = self._identity(uid, holder)
            operation = Operation(OperationKind.BIND, Step("pod.bind"), ref)
            with contextlib.suppress(OSError), operation.work.timed():
                await self._allocator.amend(
                    uid, lambda record: record.with_claim(ref=ref, pods=pods), operation
                )
            self._node.report(operation)

    def _has_ended(self, claim: Claim) -> bool:
        absent_for = self._node.clock.monotonic() - self._absent_since.setdefault(
            claim.ref.uid, self._node.clock.monotonic()
        )
        if claim_gc.still_runs(claim, self._node.sampler):
            return False
        if self._informers and self._informers.pods.watch.current and claim.pods and claim.pods[0].uid:
            pod = self._informers.pods.by_uid.get(claim.pods[0].uid)
            return pod is None or pod.finished
        return absent_for >= ABSENCE_SECONDS

    def _identity(self, uid: str, holder: Holder) -> tuple[ClaimRef, tuple[PodRef, ...]]:
        pod = self._pod(holder.namespace, holder.pod)
        ref = ClaimRef(holder.namespace, f"{holder.pod}/{holder.container}", uid)
        return ref, (PodRef(holder.pod, pod.uid if pod else ""),)

    def _foreign(self, holder: Holder, known: Mapping[str, device_plugin_ids.Entry]) -> Claim:
        pod = self._pod(holder.namespace, holder.pod)
        ids = sorted(holder.device_ids)
        # Volcano chooses the chips itself, so kubelet's choice is not the one that the pod got.
        real = [each.strip() for each in pod.real_devices.split(",")] if pod and pod.real_devices else []
        if len(real) == len(ids) and all(each in known for each in real):
            ids = sorted(real)
        identity = (
            f"{holder.namespace}/{holder.pod}/{pod.uid if pod else ''}/{holder.container}={','.join(ids)}"
        )
        uid = uuid.uuid5(uuid.NAMESPACE_URL, identity)
        ref, pods = self._identity(str(uid), holder)
        starts = [each.started_at for each in pod.containers if each.started_at] if pod else []
        return Claim(
            ref=ref,
            trace_id=uid.hex,
            api=Api.DEVICE_PLUGIN,
            shares=tuple(_shares(ids, known)),
            pods=pods,
            foreign=True,
            resource_name=holder.resource_name,
            prepared_at=min(starts, default=self._node.clock.time()),
        )


def _shares(ids: Sequence[str], known: Mapping[str, device_plugin_ids.Entry]) -> Iterator[Share]:
    yield from (admission.describe(known[each].result, known[each].device) for each in ids if each in known)
    # The Ascend plugin sells a soft-shared chip as 100 ids, `<the chip's id>-<n>`, one for each percent.
    percents = Counter(each.rpartition("-")[0] for each in ids if each not in known)
    for chip, percent in percents.items():
        if chip in known:
            whole = admission.describe(known[chip].result, known[chip].device)
            yield dataclasses.replace(whole, mode=Mode.SOFT, core_ratio=percent / 100, memory_bytes=None)
