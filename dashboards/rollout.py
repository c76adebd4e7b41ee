"""Defines the dashboard of the fleet's versions, and of a rollout's progress."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.panels import COUNT, SECONDS, Column, Panel, board, graph, listing, number
from dashboards.queries import one
from dashboards.rollout_alerts import ACTIVE

_UNFINISHED = 'state!="UpToDate"'


def _nodes(title: str, description: str, matcher: str, bad_from: int | None = None) -> Panel:
    expr = f"sum({one('state', 'npu_rollout_nodes', matcher)})"
    return number(title, description, expr, bad_from=bad_from).no_value("No package in the policy")


def _versions(component: str) -> Panel:
    nodes = one("node, version", "npu_node_version_info", f'component="{component}"')
    return graph(
        f"Nodes by {component} version",
        "A node is left out while its version is unknown, as during its install.",
        COUNT,
        {"{{version}}": f"count by (version) ({nodes})"},
    )


def build() -> Dashboard:
    headline = [
        _nodes("Up to date", "Selected nodes that have the policy's versions.", 'state="UpToDate"'),
        _nodes("Upgrading", "Nodes between their check and their return to service.", ACTIVE),
        _nodes("Pending", "Nodes that wait for their turn.", 'state="Pending"'),
        _nodes("Failed", "One failed node stops the rollout.", 'state="Failed"', 1),
    ]
    states = graph(
        "Nodes by upgrade state",
        "The nodes that the NpuClusterPolicy selects.",
        COUNT,
        {"{{state}}": f"{one('state', 'npu_rollout_nodes')} > 0"},
    )
    target = listing(
        "Target versions",
        "What the NpuClusterPolicy asks for.",
        "component, version",
        [Column("Target", one("component, version", "npu_rollout_target_info"), None)],
    )
    components = listing(
        "Components",
        "On how many nodes each component works, at the version that the policy asks for.",
        "component",
        [
            Column("Ready nodes", one("component", "npu_component_ready_nodes")),
            Column("Nodes", one("component", "npu_component_nodes")),
        ],
    )
    unfinished = listing(
        "Nodes that are not up to date",
        "`kubectl get npunodes -o wide` names each blocker in full.",
        "node, state, reason",
        [
            Column("State", one("node, state", "npu_node_upgrade_state", _UNFINISHED), None),
            Column("Reason", one("node, reason", "npu_node_upgrade_reason"), None),
            Column("In this state for", one("node", "npu_node_upgrade_state_seconds"), SECONDS),
        ],
    ).no_value("-")
    versions = [_versions(each) for each in ("driver", "firmware", "daemon")]
    lines: list[list[Panel]] = [headline, versions, [states, target, components], [unfinished]]
    return board(
        "rollout", "Rollout", "Versions and upgrades across the fleet. It needs the controller.", [], lines
    )
