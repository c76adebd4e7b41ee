"""Decides which nodes may begin their upgrade, and what each of the others waits for."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from dra.kube.objects.meta import time_text
from dra.model.cluster_policy import PolicySpec
from dra.model.upgrades import Component, UpgradeState
from dra.util.wording import counted, some
from npu_observe.cluster.scheduling.node_filters import selects_labels
from npu_observe.controller.policy.fleet_node import FleetNode


class Wait(NamedTuple):
    """A blocker's code, and the sentence that names it."""

    reason: str
    message: str


PAUSED = Wait("Paused", "the policy has upgrade.paused")
DISABLED = Wait("UpgradesDisabled", "the policy names a package, but the chart's upgrades.enabled is false")
HALTED = "Halted"


@dataclass(slots=True)
class Rollout:
    """The decision for the whole fleet at one moment."""

    selected: list[FleetNode] = field(default_factory=list)  # without the skipped ones
    stop: Wait | None = None  # no installer may be started
    starting: set[str] = field(default_factory=set)
    waiting: dict[str, Wait] = field(default_factory=dict)  # in the order in which they will go
    recheck_at: float | None = None


def plan(
    nodes: Sequence[FleetNode], policy: PolicySpec, now: float, *, enabled: bool, installing: Set[str]
) -> Rollout:
    """`installing` names the nodes on which an installer runs, also those that have lost their NpuNode."""
    if not policy.packages:
        return Rollout()
    rules, revision = policy.upgrade, policy.revision
    rollout = Rollout([each for each in nodes if each.is_selected(policy) and not each.is_skipped])
    failed = [
        each.name
        for each in nodes
        if each.state is UpgradeState.FAILED and not each.is_skipped
        if each.upgrade and each.upgrade.revision == revision
    ]
    halt = Wait(HALTED, f"the upgrade of {some(failed, 3)} has failed") if failed else None
    rollout.stop = DISABLED if not enabled else halt or (PAUSED if rules.paused else None)
    unfinished = [each for each in rollout.selected if each.is_active or each.needs_upgrade(policy)]
    selector = rules.canary_selector
    canaries = {e.name for e in rollout.selected if selector and selects_labels(selector, e.node.labels)}
    busy = {each.name for each in nodes if each.is_active or each.in_our_maintenance or each.is_broken}
    # A lost node cannot end its step, since its installer may still run. Skipping it frees its place.
    busy = (busy | set(installing)) - {each.name for each in nodes if each.is_skipped and each.absence}
    budget = rules.budget(len(rollout.selected))
    gate = _canary_gate(rollout, policy, canaries, {each.name for each in unfinished}, now)
    queue = [each for each in unfinished if not each.is_active and each.name not in failed]
    queue.sort(
        key=lambda e: (not e.is_broken, e.state is not UpgradeState.FAILED, e.name not in canaries, _load(e))
    )
    for each in queue:
        wait = rollout.stop or _obstacle(each, policy)
        if not wait and not each.is_broken:  # a broken node is out of service already
            is_first = not canaries and not busy and rollout.recheck_at is None
            wait = None if each.name in canaries or is_first else gate
            if not wait and len(busy - {each.name}) >= budget:
                wait = Wait("Budget", f"upgrade.maxUnavailable allows {counted(budget, 'node')} at a time")
        if wait:
            rollout.waiting[each.name] = wait
        else:
            rollout.starting.add(each.name)
            busy.add(each.name)
    return rollout


def _load(node: FleetNode) -> tuple[int, str]:
    """Idle nodes go first. Evicted work then lands on upgraded nodes, and is not evicted again."""
    return sum(bool(chip.holders) for chip in node.npu.status.devices), node.name


def _obstacle(node: FleetNode, policy: PolicySpec) -> Wait | None:
    if node.absence:
        return Wait("NodeUnavailable", node.absence)
    if node.has_unrecorded_installer:
        return Wait("WaitingForInstaller", "an installer still runs from before the NpuNode was deleted")
    if Component.DRIVER not in policy.packages and not node.installed.driver:
        return Wait(
            "NoDriver", "firmware is written through the driver; install one, or name it in the policy"
        )
    return other_maintenance(node)


def other_maintenance(node: FleetNode) -> Wait | None:
    if (other := node.npu.spec.maintenance) and not node.in_our_maintenance:
        return Wait("OtherMaintenance", f"the node is in maintenance {other}")
    return None


def _canary_gate(
    rollout: Rollout, policy: PolicySpec, canaries: set[str], unfinished: set[str], now: float
) -> Wait | None:
    """Says what the other nodes wait for. If no node is a canary, the first one to be upgraded is."""
    done = [
        each.upgrade.since
        for each in rollout.selected
        if each.upgrade and each.state is UpgradeState.DONE and each.name not in unfinished
        if each.name in canaries or not canaries
    ]
    if canaries & unfinished:
        return Wait("Canary", "the nodes of upgrade.canarySelector go first")
    if not canaries and not done:
        return Wait("Canary", "the first node goes alone")
    until = (max(done, default=0.0) if canaries else min(done)) + policy.upgrade.canary_seconds
    if now < until:
        rollout.recheck_at = until
        return Wait("CanaryPeriod", f"upgrade.canarySeconds ends at {time_text(until)}")
    return None
