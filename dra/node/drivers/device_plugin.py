"""Hands out whole chips and ready-made vNPUs through the device plugin API."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from dra.allocation.checkpoint.files import Checkpoint
from dra.hardware.vendor import Host
from dra.kube.client import Client
from dra.kubelet.device_plugin import DevicePlugin, PluginDevice, claim_uid
from dra.kubelet.rpc import RpcRunner
from dra.model.allocations import Allocation, PreparedDevice
from dra.model.claims import Api, Claim, ClaimRef
from dra.model.devices import Mode
from dra.model.pods import Pod
from dra.model.reports import Operation
from dra.node.context import NodeContext
from dra.node.controllers import claim_gc
from dra.node.controllers.foreign_claims import replace_foreign
from dra.node.controllers.pod_annotations import PodAnnotationController
from dra.node.drivers import device_plugin_ids
from dra.node.drivers.allocating import AllocatingDriver
from dra.node.kube.node_allocatable import NodeAllocatable
from dra.node.kube.slice_publisher import withdraw
from dra.policy import topology
from dra.util.errors import RefusedError, UserError
from dra.vendors.spec import VendorSpec

log = logging.getLogger(__name__)


class DevicePluginDriver(AllocatingDriver):
    """Serves one device plugin for each extended resource."""

    def __init__(self, node: NodeContext, spec: VendorSpec, host: Host, client: Client | None) -> None:
        super().__init__(node, spec, host, client)
        self._calls = RpcRunner(node.tasks, node.report)
        self._plugins: dict[str, DevicePlugin] = {}
        self._withheld: set[str] = set()
        self._counts = (
            NodeAllocatable(client, node.options.node_name, node.changed, node.clock) if client else None
        )
        # Trace ids by claim UID. An init container can take a claim's devices, and the claim then returns.
        self._traces: dict[str, str] = {}
        self._renamed: set[str] = set()
        self._annotations = None
        if self.informers and node.options.annotate_pods and self.devices.vendor.device_annotations:
            self._annotations = PodAnnotationController(
                node, self.devices, self.informers, self.pod_resources.look_soon
            )

    def socket_directory(self) -> Path:
        return self.node.options.kubelet_dir / "device-plugins"

    def start(self) -> None:
        options, tasks = self.node.options, self.node.tasks
        stored = Checkpoint(options.state_dir).readable()
        left = [str(each.claim.ref) for each in stored if each.claim.api is Api.DRA and not each.releasing]
        if left:  # only the DRA driver can let their pods finish
            raise UserError(
                f"DRA claims remain ({', '.join(left[:5])}); run --driver dra until their pods have ended"
            )
        super().start()
        if self._counts:
            tasks.keep_running("following the node's counts", self._counts.run())
        if self._annotations:
            tasks.keep_running("annotating pods", self._annotations.run())
        if self.informers:
            driver = self.devices.vendor.driver_name
            tasks.spawn("withdrawing slices", withdraw(self.informers.client, driver, options.node_name))
            if options.label_node:
                tasks.keep_running("watching the node", self.informers.node.watch.run())

    async def keep_sockets(self) -> None:
        for plugin in list(self._plugins.values()):
            await plugin.keep()

    async def stop(self) -> None:
        for plugin in self._plugins.values():
            await plugin.stop()

    def reconcile(self) -> None:
        super().reconcile()
        offers = self.devices.publish()
        by_name = {offer.device.name: offer for offer in offers}
        listed: defaultdict[str, list[PluginDevice]] = defaultdict(list)
        entries = device_plugin_ids.entries(self.devices)
        renamed = {plugin_id for plugin_id, entry in entries.items() if self._is_held_by_another_name(entry)}
        for plugin_id in sorted(renamed - self._renamed):
            log.warning(
                "%s is listed as unhealthy until the pod that holds it by another name ends", plugin_id
            )
        self._renamed = renamed
        if self._annotations:
            self._annotations.wake()
        for plugin_id, entry in entries.items():
            offer = by_name[entry.device.name]
            if entry.result.mode is Mode.HARD or not self.devices.vnpus(entry.device.name):
                listed[entry.resource].append(
                    PluginDevice(
                        plugin_id, not offer.taint and plugin_id not in renamed, entry.device.numa_node
                    )
                )
        for resource in listed.keys() - self._plugins.keys():
            self._plugins[resource] = DevicePlugin(self.node.options.kubelet_dir, resource, self, self._calls)
        for resource, plugin in self._plugins.items():
            plugin.show(listed[resource])
        self._withheld = {offer.device.name for offer in offers if offer.taint}
        if self._counts:
            offered = {name: sum(each.healthy for each in listed[name]) for name in self._plugins}
            self._counts.expect(offered, self._withheld)

    def _is_held_by_another_name(self, entry: device_plugin_ids.Entry) -> bool:
        """Kubelet counts each resource apart, so it would hand such a chip out a second time."""
        return entry.result.vnpu_id is None and any(
            claim.resource_name not in (None, entry.resource) and share.vnpu_id is None
            for claim, share in self.node.store.holders(entry.device.name)
        )

    def _pod_changed(self, pod: Pod) -> None:
        super()._pod_changed(pod)
        if self._annotations:
            self._annotations.wake()

    def withholds(self, name: str) -> bool:
        return name in self._withheld and not self.problems()

    def scheduler_avoids(self, name: str) -> bool:
        return self.withholds(name) and (self._counts is None or name in self._counts.left_out)

    def problems(self) -> list[str]:
        if not self._plugins:
            return super().problems() or ["no resource is registered with kubelet yet"]
        return super().problems() or [plugin.problem for plugin in self._plugins.values() if plugin.problem]

    def prefer(self, available: Sequence[str], required: Sequence[str], size: int) -> list[str]:
        known = device_plugin_ids.entries(self.devices)
        return topology.prefer(
            {each: known[each].device for each in (*available, *required) if each in known}, required, size
        )

    async def allocate(
        self, resource: str, ids: Sequence[str], trace_id: str, operation: Operation
    ) -> list[PreparedDevice]:
        uid = claim_uid(resource, ids)
        claim = Claim(
            ref=ClaimRef("", "", uid), trace_id=trace_id, api=Api.DEVICE_PLUGIN, resource_name=resource
        )
        operation.claim = claim
        known = device_plugin_ids.entries(self.devices)
        for each in ids:
            if each not in known or known[each].resource != resource:
                raise RefusedError(f"this node has no {resource} with id {each}")
            if self._is_held_by_another_name(known[each]):
                raise RefusedError(f"{each} is still held under another resource name")
        results = tuple(known[each].result for each in sorted(set(ids)))
        await self._displace({(result.device, result.vnpu_id) for result in results})
        prepared = await self.allocator.prepare(Allocation(claim=claim, results=results), operation)
        self.pod_resources.look_soon()
        return prepared

    async def restore(self, resource: str, ids: Sequence[str], operation: Operation) -> bool:
        uid = claim_uid(resource, ids)
        is_gone = await self.allocator.replay(uid, operation) is None
        if is_gone:
            await self.allocate(resource, ids, self._traces.pop(uid, uuid.uuid4().hex), operation)
        return is_gone

    async def reason_to_start_again(self, resource: str, ids: Sequence[str]) -> str:
        return await self._annotations.before_start(claim_uid(resource, ids)) if self._annotations else ""

    async def _displace(self, wanted: set[tuple[str, int | None]]) -> None:
        """Kubelet reports no release, but it gives a device out only when the last holder is done with it."""

        def overlaps(claim: Claim) -> bool:
            return any((share.device, share.vnpu_id) in wanted for share in claim.shares)

        foreign: Mapping[str, Claim] = self.node.store.foreign_of(Api.DEVICE_PLUGIN)
        staying = {uid: claim for uid, claim in foreign.items() if not overlaps(claim)}
        replace_foreign(self.node, Api.DEVICE_PLUGIN, staying)
        for record in {
            record.uid: record for name, _ in wanted for record in self.node.store.on(name)
        }.values():
            if record.claim.api is Api.DEVICE_PLUGIN and not record.releasing and overlaps(record.claim):
                self._traces = dict(list(self._traces.items())[-63:]) | {record.uid: record.claim.trace_id}
                await claim_gc.release(self.allocator, record.claim, self.node.report)
