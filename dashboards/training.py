"""Defines the dashboard of groups: their waits, their restarts and their stragglers."""

from collections.abc import Sequence

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.group_queries import CLOCK, GROUP, LINK, MEMBER, STRAGGLER, USE, of_members
from dashboards.panels import (
    COUNT,
    NEEDS_RULES,
    RATIO,
    SECONDS,
    Column,
    Panel,
    board,
    choice,
    graph,
    listing,
    number,
)
from dashboards.queries import CHIP, USED, one, rate

_CHOSEN = 'namespace=~"$namespace", group=~"$group"'
_RANK = "{{group}} rank {{rank}} {{device}}"


def _of_group(metric: str, further: str = "") -> str:
    return one(GROUP + further, metric, _CHOSEN)


def _in_phase(phases: str) -> str:
    chosen = one(f"{GROUP}, phase", "npu_group_phase", _CHOSEN, f'phase=~"{phases}"')
    return f"sum({chosen})"


def _recent(rule: str) -> str:
    return one(MEMBER, rule, _CHOSEN)


def build() -> Dashboard:
    restarts = _of_group("npu_group_restarts_total")
    lost = f"{_of_group('npu_group_lost_device_seconds_total')} / 3600"
    stragglers = one(f"{MEMBER}, signal", STRAGGLER, _CHOSEN)
    headline = [
        number("Running", "Groups whose pods all run.", _in_phase("Running")),
        number("Waiting", "Groups that start or recover.", _in_phase("Pending|Starting|Recovering")),
        number("Chips", "Held by the groups' members.", f"sum({_of_group('npu_group_devices')})"),
        number(
            "Stragglers",
            "Ranks that stand apart from their peers in use, clock or link.",
            f"count(count by ({GROUP}, rank) ({stragglers})) or 0 * count({_recent(USE)})",
            bad_from=1,
        ),
        number("Restarts", "After faults, of the groups that exist now.", f"sum({restarts})"),
        number("Device-hours lost", "From each fault to running again, of the same groups.", f"sum({lost})"),
    ]
    groups = listing(
        "Groups",
        "The reason says what a group waits for; `npu-observe explain group NAME` says more.",
        f"{GROUP}, phase, reason",
        [
            Column("Phase", f"{_of_group('npu_group_phase', ', phase')} == 1", None),
            Column("Reason", _of_group("npu_group_reason", ", reason"), None),
            Column("Pods", _of_group("npu_group_size_pods")),
            Column("Running", _of_group("npu_group_running_pods")),
            Column("Waiting for", _of_group("npu_group_waiting_seconds"), SECONDS),
            Column("Restarts", restarts),
            Column("Device-hours lost", lost),
        ],
        largest_first="Device-hours lost",
    ).no_value("-")
    apart = listing(
        "Chips that stand apart",
        "Each chip that stands apart from its group's median, and in which signal. Use is the mean of "
        "5 minutes, and the clock is their highest.",
        f"{MEMBER}, signal",
        [
            Column("Signal", stragglers, None),
            Column("Use", f"{_recent(USE)} and on ({MEMBER}) {stragglers}", RATIO),
            Column("Clock", f"{_recent(CLOCK)} and on ({MEMBER}) {stragglers}", "hertz"),
            Column("Link speed", f"{_recent(LINK)} and on ({MEMBER}) {stragglers}", "Bps"),
        ],
        largest_first="Use",
    ).no_value("-")
    use = of_members(USED, _CHOSEN)
    clock = of_members(one(CHIP, "npu_device_clock_hertz", 'clock="ai_core"'), _CHOSEN)
    errors = rate(f"{CHIP}, kind", "npu_roce_errors_total", "")
    ranks = [
        graph(
            "Use of each group's chips",
            "A wide gap between the lines means that some ranks wait for others.",
            RATIO,
            {
                "{{group}} highest": f"max by ({GROUP}) ({use})",
                "{{group}} median": f"quantile by ({GROUP}) (0.5, {use})",
                "{{group}} lowest": f"min by ({GROUP}) ({use})",
            },
        ),
        graph(
            "Lowest clocks",
            "The ten lowest. An idle chip lowers its clock too.",
            "hertz",
            {_RANK: f"bottomk(10, {clock})"},
        ),
        graph(
            "RoCE errors and retries",
            "Per second; the ten highest.",
            COUNT,
            {_RANK: f"topk(10, {of_members(f'sum by ({CHIP}) ({errors})', _CHOSEN)})"},
        ),
    ]
    headline[3].no_value(NEEDS_RULES)
    variables = [
        choice("namespace", "npu_group_info"),
        choice("group", 'npu_group_info{namespace=~"$namespace"}'),
    ]
    lines: list[Sequence[Panel]] = [headline, [apart], [groups], ranks]
    return board("training", "Training", "Jobs that span nodes, and their stragglers.", variables, lines)
