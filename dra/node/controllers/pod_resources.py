"""Follows who holds devices of the device plugin API, which only kubelet's PodResources service tells."""

import contextlib
import uuid
from collections.abc import Iterable, Iterator, Sequence

from dra.allocation.allocator import Allocator
from dra.kubelet.pod_resources import PodResources
from dra.model.claims import Api, Claim, ClaimRef, PodRef
from dra.model.conditions import ConditionType
from dra.model.holders import HeldDevices, Holder, UnknownCause, UnknownHolder
from dra.model.options import DriverMode
from dra.model.pods import Pod
from dra.model.reports import Operation, OperationKind, Step
from dra.node.context import NodeContext
from dra.node.controllers import claim_gc
from dra.node.controllers.foreign_claims import STARTUP_PATIENCE, replace_foreign
from dra.node.devices import NodeDevices
from dra.node.drivers.device_plugin_ids import ForeignIds
from dra.node.kube.informers import NodeInformers
from dra.policy import holders as rules
from dra.util.errors import UserError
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
        self._has_socket = False
        self._listed: set[tuple[str, str]] = set()  # the pods in kubelet's last answer
        self._not_understood: list[UnknownHolder] = []
        self.look_soon = Signal()

    def unknown_holders(self) -> Iterator[UnknownHolder]:
        """Yield the reasons why the device plugin claims in the store may not be the true ones."""
        node, domain = self._node, self._devices.vendor.resource_domain
        error = node.conditions.of().get(ConditionType.POD_RESOURCES_READABLE)
        claims = [claim for claim in node.store.claims() if claim.api is Api.DEVICE_PLUGIN]
        if self._looked and not error:
            yield from self._not_understood
            if all(claim.ref.name for claim in claims):  # a claim that has no pod yet may be that pod's
                own = {(c.ref.namespace, pod.name) for c in claims if not c.foreign for pod in c.pods}
                yield from rules.unlisted_pods(self._pods(), domain, self._listed | own)
        elif (
            claims
            or node.options.driver == DriverMode.DEVICE_PLUGIN
            or any(rules.asks_for(pod, domain) for pod in self._pods())
            or (self._informers is None and self._has_socket)
        ):
            cause = UnknownCause.POD_RESOURCES if error else UnknownCause.STARTING
            yield UnknownHolder(cause, error or "kubelet has not listed pods' devices yet")

    def pod_changed(self, pod: Pod) -> None:
        is_new = (pod.namespace, pod.name) not in self._listed
        if (is_new or self._not_understood) and rules.asks_for(pod, self._devices.vendor.resource_domain):
            self.look_soon()

    def _pods(self) -> Iterable[Pod]:
        return self._informers.pods.by_uid.values() if self._informers else ()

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
                or any(self.unknown_holders())
            )
            if is_needed and self._devices.by_name:
                await self._try_to_look(own)
            is_readable = ConditionType.POD_RESOURCES_READABLE not in self._node.conditions.of()
            is_unbound = is_readable and any(not claim.ref.name for claim in own)
            await self.look_soon.wait(_SOON_SECONDS if is_unbound else max(self._node.options.interval, 1.0))

    async def _try_to_look(self, own: Sequence[Claim]) -> None:
        """A failure is not logged here, because it matters only while a pod asks for our resources."""
        self._has_socket = self._kubelet.is_there()
        try:
            await self._look(own)
        except UserError as error:
            self._node.conditions.set(ConditionType.POD_RESOURCES_READABLE, str(error))
            before = self._node.store.foreign_of(Api.DEVICE_PLUGIN)
            running = {uid: claim for uid, claim in before.items() if not self._pod_has_ended(claim)}
            replace_foreign(self._node, Api.DEVICE_PLUGIN, running)
        else:
            self._node.conditions.set(ConditionType.POD_RESOURCES_READABLE, "")
            self._looked = True

    async def _look(self, own: Sequence[Claim]) -> None:
        domains = {self._devices.vendor.resource_domain}
        holders = [
            holder
            for holder in await self._kubelet.holders(domains)
            if not ((pod := self._pod(holder.namespace, holder.pod)) and pod.finished)
        ]
        self._listed = {(each.namespace, each.pod) for each in holders}
        for claim in own:
            record = self._node.store.records.get(claim.ref.uid)
            if record and record.claim is claim:  # or it is newer than kubelet's answer
                await self._follow(claim, holders)
        self._absent_since = {
            uid: at for uid, at in self._absent_since.items() if uid in self._node.store.records
        }
        taken = {
            each
            for record in self._node.store.records.values()
            for each in self._devices.plugin_ids(record.claim)
        }
        before = self._node.store.foreign_of(Api.DEVICE_PLUGIN)
        ids = ForeignIds(self._devices.vendor, self._devices.by_name, self._devices.vnpus)
        found, self._not_understood = {}, []
        for holder in holders:
            if holder.device_ids & taken:
                continue
            pod = self._pod(holder.namespace, holder.pod)
            held, unknown = ids.resolve(holder, pod)
            if unknown:
                self._not_understood.append(unknown)
            if held.shares:
                claim = self._foreign(holder, pod, held)
                found[claim.ref.uid] = before.get(claim.ref.uid, claim)
        replace_foreign(self._node, Api.DEVICE_PLUGIN, found)

    def _pod(self, namespace: str, name: str) -> Pod | None:
        return self._informers.pods.named(namespace, name) if self._informers else None

    async def _follow(self, claim: Claim, holders: Sequence[Holder]) -> None:
        assert self._allocator is not None
        uid, ids = claim.ref.uid, self._devices.plugin_ids(claim)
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
        has_ended = self._pod_has_ended(claim)
        return absent_for >= ABSENCE_SECONDS if has_ended is None else has_ended

    def _pod_has_ended(self, claim: Claim) -> bool | None:
        """Return None where the API server cannot tell."""
        if self._informers and self._informers.pods.watch.current and claim.pods and claim.pods[0].uid:
            pod = self._informers.pods.by_uid.get(claim.pods[0].uid)
            return pod is None or pod.finished
        return None

    def _identity(self, uid: str, holder: Holder) -> tuple[ClaimRef, tuple[PodRef, ...]]:
        pod = self._pod(holder.namespace, holder.pod)
        ref = ClaimRef(holder.namespace, f"{holder.pod}/{holder.container}", uid)
        return ref, (PodRef(holder.pod, pod.uid if pod else ""),)

    def _foreign(self, holder: Holder, pod: Pod | None, held: HeldDevices) -> Claim:
        container = f"{holder.namespace}/{holder.pod}/{pod.uid if pod else ''}/{holder.container}"
        identity = f"{container}={','.join(held.ids)}"
        uid = uuid.uuid5(uuid.NAMESPACE_URL, identity)
        ref, pods = self._identity(str(uid), holder)
        starts = [each.started_at for each in pod.containers if each.started_at] if pod else []
        return Claim(
            ref=ref,
            trace_id=uid.hex,
            api=Api.DEVICE_PLUGIN,
            shares=held.shares,
            pods=pods,
            foreign=True,
            resource_name=holder.resource_name,
            prepared_at=min(starts, default=self._node.clock.time()),
        )
