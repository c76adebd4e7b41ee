"""The alerts about groups and the controller."""

from dashboards.alert_rule import CHIP_NAME, Alert
from dashboards.group_queries import GROUP, STRAGGLER
from dashboards.queries import one
from dra.model.group_status import GroupReason
from dra.policy.rank_table import LASTING_CAUSES

_GROUP_NAME = "{{ $labels.namespace }}/{{ $labels.group }}"
_LEFT_AS_IT_IS = (GroupReason.RESTARTS_EXHAUSTED, GroupReason.NO_OWNER, GroupReason.RANK_COMPLETED)

ALERTS = (
    Alert(
        "NpuGroupStraggler",
        "warning",
        "10m",
        STRAGGLER,
        "A rank stands apart from its peers.",
        f"Rank {{{{ $labels.rank }}}} of {_GROUP_NAME} stands apart"
        f" in the {{{{ $labels.signal }}}} of {CHIP_NAME}.",
    ),
    Alert(
        "NpuGroupWaiting",
        "info",
        "0m",
        f"{one(GROUP, 'npu_group_waiting_seconds')} > 1800",
        "A group has waited long to run.",
        f"Group {_GROUP_NAME} has waited for {{{{ $value | humanizeDuration }}}}.",
    ),
    Alert(
        "NpuGroupNotRestarted",
        "warning",
        "5m",
        one(f"{GROUP}, reason", "npu_group_reason", f'reason=~"{"|".join(_LEFT_AS_IT_IS)}"'),
        "A group is not restarted.",
        f"Group {_GROUP_NAME} is in trouble, and is not restarted: {{{{ $labels.reason }}}}.",
    ),
    Alert(
        "NpuGroupNoRankTable",
        "warning",
        "10m",  # the daemon needs up to 5 minutes to see a corrected address
        one(f"{GROUP}, reason", "npu_group_reason", f'reason=~"{"|".join(LASTING_CAUSES)}"'),
        "A group holds chips, but has no rank table.",
        f"Group {_GROUP_NAME} has no rank table: {{{{ $labels.reason }}}}.",
    ),
    Alert(
        "NpuGroupBreakerOpen",
        "critical",
        "2m",
        "max(npu_group_breaker_open) == 1",
        "No group is restarted after a fault.",
        "The controller has seen too many restarts or lost nodes, and has opened its breaker.",
    ),
    Alert(
        "NpuControllerDown",
        "critical",
        "5m",
        # A target that has gone is remembered for an hour.
        'group(max_over_time(up{job="npu-observe-controller"}[1h])) unless max(npu_controller_leader) == 1',
        "The controller has no leader.",
        "No npu-observe controller leads, so no group is placed or restarted.",
    ),
)
