"""Exports the rollout and the components from the objects, so a new leader goes on with the same values."""

from collections.abc import Sequence

from dra.model.cluster_policy import SKIPPED, UP_TO_DATE, PolicySpec, PolicyStatus
from dra.model.upgrades import Component, UpgradeState
from npu_observe.controller.policy.fleet_node import FleetNode
from npu_observe.controller.policy.summary import rollout_state, version_of
from npu_observe.metrics.exposition import Family, LabelScope

VERSION = Family("npu_node_version_info", "Always 1. Names the version of one component on a node.")
STATE = Family("npu_node_upgrade_state", "Always 1. Names the state of a node that the policy selects.")
STATE_SECONDS = Family("npu_node_upgrade_state_seconds", "How long the node's upgrade has been in its state.")
REASON = Family("npu_node_upgrade_reason", "Always 1. Says what the upgrade waits for, or why it has failed.")
TARGET = Family("npu_rollout_target_info", "Always 1. Names a version that the policy asks for.")
NODES = Family("npu_rollout_nodes", "Nodes that the policy selects, by the state of their upgrade.")
PROGRESS = Family("npu_rollout_status", "Always 1. Says whether the rollout goes on, or why it does not.")
COMPONENT_NODES = Family("npu_component_nodes", "Nodes on which a component is judged.")
COMPONENT_READY = Family(
    "npu_component_ready_nodes", "Nodes on which a component works, at the right version."
)
_COUNTED = (*(each.value for each in UpgradeState if each is not UpgradeState.DONE), UP_TO_DATE, SKIPPED)


def write_fleet(
    writer: LabelScope, nodes: Sequence[FleetNode], policy: PolicySpec, status: PolicyStatus, now: float
) -> None:
    for component, package in policy.packages.items():
        writer.add(TARGET, 1, component=component.value, version=package.version)
    for state in _COUNTED if policy.packages or status.nodes else ():
        writer.add(NODES, status.nodes.get(state, 0), state=state)
    writer.add(PROGRESS, 1, reason=status.conditions[-1].reason)
    for each in status.components:
        writer.add(COMPONENT_NODES, each.nodes, component=each.name)
        writer.add(COMPONENT_READY, each.ready_nodes, component=each.name)
    for node in nodes:
        scope, upgrade = writer.about(node=node.name), node.upgrade
        versions = {each.value: version_of(node, each) for each in Component}
        for name, version in (versions | {"daemon": node.npu.status.daemon_version}).items():
            scope.add(VERSION, 1 if version and not node.absence else None, component=name, version=version)
        if current := rollout_state(node, policy):
            scope.add(STATE, 1, state=current)
        if upgrade and upgrade.state == current:
            scope.add(STATE_SECONDS, round(max(0, now - upgrade.since), 3), state=current)
            scope.add(REASON, 1 if upgrade.reason else None, reason=upgrade.reason)
