"""Decides which nodes may begin their upgrade, and what each of the others waits for."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from dra.kube.objects.meta import time_text
from dra.model.cluster_policy import PolicySpec, RolloutRecord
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
NODE_DELETED = "FailedNodeDeleted"
UNAVAILABLE = "NodeUnavailable"
_FIRST_ALONE = Wait("Canary", "the first node goes alone")


@dataclass(slots=True)
class Rollout:
    """The decision for the whole fleet at one moment."""

    selected: list[FleetNode] = field(default_factory=list)  # without the skipped ones
    stop: Wait | None = None  # no installer may be started
    starting: set[str] = field(default_factory=set)
    waiting: dict[str, Wait] = field(default_factory=dict)  # in the order in which they will go
    recheck_at: float | None = None
    record: RolloutRecord = field(default_factory=RolloutRecord)
    deleted: list[str] = field(default_factory=list)  # failed nodes that only the record knows of

    def recheck(self, at: float | None) -> None:
        self.recheck_at = min(filter(None, (self.recheck_at, at)), default=None)


def plan(
    nodes: Sequence[FleetNode],
    policy: PolicySpec,
    record: RolloutRecord,
    now: float,
    *,
    enabled: bool,
    installing: Set[str],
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
    rollout.record, rollout.deleted = record, [name for name in record.failed if name not in failed]
    halt = _halt(failed, rollout.deleted)
    rollout.stop = DISABLED if not enabled else halt or (PAUSED if rules.paused else None)
    unfinished = [each for each in rollout.selected if each.is_active or each.needs_upgrade(policy)]
    selector = rules.canary_selector
    canaries = {e.name for e in rollout.selected if selector and selects_labels(selector, e.node.labels)}
    busy = {each.name for each in nodes if each.is_active or each.in_our_maintenance or each.is_broken}
    # A lost node cannot end its step, since its installer may still run. Skipping it frees its place.
    busy = (busy | set(installing)) - {each.name for each in nodes if each.is_skipped and each.absence}
    budget = rules.budget(sum(not each.never_reported for each in rollout.selected))
    gate = _CanaryGate(rollout.selected, policy, canaries, {each.name for each in unfinished})
    queue = [each for each in unfinished if not each.is_active and each.name not in failed]
    queue.sort(
        key=lambda e: (not e.is_broken, e.state is not UpgradeState.FAILED, e.name not in canaries, _load(e))
    )
    for each in queue:
        wait = rollout.stop or _obstacle(each, policy)
        if not wait and not each.is_broken:  # a broken node is out of service already
            wait, until = _loading(each, policy, now)
            if not wait and each.name not in canaries:
                wait, until = gate.wait(each, now)
            rollout.recheck(until)
            if wait is _FIRST_ALONE and not busy:
                wait = None
            if not wait and len(busy - {each.name}) >= budget:
                wait = Wait("Budget", f"upgrade.maxUnavailable allows {counted(budget, 'node')} at a time")
        if wait:
            rollout.waiting[each.name] = wait
        else:
            rollout.starting.add(each.name)
            busy.add(each.name)
    return rollout


def _halt(failed: list[str], deleted: list[str]) -> Wait | None:
    if failed:
        return Wait(HALTED, f"the upgrade of {some(failed, 3)} has failed")
    if deleted:
        what = f"{some(deleted, 3)} was deleted after a failed or unverified upgrade"
        return Wait(NODE_DELETED, f"{what}; change the package or upgrade.retry")
    return None


def pending_since(node: FleetNode, now: float) -> float:
    """A node that comes back with no driver loaded may have booted, so its wait begins again."""
    upgrade = node.upgrade
    if upgrade is None or upgrade.state is not UpgradeState.PENDING:
        return now
    is_back = upgrade.reason == UNAVAILABLE and not node.absence
    return now if is_back and node.driver_not_loaded else upgrade.since


def _loading(node: FleetNode, policy: PolicySpec, now: float) -> tuple[Wait | None, float | None]:
    """A node that has just booted may still load its driver, so a repair first waits."""
    if node.outdated(policy) or not node.driver_not_loaded or node.state is UpgradeState.FAILED:
        return None, None
    until = pending_since(node, now) + policy.upgrade.verify_timeout
    message = f"the driver shows no chip; it is installed again from {time_text(until)}"
    return (Wait("DriverNotLoaded", message), until) if now < until else (None, None)


def _load(node: FleetNode) -> tuple[int, str]:
    """Idle nodes go first. Evicted work then lands on upgraded nodes, and is not evicted again."""
    return sum(bool(chip.holders) for chip in node.npu.status.devices), node.name


def _obstacle(node: FleetNode, policy: PolicySpec) -> Wait | None:
    if node.absence:
        return Wait(UNAVAILABLE, node.absence)
    if node.has_unrecorded_installer:
        return Wait("WaitingForInstaller", "an installer still runs from before the NpuNode was deleted")
    if Component.DRIVER not in policy.packages and (not node.installed.driver or node.driver_not_loaded):
        return Wait(
            "NoDriver", "firmware is written through the driver; install one, or name it in the policy"
        )
    return other_maintenance(node)


def other_maintenance(node: FleetNode) -> Wait | None:
    if (other := node.npu.spec.maintenance) and not node.in_our_maintenance:
        return Wait("OtherMaintenance", f"the node is in maintenance {other}")
    return None


class _CanaryGate:
    """Says what the nodes that are no canaries wait for. Each package is first run by one node alone."""

    def __init__(
        self, nodes: Sequence[FleetNode], policy: PolicySpec, canaries: set[str], unfinished: set[str]
    ) -> None:
        self._policy = policy
        self._canaries_remain = bool(canaries & unfinished)
        done = {
            each.name: each.upgrade
            for each in nodes
            if each.upgrade and each.state is UpgradeState.DONE and each.name not in unfinished
        }
        self._canaries_done_at = (
            max((done[name].since for name in canaries & done.keys()), default=0.0)
            if canaries
            else min((each.since for each in done.values()), default=None)
        )
        # A node that has the version from another file has not tried this one.
        self._tried_at = {
            name: min((e.since for e in done.values() if e.checksums.get(name) == each.sha256), default=None)
            for name, each in policy.packages.items()
        }

    def wait(self, node: FleetNode, now: float) -> tuple[Wait | None, float | None]:
        """Returns the wait, and its end if that is known."""
        if self._canaries_remain:
            return Wait("Canary", "the nodes of upgrade.canarySelector go first"), None
        times = [self._canaries_done_at, *(self._tried_at[each] for each in node.to_install(self._policy))]
        until = max(each or 0.0 for each in times) + self._policy.upgrade.canary_seconds
        if now < until:
            return Wait("CanaryPeriod", f"upgrade.canarySeconds ends at {time_text(until)}"), until
        return _FIRST_ALONE if None in times else None, None
