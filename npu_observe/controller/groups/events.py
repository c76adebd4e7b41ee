"""Says in Events what has changed between two statuses of a group."""

from collections.abc import Iterator

from dra.model.group_status import GroupPhase, GroupReason, GroupStatus
from dra.model.groups import GROUP_LABEL, PLACEMENT_GATE
from dra.model.reports import Event
from dra.policy.rank_table import RankTableCause
from dra.util.wording import counted, some

ROUTINE = (
    "",
    GroupReason.WAITING_FOR_PODS,
    GroupReason.WAITING_FOR_CLAIMS,
    GroupReason.WAITING_FOR_GATES,
    GroupReason.WAITING_FOR_PLACEMENT,
    GroupReason.WAITING_FOR_SCHEDULER,
    GroupReason.WAITING_FOR_CONTAINERS,
    *(each for each in RankTableCause if each.transient),
)
_WAITS = (GroupReason.NO_ROOM, GroupReason.NO_DOMAIN, GroupReason.QUEUED)
MISCONFIGURED = "GroupMisconfigured"
MISTAKES = (GroupReason.INVALID_ANNOTATION, GroupReason.INVALID_WORKLOAD)
NO_LABEL = Event(
    MISCONFIGURED,
    f"the scheduling gate {PLACEMENT_GATE} holds its pods for ever, because they are in no group; "
    f"give the pod template the label {GROUP_LABEL}",
)


def events_between(before: GroupStatus, after: GroupStatus) -> Iterator[Event]:
    for warning in after.warnings:
        if warning not in before.warnings:
            yield Event(MISCONFIGURED, warning)
    members = after.membership.members
    if after.placed_at not in (None, before.placed_at):
        nodes = some(list(dict.fromkeys(member.node for member in members if member.node)))
        yield Event("GroupPlaced", f"placed {counted(len(members), 'pod')} on {nodes}", warning=False)
    if after.phase is GroupPhase.RUNNING and before.phase is not GroupPhase.RUNNING:
        message = f"attempt {after.membership.attempt} runs, after a wait of {after.last_wait_seconds:.1f} s"
        yield Event("GroupRunning", message, warning=False)
    if after.phase is GroupPhase.RECOVERING and before.phase is not GroupPhase.RECOVERING and after.recovery:
        budget = f" (restart {after.restarts} of {after.max_restarts})" * (after.restarts > before.restarts)
        yield Event(
            "GroupRestarting", f"evicting {counted(len(members), 'pod')}{budget}: {after.recovery.message}"
        )
    elif _is_news(before, after):
        yield Event(str(after.reason), after.message, warning=after.reason not in _WAITS)


def _is_news(before: GroupStatus, after: GroupStatus) -> bool:
    if after.reason in ROUTINE or (after.recovery and after.reason == after.recovery.cause):
        return False
    return after.reason != before.reason or (after.reason in MISTAKES and after.message != before.message)
