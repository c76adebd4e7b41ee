"""Hands out whole chips and ready-made vNPUs through the device plugin API."""

import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence

from dra.allocation.allocator import Allocator
from dra.allocation.store import ClaimStore
from dra.kubelet.device_plugin import DevicePlugin, PluginDevice, claim_uid
from dra.kubelet.rpc import RpcRunner
from dra.model.allocations import AllocatableDevice, Allocation, PreparedDevice
from dra.model.claims import Api, Claim, ClaimRef
from dra.model.devices import Mode
from dra.model.options import NodeOptions
from dra.model.reports import Operation
from dra.node.controllers import claim_gc
from dra.node.controllers.foreign_claims import replace_foreign
from dra.node.controllers.pod_resources import PodResourcesController
from dra.node.drivers import device_plugin_ids
from dra.node.drivers.dra import Verdicts
from dra.node.kube.informers import Reporter
from dra.node.stock import Stock
from dra.util.errors import RefusedError
from dra.util.tasks import Tasks


class DevicePluginDriver:
    def __init__(
        self,
        options: NodeOptions,
        stock: Stock,
        allocator: Allocator,
        store: ClaimStore,
        bindings: PodResourcesController,
        tasks: Tasks,
        report: Reporter,
    ) -> None:
        self._kubelet_dir = options.kubelet_dir
        self._stock = stock
        self._allocator = allocator
        self._store = store
        self._bindings = bindings
        self._report = report
        self._calls = RpcRunner(tasks, report)
        self._plugins: dict[str, DevicePlugin] = {}
        self._withheld: set[str] = set()
        self._traces: dict[str, str] = {}  # of claims that an init container's have displaced for now

    async def keep(self) -> None:
        for plugin in list(self._plugins.values()):
            await plugin.keep()

    async def stop(self) -> None:
        for plugin in self._plugins.values():
            await plugin.stop()

    def waiting_for(self, name: str) -> list[Claim]:
        return []  # kubelet fails a pod whose allocation is refused

    def show(self, offers: Sequence[AllocatableDevice], verdicts: Verdicts) -> None:
        by_name = {offer.device.name: offer for offer in offers}
        listed: defaultdict[str, list[PluginDevice]] = defaultdict(list)
        for plugin_id, entry in device_plugin_ids.entries(self._stock).items():
            offer = by_name[entry.device.name]
            if entry.result.mode is Mode.HARD or not self._stock.vnpus(entry.device.name):
                listed[entry.resource].append(
                    PluginDevice(plugin_id, not offer.taint, entry.device.numa_node)
                )
        for resource in listed.keys() - self._plugins.keys():
            self._plugins[resource] = DevicePlugin(self._kubelet_dir, resource, self, self._calls)
        for resource, plugin in self._plugins.items():
            plugin.show(listed[resource])
        self._withheld = {offer.device.name for offer in offers if offer.taint}

    def withholds(self, name: str) -> bool:
        return name in self._withheld and not self.problems()

    def problems(self) -> list[str]:
        if not self._plugins:
            return ["no resource is registered with kubelet yet"]
        return [plugin.problem for plugin in self._plugins.values() if plugin.problem]

    def prefer(self, available: Sequence[str], required: Sequence[str], size: int) -> list[str]:
        known = device_plugin_ids.entries(self._stock)
        return device_plugin_ids.prefer(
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
        known = device_plugin_ids.entries(self._stock)
        for each in ids:
            if each not in known or known[each].resource != resource:
                raise RefusedError(f"this node has no {resource} with id {each}")
        results = tuple(known[each].result for each in sorted(set(ids)))
        await self._displace({(result.device, result.vnpu_id) for result in results})
        grants = await self._allocator.prepare(Allocation(claim=claim, results=results), operation)
        self._bindings.look_soon()
        return grants

    async def restore(self, resource: str, ids: Sequence[str], operation: Operation) -> bool:
        uid = claim_uid(resource, ids)
        if await self._allocator.replay(uid, operation) is not None:
            return False
        await self.allocate(resource, ids, self._traces.pop(uid, uuid.uuid4().hex), operation)
        return True

    async def _displace(self, wanted: set[tuple[str, int | None]]) -> None:
        """Kubelet reports no release, but it gives a device out only when the last holder is done with it."""

        def overlaps(claim: Claim) -> bool:
            return any((share.device, share.vnpu_id) in wanted for share in claim.shares)

        foreign: Mapping[str, Claim] = self._store.foreign_of(Api.DEVICE_PLUGIN)
        staying = {uid: claim for uid, claim in foreign.items() if not overlaps(claim)}
        replace_foreign(self._store, Api.DEVICE_PLUGIN, staying, self._report)
        for record in {record.uid: record for name, _ in wanted for record in self._store.on(name)}.values():
            if record.claim.api is Api.DEVICE_PLUGIN and not record.releasing and overlaps(record.claim):
                self._traces = dict(list(self._traces.items())[-63:]) | {record.uid: record.claim.trace_id}
                await claim_gc.release(self._allocator, record.claim, self._report)
