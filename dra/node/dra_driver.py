"""Hands out chips through DRA."""

import asyncio
from collections.abc import Mapping, Sequence

from dra.allocation.allocator import Allocator
from dra.errors import RefusedError
from dra.kube.client import ApiError
from dra.kube.slices import SHARING_GATE, Slices
from dra.kubelet.calls import Calls
from dra.kubelet.dra_plugin import DraPlugin
from dra.model.allocations import Grant, Offer
from dra.model.claims import ClaimRef
from dra.model.reports import Operation
from dra.node.cluster import Cluster, Reporter
from dra.node.foreign import ForeignClaims
from dra.node.options import NodeOptions
from dra.node.stock import Stock
from dra.tasks import Tasks, wait_for

Verdicts = Mapping[str, tuple[bool | None, str]]
_STARTUP_PATIENCE = 5.0


class DraClaims:
    """Kubelet's two requests. With no API server it only serves what the checkpoint holds."""

    def __init__(self, allocator: Allocator, cluster: Cluster | None, foreign: ForeignClaims | None) -> None:
        self._allocator = allocator
        self._cluster = cluster
        self._foreign = foreign

    async def prepare(self, ref: ClaimRef, operation: Operation) -> list[Grant]:
        if self._cluster is None or self._foreign is None:
            grants = await self._allocator.replay(ref.uid, operation)
            if grants is None:
                raise RefusedError("this node now hands out its chips through the device plugin API")
            return grants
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
        if not self._foreign.ready.is_set():
            await wait_for(self._foreign.ready.wait, _STARTUP_PATIENCE)
        grants = await self._allocator.prepare(allocation, operation)
        self._foreign.own((ref.namespace, ref.name))
        return grants

    async def unprepare(self, ref: ClaimRef, operation: Operation) -> None:
        if self._foreign:
            self._foreign.own((ref.namespace, ref.name))
        await self._allocator.unprepare(ref.uid, operation)


class DraDriver:
    def __init__(
        self,
        options: NodeOptions,
        stock: Stock,
        allocator: Allocator,
        cluster: Cluster,
        foreign: ForeignClaims,
        tasks: Tasks,
        report: Reporter,
    ) -> None:
        self._stock = stock
        self._cluster = cluster
        self._foreign = foreign
        claims = DraClaims(allocator, cluster, foreign)
        self._plugin = DraPlugin(
            options.kubelet_dir, stock.vendor.driver_name, options.node_name, claims, Calls(tasks, report)
        )
        self._slices = Slices(cluster.client, cluster.node, stock.vendor, options.placeholders, report)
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

    def show(self, offers: Sequence[Offer], verdicts: Verdicts) -> None:
        self._plugin.show_health(verdicts)
        if self._cluster.node.known and self._foreign.ready.is_set():  # or the first slice would be a guess
            self._slices.want(offers)

    def withholds(self, name: str) -> bool:
        return self._slices.withholds(name)

    def problems(self) -> list[str]:
        publishing = self._slices.problem if self._cluster.node.known else self._node_problem
        return [problem for problem in (self._plugin.registration.problem, publishing) if problem]

    async def stop(self) -> None:
        await self._plugin.stop()
