"""Exports each group from its status, so a new leader goes on with the same values."""

from collections.abc import Iterable

from dra.kube.objects.npugroup_status import NpuGroup
from dra.model.group_status import GroupPhase
from npu_observe.metrics.exposition import Family, LabelScope

INFO = Family("npu_group_info", "Always 1. Names the workload of a group.")
PHASE = Family("npu_group_phase", "1 for the phase that the group is in, and 0 for the others.")
REASON = Family("npu_group_reason", "Always 1. Says what the group waits for, or what is wrong with it.")
SIZE = Family("npu_group_size_pods", "Pods that the group should have.")
RUNNING = Family("npu_group_running_pods", "Pods of the group that run.")
DEVICES = Family("npu_group_devices", "Chips of the members of the present attempt.")
TABLE = Family("npu_group_rank_table_complete", "1 if the group has a valid rank table.")
WAITING = Family("npu_group_waiting_seconds", "How long the present start or recovery has taken so far.")
LAST_WAIT = Family("npu_group_last_wait_seconds", "How long the last finished start or recovery took.")
RESTARTS = Family("npu_group_restarts_total", "Restarts after the fault of a chip or a node.")
MAX_RESTARTS = Family("npu_group_max_restarts", "The restarts that the group allows.")
LOST = Family(
    "npu_group_lost_device_seconds_total", "Chips of the group times the time from fault to running."
)
MEMBER = Family("npu_group_member_info", "Always 1. Ties a rank to its pod, its node and each of its chips.")
BREAKER = Family("npu_group_breaker_open", "1 while no group in the cluster is restarted after a fault.")
PLACEMENT = Family("npu_group_placement_duration_seconds", "How long the last round of placement took.")


def write_groups(writer: LabelScope, groups: Iterable[NpuGroup], now: float) -> None:
    for group in groups:
        scope, status = writer.about(namespace=group.namespace, group=group.name), group.status
        members = status.present_members
        scope.add(INFO, 1, workload=status.workload)
        for phase in GroupPhase:
            scope.add(PHASE, phase is status.phase, phase=phase.value)
        scope.add(REASON, 1 if status.reason else None, reason=status.reason)
        scope.add(SIZE, status.membership.size or None)
        scope.add(RUNNING, status.running)
        scope.add(DEVICES, sum(len(member.devices) for member in members))
        scope.add(TABLE, status.membership.complete)
        scope.add(WAITING, status.waiting_since and round(max(0, now - status.waiting_since), 3))
        scope.add(LAST_WAIT, status.last_wait_seconds)
        scope.add(RESTARTS, status.restarts)
        scope.add(MAX_RESTARTS, status.max_restarts)
        scope.add(LOST, status.lost_until(now))
        for member in members:
            for device in member.devices:
                scope.add(MEMBER, 1, rank=member.rank, pod=member.pod, node=member.node, device=device.name)
