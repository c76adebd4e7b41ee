"""The alerts about installs and upgrades of the driver and firmware."""

from dashboards.alert_rule import NODE_NAME, Alert
from dashboards.queries import one

ACTIVE = 'state!~"Pending|Failed|UpToDate|Skipped"'
# An upgrade withholds and silences a node's chips on purpose, and has alerts of its own.
UNLESS_UPGRADING = f" unless on (node) npu_node_upgrade_state{{{ACTIVE}}}"
UNLESS_REBOOTING = (
    ' unless on (instance) label_replace(npu_node_upgrade_state{state="Rebooting"},'
    ' "instance", "$1", "node", "(.+)")'
)
_REASON = (
    '{{ with printf "npu_node_upgrade_reason{node=%q}" $labels.node | query }}'
    ': {{ . | first | label "reason" }}{{ end }}'
)

ALERTS = (
    Alert(
        "NpuUpgradeFailed",
        "critical",
        "2m",
        one("node", "npu_node_upgrade_state", 'state="Failed"'),
        "A node's driver or firmware upgrade has failed.",
        f"The upgrade of {NODE_NAME} has failed{_REASON}.",
    ),
    Alert(
        "NpuUpgradeWaiting",
        "warning",
        "0m",
        f"{one('node, state', 'npu_node_upgrade_state_seconds', ACTIVE)} > 3600",
        "A node's upgrade has waited long.",
        f"The upgrade of {NODE_NAME} has been {{{{ $labels.state }}}}"
        f" for {{{{ $value | humanizeDuration }}}}{_REASON}.",
    ),
    Alert(
        "NpuRolloutStalled",
        "warning",
        "6h",
        one("reason", "npu_rollout_status", 'reason!~"Upgrading|Complete|NoPackage|Halted"'),
        "Nodes wait for their upgrade, and none is being upgraded.",
        "The rollout does not go on: {{ $labels.reason }}.",
    ),
)
