"""Hands out chips through DRA."""

import asyncio
from pathlib import Path

from dra.allocation.allocator import Allocator
from dra.hardware.vendor import Host
from dra.kube.client import ApiError, Client
from dra.kube.features import SHARING_GATE
from dra.kube.objects.devicetaintrule import DeviceTaintRule
from dra.kubelet.dra_plugin import DraPlugin
from dra.kubelet.rpc import RpcRunner
from dra.model.allocations import Allocation, PreparedDevice
from dra.model.claims import Claim, ClaimRef
from dra.model.conditions import ConditionType
from dra.model.pods import Pod
from dra.model.reports import Operation
from dra.node.context import NodeContext
from dra.node.controllers.config_nodes import ConfigNodesController
from dra.node.controllers.foreign_claims import ForeignClaims
from dra.node.drivers.allocating import AllocatingDriver
from dra.node.kube.claim_prefetch import ClaimPrefetch
from dra.node.kube.informers import NodeInformers
from dra.node.kube.slice_publisher import SlicePublisher
from dra.node.kube.taint_rules import TaintRules
from dra.util.errors import InputError
from dra.util.tasks import Locks, wait_for
from dra.vendors.spec import VendorSpec

_REPORT_DELAY_SECONDS = 0.05  # the observers' work on one call must not delay the rest of a burst


class DraClaims:
    """Answers kubelet's requests to prepare and unprepare a claim."""

    def __init__(
        self, allocator: Allocator, informers: NodeInformers, foreign: ForeignClaims, prefetch: ClaimPrefetch
    ) -> None:
        self._prefetch = prefetch
        self._allocator = allocator
        self._informers = informers
        self._foreign = foreign
        self._in_order = Locks()  # a prepare that outlives its call must not overtake the unprepare
        self.refused: dict[str, Allocation] = {}  # their pods wait on this node until they are deleted

    async def prepare(self, ref: ClaimRef, operation: Operation) -> list[PreparedDevice]:
        async with self._in_order.hold(ref.uid):
            try:
                with operation.work.step("claim.fetch"):
                    allocation = await self._informers.claims.fetch(ref, await self._prefetch.take(ref))
                    if not self._informers.node.known:  # its labels choose the modes
                        await self._informers.node.read()
            except ApiError:
                prepared = await self._allocator.replay(ref.uid, operation)
                if prepared is None:
                    raise
                return prepared
            await self._foreign.wait_until_listed()
            self.refused[ref.uid] = allocation
            prepared = await self._allocator.prepare(allocation, operation)
            del self.refused[ref.uid]
            self._foreign.own((ref.namespace, ref.name))
            return prepared

    async def unprepare(self, ref: ClaimRef, operation: Operation) -> None:
        async with self._in_order.hold(ref.uid):
            self.refused.pop(ref.uid, None)
            self._foreign.own((ref.namespace, ref.name))
            await self._allocator.unprepare(ref.uid, operation)


class DraDriver(AllocatingDriver):
    """Publishes the chips in ResourceSlices, and prepares the claims that the scheduler allocates."""

    def __init__(self, node: NodeContext, spec: VendorSpec, host: Host, client: Client | None) -> None:
        super().__init__(node, spec, host, client)
        if self.informers is None or self.foreign is None:
            raise InputError("--driver dra needs an API server; give --kubeconfig")
        options, vendor = node.options, self.devices.vendor
        self._own_node, self._foreign = self.informers.node, self.foreign
        self._prefetch = ClaimPrefetch(self.informers.pods, self.informers.claims.get, node.tasks, node.clock)
        self._claims = DraClaims(self.allocator, self.informers, self.foreign, self._prefetch)
        calls = RpcRunner(node.tasks, node.report, _REPORT_DELAY_SECONDS)
        self._plugin = DraPlugin(
            options.kubelet_dir, vendor.driver_name, options.node_name, self._claims, calls
        )
        self._slices = SlicePublisher(
            self.informers.client, self._own_node, vendor, options.placeholders, node.report, node.clock
        )
        self._config_nodes = ConfigNodesController(node, self.informers.client)
        self._rules = TaintRules(
            self.informers.client, vendor.driver_name, options.node_name, node.changed, node.clock
        )
        self._node_problem = "the node has not been read yet"

    def socket_directory(self) -> Path:
        return self.node.options.kubelet_dir / "plugins" / self.devices.vendor.driver_name

    def start(self) -> None:
        super().start()
        self.node.tasks.keep_running("watching the node", self._own_node.watch.run())
        self.node.tasks.keep_running("watching slices", self._slices.watch.run())
        self.node.tasks.keep_running("watching taint rules", self._rules.run())
        self.node.tasks.keep_running("publishing slices", self._slices.run())
        self.node.tasks.repeat("checking node names", self._config_nodes.sweep, self.node.options.interval)
        self.node.tasks.spawn("reading the node", self._read_node())

    async def _read_node(self) -> None:
        await wait_for(self._own_node.watch.answered.wait, 1.0)
        while not self._own_node.known:
            try:
                await self._own_node.read()
            except ApiError as error:
                self._node_problem = str(error)
                await asyncio.sleep(5.0)

    def _pod_changed(self, pod: Pod) -> None:
        self._prefetch.pod_changed(pod, self.node.store.has_claim_named)
        super()._pod_changed(pod)

    async def keep_sockets(self) -> None:
        await self._plugin.keep()
        is_off = SHARING_GATE in self._slices.gates_off
        message = f"the cluster's {SHARING_GATE} feature gate is off" if is_off else ""
        self.node.conditions.set(ConditionType.SHARING_SUPPORTED, message)

    def reconcile(self) -> None:
        super().reconcile()
        health, reading = self.node.health.of, self.node.sampler.reading
        self._plugin.show_health(
            {
                name: (health(name).healthy(fresh=reading(name) is not None), health(name).reason)
                for name in self.devices.by_name
            }
        )
        # The node's labels choose the modes, and running pods hold chips. Without both, a slice is a guess.
        if self._own_node.known and self._foreign.has_listed:
            self._slices.want(self.devices.publish())

    def withholds(self, name: str) -> bool:
        return self._slices.withholds(name)

    def taint_rules(self, name: str) -> list[DeviceTaintRule]:
        return self._rules.on(name)

    def waiting_for(self, name: str) -> list[Claim]:
        refused = self._claims.refused.values()
        return [each.claim for each in refused if any(r.device == name and not r.admin for r in each.results)]

    def problems(self) -> list[str]:
        publishing = self._slices.problem if self._own_node.known else self._node_problem
        return super().problems() or list(filter(None, (self._plugin.registration.problem, publishing)))

    async def stop(self) -> None:
        await self._plugin.stop()
