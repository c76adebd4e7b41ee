"""Finds the nodes, chips and groups that need attention."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from dra.model.group_status import GroupPhase, GroupReason
from dra.model.node_status import Availability, StatusConditionType
from dra.model.upgrades import UpgradeState
from dra.policy.rank_table import LASTING_CAUSES
from dra.util.wording import counted
from npu_observe.fleet.model import GroupView, NodeView, Problem, ProblemKind, Severity
from npu_observe.fleet.nodes import NODE_CORDONED, NodeObjects

_OF_STATE = {
    Availability.UNHEALTHY: (Severity.ERROR, ProblemKind.UNHEALTHY),
    Availability.WITHHELD: (Severity.WARNING, ProblemKind.WITHHELD),
    Availability.UNKNOWN: (Severity.WARNING, ProblemKind.UNKNOWN),
    Availability.CORDONED: (Severity.WARNING, ProblemKind.CORDONED),
}
_CHECKS: dict[str, tuple[Severity, str]] = {
    StatusConditionType.READY: (Severity.ERROR, "the daemon is not ready"),
    StatusConditionType.CONFIG_VALID: (Severity.WARNING, "the configuration is not valid"),
    StatusConditionType.HOLDERS_KNOWN: (Severity.WARNING, "some holders of its chips are unknown"),
    StatusConditionType.CORDONS_APPLIED: (Severity.WARNING, "cordoned chips are still offered"),
    StatusConditionType.CDI_ENABLED: (Severity.ERROR, "the CDI check fails"),
    StatusConditionType.SOFT_SHARE_RUNTIME: (Severity.ERROR, "soft shares cannot run"),
}
# A group with one of these reasons waits for a person.
_STUCK = (
    GroupReason.INVALID_ANNOTATION,
    GroupReason.INVALID_WORKLOAD,
    GroupReason.RESTARTS_EXHAUSTED,
    GroupReason.BREAKER_OPEN,
    GroupReason.NO_OWNER,
    GroupReason.RANK_COMPLETED,
    GroupReason.REQUEST_REFUSED,
    *LASTING_CAUSES,
)


def of_node(found: NodeObjects, view: NodeView, *, sees_npu_nodes: bool) -> Iterator[Problem]:
    """For a node whose daemon can be trusted."""

    def problem(severity: Severity, kind: ProblemKind, message: str, since: float | None = None) -> Problem:
        return Problem(severity=severity, kind=kind, message=message, nodes=[view.name], since=since)

    if found.npu_node is None and sees_npu_nodes:
        message = "it has no NpuNode: its daemon is absent, only observes, or is of an older release"
        yield problem(Severity.WARNING, ProblemKind.DAEMON, message)
    if found.node and found.node.spec.get("unschedulable"):
        yield problem(Severity.WARNING, ProblemKind.CORDONED, NODE_CORDONED)
    for each in found.npu_node.status.conditions if found.npu_node else ():
        if each.holds is False and each.type in _CHECKS:
            severity, text = _CHECKS[each.type]
            yield problem(severity, ProblemKind.CHECK, f"{text}: {each.message or each.reason}", each.since)
    alike = defaultdict(list)
    for device in view.devices:
        if device.state in _OF_STATE and device.reason != NODE_CORDONED:
            alike[device.state, device.reason].append(device)
    for (state, reason), devices in alike.items():
        message = (
            reason if reason and reason.startswith(state) else f"{state}: {reason or 'no reason is given'}"
        )
        chips = problem(
            *_OF_STATE[state], message, min(filter(None, (d.since for d in devices)), default=None)
        )
        chips.devices = [each.name for each in devices]
        yield chips


def of_upgrades(nodes: Sequence[NodeView]) -> Iterator[Problem]:
    """A node whose daemon is gone counts too, because it may be rebooting."""
    for node in nodes:
        if upgrade := node.upgrade:
            yield Problem(
                severity=Severity.ERROR if upgrade.state == UpgradeState.FAILED else Severity.WARNING,
                kind=ProblemKind.UPGRADE,
                message=": ".join(
                    filter(None, (f"upgrade {upgrade.state}", upgrade.message or upgrade.reason))
                ),
                nodes=[node.name],
                since=upgrade.since,
            )


def of_versions(nodes: Sequence[NodeView]) -> Iterator[Problem]:
    """Drivers and firmware are compared only among nodes with the same model of chip."""
    peers: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for node in nodes:
        models = ", ".join(sorted({each.model or "" for each in node.devices}))
        for part, version in node.versions.items():
            peers[part, "" if part == "daemon" else models][node.name] = version
    for (part, models), versions in peers.items():
        usual, count = Counter(versions.values()).most_common(1)[0]
        most = counted(count, "node") + (models and f" with {models}")
        others = f"{most} {'has' if count == 1 else 'have'} {usual}"
        for name, version in versions.items():
            if version != usual:
                message = f"{part} version {version}, while {others}"
            elif "," in version:
                message = f"its chips differ in {part} version: {version}"
            else:
                continue
            yield Problem(severity=Severity.WARNING, kind=ProblemKind.VERSION, message=message, nodes=[name])


def of_groups(groups: Iterable[GroupView]) -> Iterator[Problem]:
    for each in groups:
        is_stuck = each.phase == GroupPhase.FAILED or each.reason in _STUCK
        if is_stuck or each.phase == GroupPhase.RECOVERING:
            yield Problem(
                severity=Severity.ERROR if is_stuck else Severity.WARNING,
                kind=ProblemKind.GROUP,
                message=": ".join(filter(None, (each.phase, each.message or each.reason))),
                group=f"{each.namespace}/{each.name}",
                since=each.since,
            )


def merged(problems: Iterable[Problem]) -> list[Problem]:
    """Joins the nodes that have the same trouble, and puts the most urgent and then the oldest first."""
    found: dict[object, Problem] = {}
    for each in problems:
        # Each fault and each cordon of a chip keeps its own time.
        is_own = each.kind in (ProblemKind.UNHEALTHY, ProblemKind.CORDONED) and each.devices
        key = each.kind, each.message, each.group, tuple(each.devices), tuple(each.nodes if is_own else ())
        if (first := found.setdefault(key, each)) is not each:
            first.nodes += each.nodes
            first.since = min(filter(None, (first.since, each.since)), default=None)
    kinds = list(ProblemKind)
    return sorted(
        found.values(), key=lambda p: (p.severity is not Severity.ERROR, kinds.index(p.kind), p.since or 0)
    )
