"""Gives a group's pods their ranks, and says why its members make no rank table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from dra.model.group_status import GroupReason
from dra.model.groups import Member
from dra.policy.rank_table import RankTableCause, RankTableError, rank_table
from npu_observe.controller.cached.pods import EXCLUSIVE, GroupPod
from npu_observe.controller.groups.spec import SpecError
from npu_observe.controller.groups.workload import Workload


class TableProblem(NamedTuple):
    """Why there is no rank table."""

    reason: str
    message: str
    transient: bool = False  # it passes by itself while the pods start


def by_rank(workload: Workload, size: int, active: Iterable[GroupPod]) -> dict[int, GroupPod]:
    """A pod beyond the size is about to be deleted by an owner that has shrunk."""
    ranked: dict[int, GroupPod] = {}
    for pod in active:
        rank = workload.rank(pod)
        if rank is not None and 0 <= rank < size and ranked.setdefault(rank, pod) is not pod:
            names = " and ".join(sorted((pod.name, ranked[rank].name)))
            message = f"pods {names} both have rank {rank}; delete one, or give it another index"
            raise SpecError(message, GroupReason.INVALID_WORKLOAD)
    return dict(sorted(ranked.items()))


def updated(recorded: Member, seen: Member | None) -> Member:
    """A pod keeps its chips for life, even when its claim or its node's slice no longer shows them."""
    if seen is None:
        return recorded
    if len(seen.devices) < len(recorded.devices):
        seen = replace(seen, devices=recorded.devices, super_pod_id=recorded.super_pod_id)
    return replace(seen, rank=recorded.rank, pod_ip=seen.pod_ip or recorded.pod_ip)


def table_problem(members: Sequence[Member], size: int, pods: Mapping[str, GroupPod]) -> TableProblem | None:
    """For a group that has started. It can lack a rank only if the owner counts that one as completed."""
    try:
        rank_table(members, size)
    except RankTableError as error:
        if error.cause is RankTableCause.MISSING_RANK:
            message = f"rank {error.rank} has ended with success, so its Job will not run it again"
            fix = "a rank that is told to stop must save, and then exit with an error"
            return TableProblem(GroupReason.RANK_COMPLETED, f"{message}; {fix}")
        pod = next(pods[each.uid] for each in members if each.rank == error.rank)
        extended = ("/" in name and not name.startswith(EXCLUSIVE) for name, _ in pod.load.requests)
        if not pod.claims and not any(extended):
            message = f"rank {error.rank} (pod {pod.name}) asks for no chip, so there is no rank table"
            fix = "give it one, or take the group's label off its template"
            return TableProblem(GroupReason.INVALID_WORKLOAD, f"{message}; {fix}")
        return TableProblem(error.cause, str(error), error.cause.transient)
    return None
