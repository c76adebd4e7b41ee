"""Looks at the whole fleet after each change, since the budget ties the nodes together."""

import asyncio
import dataclasses
import logging
from collections.abc import Iterator, Sequence

from dra.kube.client import ApiError
from dra.kube.objects import npuclusterpolicy
from dra.kube.objects.npuclusterpolicy import NpuClusterPolicy
from dra.kube.objects.npunode import NpuNode
from dra.model.cluster_policy import PolicySpec, PolicyStatus, RolloutRecord
from dra.model.maintenance import NpuNodeSpec
from dra.model.node_status import NpuNodeStatus
from dra.util.tasks import Signal
from npu_observe.controller.cached.daemons import CachedDaemon
from npu_observe.controller.cached.installers import CachedInstaller
from npu_observe.controller.cached.nodes import CachedNode
from npu_observe.controller.leader import NotLeaderError
from npu_observe.controller.policy import failures, metrics, rollout, summary
from npu_observe.controller.policy.fleet_node import FleetNode, has_skip_label
from npu_observe.controller.policy.node_sync import AGAIN_SECONDS, NodeSync, PolicyContext
from npu_observe.controller.policy.node_upgrade import Circumstances
from npu_observe.controller.policy.rollout import Rollout
from npu_observe.metrics.exposition import LabelScope

log = logging.getLogger(__name__)
_REST_SECONDS_PER_NODE = 0.001  # after each look, as the NpuNodes of a large fleet change all the time

_NO_STATUS = NpuNodeStatus()


class PolicyReconciler:
    """The leader's job for the NpuClusterPolicy."""

    name = "policy"

    def __init__(self, context: PolicyContext) -> None:
        self._context = context
        self._caches = context.caches
        self._syncs: dict[str, NodeSync] = {}
        self._leading_since = 0.0
        self._replaced_version = ""  # of the policy whose status we have written
        self._written_record = RolloutRecord()  # in that status, which the cache shows only later
        self.changed = Signal()
        self.errors = 0
        context.caches.subscribe(self._note)

    def reset(self) -> None:
        self._syncs, self._leading_since = {}, self._context.clock.time()

    def stand_by(self) -> None:
        self._syncs = {}

    def _note(self, item: object) -> None:
        if isinstance(item, NpuClusterPolicy | NpuNode | CachedNode | CachedDaemon | CachedInstaller):
            self.changed()

    def _look(self, now: float) -> tuple[list[FleetNode], PolicySpec, Rollout]:
        caches, policy = self._caches, self._caches.cluster_policy
        running = {pod.node for pod in caches.daemons.values() if pod and not pod.down_reason}
        watched = {pod.node for pod in caches.daemons.values() if pod and pod.only_watches}
        installing = {pod.node for pod in caches.installers.values() if pod.is_installing}
        silent = {each.name: each for each in self._never_reported()}
        nodes = [
            FleetNode(
                node,
                sync.latest(npu) if sync else npu,
                daemon_gone=npu.status.in_pod and npu.name not in running,
                only_watched=npu.name in watched,
                installer_runs=npu.name in installing,
            )
            for npu in sorted(caches.npu_nodes.values(), key=lambda each: each.name)
            if npu.name not in silent and (node := caches.node.one(npu.name))
            for sync in [self._syncs.get(npu.name)]
        ]
        nodes += (silent[name] for name in sorted(silent))
        spec = policy.spec if policy else PolicySpec()
        enabled = self._context.installers is not None
        record = policy.status.rollout if policy else RolloutRecord()
        if policy and policy.resource_version == self._replaced_version:
            record = self._written_record
        record = failures.remember(record, nodes, spec, caches.node.one)
        return nodes, spec, rollout.plan(nodes, spec, record, now, enabled=enabled, installing=installing)

    def _never_reported(self) -> Iterator[FleetNode]:
        """Only a daemon that works can tell that its node has no chips, so the others count as NPU nodes."""
        pods = [pod for pod in self._caches.daemons.values() if pod]
        if not (unready := [pod for pod in pods if pod.down_reason or not pod.ready]):
            return
        known = {each.name for each in self._caches.npu_nodes.values() if each.status != _NO_STATUS}
        known |= {pod.node for pod in pods if pod.only_watches or (pod.ready and not pod.down_reason)}
        for pod in unready:
            node = None if pod.node in known else self._caches.node.one(pod.node)
            # Every pod of a lost node is not ready.
            if node and not has_skip_label(node) and (pod.down_reason or node.not_ready_since is None):
                empty = NpuNode(
                    name=node.name, resource_version="", generation=0, spec=NpuNodeSpec(), status=_NO_STATUS
                )
                yield FleetNode(node, empty, never_reported=pod.down_reason or "its pod is not ready")

    async def reconcile(self) -> float | None:
        now = round(self._context.clock.time(), 3)
        try:
            times = await self._reconcile(now)
        except ApiError as error:
            if error.status not in (404, 409) and not isinstance(error, NotLeaderError):
                self.errors += 1
                log.warning("the NpuClusterPolicy: %s; trying again", error)
            times = [now + error.pause(AGAIN_SECONDS)]
        await asyncio.sleep(len(self._caches.npu_nodes) * _REST_SECONDS_PER_NODE)
        return max(0, min(times) - self._context.clock.time()) if times else None

    async def _reconcile(self, now: float) -> list[float]:
        nodes, spec, plan = self._look(now)
        if installers := self._context.installers:
            self._syncs = {
                e.name: self._syncs.get(e.name) or NodeSync(self._context, installers) for e in nodes
            }
            at = Circumstances(policy=spec, rollout=plan, now=now, leading_since=self._leading_since)
            concerned = (
                each
                for each in nodes
                if not each.never_reported
                if each.upgrade
                or each.name in plan.starting
                or each.name in plan.waiting
                or each.in_our_maintenance
                or self._caches.installers_on.one(each.name)
            )
            for sync in self._syncs.values():
                sync.recheck_at = None
            await asyncio.gather(*(self._sync(each, at) for each in concerned))
            nodes, spec, plan = self._look(now)
        await self._write_status(nodes, plan, now)
        times = (plan.recheck_at, *(each.recheck_at for each in self._syncs.values()))
        return [each for each in times if each is not None]

    async def _sync(self, node: FleetNode, at: Circumstances) -> None:
        sync = self._syncs[node.name]
        try:
            is_done = await sync.sync(node, at)
        except Exception:  # one node's objects must not stop the others' upgrades
            log.exception("cannot sync the node %s", node.name)
            is_done, sync.recheck_at = False, at.now + AGAIN_SECONDS
        self.errors += not is_done

    async def _write_status(self, nodes: Sequence[FleetNode], plan: Rollout, now: float) -> None:
        policy = self._caches.cluster_policy
        if policy is None or policy.resource_version == self._replaced_version:
            return
        status = dataclasses.replace(
            summary.summarize(nodes, policy.spec, plan, policy.status, now),
            observed_generation=policy.generation,
            namespace=self._context.namespace,
        )
        if status != policy.status:
            body = npuclusterpolicy.status_update(policy, status)
            await self._context.client.write("PUT", f"{npuclusterpolicy.PATH}/status", body)
            self._replaced_version, self._written_record = policy.resource_version, status.rollout

    def write_metrics(self, writer: LabelScope) -> None:
        now = self._context.clock.time()
        nodes, spec, plan = self._look(now)
        metrics.write_fleet(
            writer, nodes, spec, summary.summarize(nodes, spec, plan, PolicyStatus(), now), now
        )
