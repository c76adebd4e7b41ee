"""Defines all that the controller knows of a group. It is the NpuGroup's status, and is kept nowhere else."""

from dataclasses import dataclass, field
from enum import StrEnum

from dra.model.groups import Member, Membership


class GroupPhase(StrEnum):
    """Where a group is in its life."""

    PENDING = "Pending"
    STARTING = "Starting"
    RUNNING = "Running"
    RECOVERING = "Recovering"  # its pods are being evicted
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class GroupReason(StrEnum):
    """What a group waits for, or what is wrong with it. A RankTableCause can stand in the same place."""

    INVALID_ANNOTATION = "InvalidAnnotation"
    INVALID_WORKLOAD = "InvalidWorkload"
    WAITING_FOR_PODS = "WaitingForPods"
    WAITING_FOR_CLAIMS = "WaitingForClaims"
    WAITING_FOR_GATES = "WaitingForGates"
    WAITING_FOR_PLACEMENT = "WaitingForPlacement"
    NO_ROOM = "NoRoom"
    NO_DOMAIN = "NoDomain"
    QUEUED = "Queued"
    WAITING_FOR_SCHEDULER = "WaitingForScheduler"
    WAITING_FOR_CONTAINERS = "WaitingForContainers"
    RANK_COMPLETED = "RankCompleted"
    CHIP_FAILED = "ChipFailed"
    NODE_LOST = "NodeLost"
    MEMBER_EVICTED = "MemberEvicted"
    PLACEMENT_LOST = "PlacementLost"
    RESTARTS_EXHAUSTED = "RestartsExhausted"
    BREAKER_OPEN = "BreakerOpen"
    NO_OWNER = "NoOwner"
    REQUEST_REFUSED = "RequestRefused"


FAULTS = (GroupReason.CHIP_FAILED, GroupReason.NODE_LOST)  # the restarts that count against the budget


@dataclass(frozen=True, slots=True, kw_only=True)
class Recovery:
    """The eviction of a group's pods, from its cause until the group runs again."""

    cause: str
    message: str
    evicting_at: float
    evicted_at: float | None = None
    devices: int = 0  # chips that stopped working; 0 if the group had not begun to run
    claim_traces: tuple[str, ...] = ()  # of the evicted pods' claims


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupStatus:
    """Times are Unix seconds, to the millisecond."""

    phase: GroupPhase = GroupPhase.PENDING
    reason: str = ""
    message: str = ""
    warnings: tuple[str, ...] = ()
    workload: str = ""  # such as `Job/train`; empty for pods that have no owner
    membership: Membership = field(default_factory=Membership)
    running: int = 0  # pods
    domains: tuple[str, ...] = ()  # `label=value`
    shrunk_from: int | None = None
    # The place in the queue, which a restart keeps.
    priority: int = 0
    queued_at: float | None = None
    reserved_nodes: tuple[str, ...] = ()  # later groups are kept off them
    avoided_nodes: tuple[str, ...] = ()  # the scheduler refused a pod there
    failed_placements: int = 0  # since the group last ran
    # The present start or recovery.
    trace_id: str = ""
    waiting_since: float | None = None
    placeable_at: float | None = None
    placed_at: float | None = None
    recovery: Recovery | None = None
    # The past.
    running_since: float | None = None
    last_wait_seconds: float | None = None
    restarts: int = 0
    max_restarts: int | None = None
    restarted_at: tuple[float, ...] = ()  # the latest restarts, for the fleet's breaker
    lost_device_seconds: float = 0.0  # of the recoveries that have ended

    @property
    def present_members(self) -> tuple[Member, ...]:
        """A group that has ended still lists its members, but they hold no chips."""
        has_ended = self.phase in (GroupPhase.SUSPENDED, GroupPhase.SUCCEEDED, GroupPhase.FAILED)
        return () if has_ended else self.membership.members

    def lost_until(self, now: float) -> float:
        """Returns the device-seconds lost so far, with those of a recovery that is under way."""
        if self.recovery is None or self.waiting_since is None:
            return self.lost_device_seconds
        return round(self.lost_device_seconds + self.recovery.devices * max(0, now - self.waiting_since), 3)
