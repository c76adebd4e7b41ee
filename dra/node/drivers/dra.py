"""Hands out chips through DRA."""

import asyncio
from collections.abc import Mapping, Sequence

from dra.allocation.allocator import Allocator
from dra.kube.client import ApiError
from dra.kube.features import SHARING_GATE
from dra.kubelet.dra_plugin import DraPlugin
from dra.kubelet.rpc import RpcRunner
from dra.model.allocations import AllocatableDevice, Allocation, PreparedDevice
from dra.model.claims import Claim, ClaimRef
from dra.model.options import NodeOptions
from dra.model.reports import Operation
from dra.node.controllers.foreign_claims import ForeignClaims
from dra.node.kube.informers import NodeInformers, Reporter
from dra.node.kube.slice_publisher import SlicePublisher
from dra.node.stock import Stock
from dra.util.tasks import Locks, Tasks, wait_for

Verdicts = Mapping[str, tuple[bool | None, str]]


class DraClaims:
    """Kubelet's two requests."""

    def __init__(self, allocator: Allocator, cluster: NodeInformers, foreign: ForeignClaims) -> None:
        self._allocator = allocator
        self._cluster = cluster
        self._foreign = foreign
        self._in_order = Locks()  # a prepare that outlives its call must not overtake the unprepare
        self.refused: dict[str, Allocation] = {}  # their pods wait on this node until they are deleted

    async def prepare(self, ref: ClaimRef, operation: Operation) -> list[PreparedDevice]:
        async with self._in_order.hold(ref.uid):
            try:
                with operation.work.step("claim.fetch"):
                    allocation = await self._cluster.claims.fetch(ref)
                    if not self._cluster.node.known:  # its labels choose the modes
                        await self._cluster.node.read()
            except ApiError:
                grants = await self._allocator.replay(ref.uid, operation)
                if grants is None:
                    raise
                return grants
            await self._foreign.first_look()
            self.refused[ref.uid] = allocation
            grants = await self._allocator.prepare(allocation, operation)
            del self.refused[ref.uid]
            self._foreign.own((ref.namespace, ref.name))
            return grants

    async def unprepare(self, ref: ClaimRef, operation: Operation) -> None:
        async with self._in_order.hold(ref.uid):
            self.refused.pop(ref.uid, None)
            self._foreign.own((ref.namespace, ref.name))
            await self._allocator.unprepare(ref.uid, operation)


class DraDriver:
    def __init__(
        self,
        options: NodeOptions,
        stock: Stock,
        allocator: Allocator,
        cluster: NodeInformers,
        foreign: ForeignClaims,
        tasks: Tasks,
        report: Reporter,
    ) -> None:
        self._stock = stock
        self._cluster = cluster
        self._foreign = foreign
        self._claims = claims = DraClaims(allocator, cluster, foreign)
        self._plugin = DraPlugin(
            options.kubelet_dir, stock.vendor.driver_name, options.node_name, claims, RpcRunner(tasks, report)
        )
        self._slices = SlicePublisher(
            cluster.client, cluster.node, stock.vendor, options.placeholders, report
        )
        self._node_problem = "the node has not been read yet"
        tasks.keep_running("watching slices", self._slices.watch.run())
        tasks.keep_running("publishing slices", self._slices.run())
        tasks.spawn("reading the node", self._read_node())

    async def _read_node(self) -> None:
        await wait_for(self._cluster.node.watch.answered.wait, 1.0)
        while not self._cluster.node.known:
            try:
                await self._cluster.node.read()
            except ApiError as error:
                self._node_problem = str(error)
                await asyncio.sleep(5.0)

    async def keep(self) -> None:
        await self._plugin.keep()
        is_off = SHARING_GATE in self._slices.gates_off
        self._stock.sharing_problem = f"the cluster's {SHARING_GATE} feature gate is off" if is_off else ""

    def show(self, offers: Sequence[AllocatableDevice], verdicts: Verdicts) -> None:
        self._plugin.show_health(verdicts)
        if self._cluster.node.known and self._foreign.has_looked:  # or the first slice would be a guess
            self._slices.want(offers)

    def withholds(self, name: str) -> bool:
        return self._slices.withholds(name)

    def waiting_for(self, name: str) -> list[Claim]:
        """Claims that the scheduler put on the chip, but that we could not prepare."""
        refused = self._claims.refused.values()
        return [each.claim for each in refused if any(r.device == name and not r.admin for r in each.results)]

    def problems(self) -> list[str]:
        publishing = self._slices.problem if self._cluster.node.known else self._node_problem
        return list(filter(None, (self._plugin.registration.problem, publishing)))

    async def stop(self) -> None:
        await self._plugin.stop()
