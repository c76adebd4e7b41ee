"""Decides whether a group may be evicted: by its own budget, and by the fleet's breaker."""

from collections.abc import Iterable
from dataclasses import dataclass

from dra.model.group_status import FAULTS, GroupReason, GroupStatus
from dra.model.groups import MAX_RESTARTS_ANNOTATION, Member
from dra.util.wording import counted
from npu_observe.controller.cached.pods import GroupPod
from npu_observe.controller.groups.facts import GroupFacts, Trouble
from npu_observe.controller.options import GroupOptions

BREAKER_RECHECK_SECONDS = 5.0
_FEWEST_LOST_NODES = 3  # in a small cluster, one or two lost nodes are more than half


@dataclass(frozen=True, slots=True, kw_only=True)
class Circumstances:
    """What a decision depends on besides the group."""

    now: float
    options: GroupOptions
    leading_since: float = 0.0
    breaker: str = ""  # why the fleet's breaker is open
    refusal: str = ""  # the API server's answer to the group's last request, if it refused


def breaker(restarts: Iterable[float], not_ready: int, nodes: int, options: GroupOptions, now: float) -> str:
    """Says why no group may be restarted. So many faults at once are more likely ours, or the network's."""
    if not_ready >= _FEWEST_LOST_NODES and 2 * not_ready > nodes:
        return "more than half of the NPU nodes are not ready"
    if sum(now - at < options.breaker_window for at in restarts) >= options.breaker_restarts:
        limit = f"{counted(options.breaker_restarts, 'restart')} in {options.breaker_window:g} s"
        return f"the cluster has reached its limit of {limit}"
    return ""


def trouble(status: GroupStatus, facts: GroupFacts) -> Trouble | None:
    """Returns a member's fault or eviction. The peers of an evicted rank would wait until HCCL gives up."""
    if facts.fault and status.membership.members:  # without members, it was an earlier attempt's
        return facts.fault
    for member in status.membership.members:
        pod = facts.pods.get(member.uid)
        if pod and pod.disrupted and not pod.active:
            return Trouble(GroupReason.MEMBER_EVICTED, f"pod {pod.name}, of rank {member.rank}, was evicted")
    return None


def stuck_members(status: GroupStatus, facts: GroupFacts) -> list[tuple[Member, GroupPod]]:
    pods = ((member, facts.pods.get(member.uid)) for member in status.membership.members)
    return [(member, pod) for member, pod in pods if pod and pod.active and (pod.unschedulable or pod.held)]


def refusal(
    status: GroupStatus, trouble: Trouble, completed: int, at: Circumstances
) -> tuple[GroupReason, str] | None:
    is_fault, budget = trouble.cause in FAULTS, status.max_restarts or 0
    is_restart = trouble.cause is not GroupReason.PLACEMENT_LOST
    if not status.workload:
        reason, why = GroupReason.NO_OWNER, "nothing would make its pods again"
    elif completed:
        reason, why = GroupReason.RANK_COMPLETED, "a rank has ended with success, and would not run again"
    elif (is_restart and not budget) or (is_fault and status.restarts >= budget):
        reason = GroupReason.RESTARTS_EXHAUSTED
        why = f"it has had {status.restarts} of the {budget} restarts that {MAX_RESTARTS_ANNOTATION} allows"
    elif is_fault and at.breaker:
        reason, why = GroupReason.BREAKER_OPEN, at.breaker
    else:
        return None
    return reason, f"{trouble.message}; the group is not restarted, because {why}"
