"""Brings one node's objects in line with the decision about its upgrade."""

import dataclasses
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from dra.kube.client import ApiError
from dra.kube.events import EventRecorder
from dra.kube.objects import npunode
from dra.kube.objects.npunode import NpuNode
from dra.model.maintenance import Eviction
from dra.model.upgrades import UpgradeStatus
from dra.util.clock import Clock
from npu_observe.controller.cached.installers import CachedInstaller
from npu_observe.controller.cached.nodes import parse_npu_node
from npu_observe.controller.caches import ClusterCaches
from npu_observe.controller.leader import LeaderClient, NotLeaderError
from npu_observe.controller.policy import node_upgrade, reports, requests
from npu_observe.controller.policy.fleet_node import FleetNode
from npu_observe.controller.policy.node_upgrade import Circumstances, Decision
from npu_observe.controller.policy.requests import InstallerPods
from npu_observe.controller.policy.rollout import Wait
from npu_observe.tracing.spans import Span

log = logging.getLogger(__name__)
AGAIN_SECONDS = 5.0  # between rounds of evictions, and after a refusal


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicyContext:
    """What all nodes share."""

    caches: ClusterCaches
    client: LeaderClient
    recorder: EventRecorder
    export: Callable[[Iterable[Span]], None]
    clock: Clock
    namespace: str
    installers: InstallerPods | None  # None: upgrades are off, and no NpuNode is written


class NodeSync:
    """Syncs one node. What it remembers only saves requests, and can be lost at any time."""

    def __init__(self, context: PolicyContext, installers: InstallerPods) -> None:
        self._context = context
        self._installers = installers
        self._written: NpuNode | None = None
        self._refusal: Wait | None = None
        self._act_after = 0.0
        self._evicted: dict[str, Eviction] = {}  # not yet in the NpuNode
        self.recheck_at: float | None = None

    def latest(self, cached: NpuNode) -> NpuNode:
        """The cache shows our own write only later. Versions are decimal numbers that grow."""
        own = self._written
        if own and (len(own.resource_version), own.resource_version) > (
            len(cached.resource_version),
            cached.resource_version,
        ):
            return own
        self._written = None
        return cached

    async def sync(self, node: FleetNode, at: Circumstances) -> bool:
        """Returns false if the API server has refused something."""
        try:
            await self._sync(node, at)
        except ApiError as error:
            self.recheck_at = at.now + 1
            if error.status == 409 or isinstance(error, NotLeaderError):
                return True
            log.warning("node %s: %s; trying again", node.name, error)
            self._act_after = at.now + error.pause(AGAIN_SECONDS)
            refusal = Wait("RequestRefused", str(error))
            self.recheck_at = self._act_after if refusal == self._refusal else at.now
            self._refusal = refusal
            return False
        return True

    async def _sync(self, node: FleetNode, at: Circumstances) -> None:
        pod = await self._find_pod(node)
        decision = node_upgrade.decide(node, dataclasses.replace(at, pod=pod, refusal=self._refusal))
        self.recheck_at = decision.recheck_at
        if decision.upgrade != node.upgrade:
            node = await self._write(node, decision.upgrade, at.now)
        if at.now >= self._act_after:
            await self._carry_out(node, decision, pod, at)
        if at.now < self._act_after:
            self.recheck_at = min(
                self.recheck_at if self.recheck_at is not None else self._act_after, self._act_after
            )

    async def _find_pod(self, node: FleetNode) -> CachedInstaller | None:
        """The cache may lack a pod that was just made, and only the server can say that there is none."""
        if not node.is_active or not (name := node_upgrade.pod_name(node.upgrade)):
            return None
        cached = (each for each in self._context.caches.installers_on.all(node.name) if each.name == name)
        return next(cached, None) or await self._installers.find(name)

    async def _patch(self, node: FleetNode, subresource: str, body: dict[str, object]) -> FleetNode:
        stored = await self._context.client.write("PATCH", npunode.path(node.name) + subresource, body)
        self._written = parse_npu_node(stored)
        return dataclasses.replace(node, npu=self._written)

    async def _write(self, node: FleetNode, upgrade: UpgradeStatus | None, now: float) -> FleetNode:
        before = node.upgrade
        node = await self._patch(node, "/status", npunode.upgrade_patch(node.npu, upgrade))
        if node.state is not (before and before.state):
            self._refusal, self._act_after = None, 0.0
            log.info("node %s: the upgrade is %s", node.name, node.state or "not needed")
        self._context.export(reports.finished_spans(node.name, before, upgrade, now))
        if event := reports.event_between(before, upgrade):
            log.log(
                logging.WARNING if event.warning else logging.INFO, "node %s: %s", node.name, event.message
            )
            self._context.recorder.record({"kind": "Node", "name": node.name, "uid": node.name}, event)
        return node

    async def _carry_out(
        self, node: FleetNode, decision: Decision, pod: CachedInstaller | None, at: Circumstances
    ) -> None:
        spec = node_upgrade.wanted_spec(node, at.now)
        name, refusal = node_upgrade.pod_name(node.upgrade), None
        if decision.evict and spec == node.npu.spec:
            unowned = at.policy.upgrade.evict_unowned
            done = await requests.evict_holders(self._context.client, node, at.now, unowned=unowned)
            self._evicted |= done.evicted
            self._act_after, refusal = at.now + AGAIN_SECONDS, done.refusal
        if refusal != self._refusal and decision.evict:
            self._refusal, self.recheck_at = refusal, at.now
        if self._evicted:  # for the node's history; earlier entries go once the daemon has seen them
            earlier = {} if node.npu.is_observed else spec.evictions
            spec = dataclasses.replace(spec, evictions={**earlier, **self._evicted})
        if spec != node.npu.spec:
            await self._patch(node, "", npunode.spec_patch(node.npu, spec))
        self._evicted = {}
        if decision.start and name:
            await self._installers.start(name, node.name, decision.start)
        for each in self._context.caches.installers_on.all(node.name):
            is_over = each.name != name or (decision.delete_pod and each is pod)
            if is_over and not each.deleted and not each.is_installing:
                await self._installers.delete(each)
        if self._refusal and not decision.evict:
            self._refusal, self.recheck_at = None, at.now
