"""Remembers the nodes that stop a rollout, because a person may delete a failed node to replace it."""

from collections.abc import Callable, Sequence

from dra.model.cluster_policy import PolicySpec, RolloutRecord
from dra.model.upgrades import UpgradeState
from npu_observe.controller.cached.nodes import CachedNode
from npu_observe.controller.policy.fleet_node import FleetNode, has_skip_label


def remember(
    before: RolloutRecord,
    nodes: Sequence[FleetNode],
    policy: PolicySpec,
    find_node: Callable[[str], CachedNode | None],
) -> RolloutRecord:
    """A node that is deleted before it was verified has failed, as the package may have been its end."""
    revision = policy.revision
    if before.revision != revision:
        before = RolloutRecord()
    failed, unverified = set(before.failed), set(before.unverified)
    for each in nodes:
        if not each.upgrade or each.upgrade.revision != revision:
            continue
        unverified.discard(each.name)
        if each.state is UpgradeState.FAILED:
            failed.add(each.name)
        elif each.upgrade.installer_started and each.state is not UpgradeState.OFFERING:
            unverified.add(each.name)
    failed |= {name for name in unverified if find_node(name) is None}
    skipped = {each.name for each in nodes if each.is_skipped}
    skipped |= {name for name in failed | unverified if (node := find_node(name)) and has_skip_label(node)}
    failed, unverified = failed - skipped, unverified - failed - skipped
    if not failed and not unverified:
        return RolloutRecord()
    return RolloutRecord(
        revision=revision, failed=tuple(sorted(failed)), unverified=tuple(sorted(unverified))
    )
