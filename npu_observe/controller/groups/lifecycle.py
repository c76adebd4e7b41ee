"""Decides a group's next status from its last one and the facts, and what must be done to its pods.

The status is written before anything is done. So a controller that stops anywhere leaves a record from which
the next one finishes the same step.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dra.model.group_status import FAULTS, GroupPhase, GroupReason, GroupStatus, Recovery
from dra.model.groups import PLACEMENT_GATE, Member
from dra.util.wording import counted, some
from npu_observe.controller.cached.pods import GroupPod
from npu_observe.controller.groups import ranks, restarts
from npu_observe.controller.groups.admission import Admission
from npu_observe.controller.groups.facts import GroupFacts, Trouble
from npu_observe.controller.groups.restarts import Circumstances
from npu_observe.controller.groups.spec import GroupSpec, SpecError, read_spec, rival_warning, warnings

HOLD_SECONDS = 120.0  # how long an evicted group keeps its nodes from later groups, while its pods are made
_STARTED = (GroupPhase.STARTING, GroupPhase.RUNNING)
_PLACEMENT_REASONS = (
    GroupReason.NO_ROOM,
    GroupReason.NO_DOMAIN,
    GroupReason.QUEUED,
    GroupReason.WAITING_FOR_CLAIMS,
)


@dataclass(slots=True)
class Decision:
    """The status to write, and the requests to send once it is written."""

    status: GroupStatus
    spec: GroupSpec | None = None
    to_place: Mapping[int, GroupPod] = field(default_factory=dict)  # by rank
    release: list[tuple[GroupPod, str | None]] = field(default_factory=list)  # None: another chooses the node
    evict: list[GroupPod] = field(default_factory=list)
    force: list[GroupPod] = field(default_factory=list)
    shrink_to: int | None = None
    recheck_at: list[float] = field(default_factory=list)


def decide(
    status: GroupStatus, facts: GroupFacts, at: Circumstances, admission: Admission | None = None
) -> Decision:
    """`admission` answers the `to_place` of an earlier decision about the same pods."""
    step = _Step(status, facts, at)
    step.run(admission)
    return step.decision


class _Step:
    """One decision in the making."""

    def __init__(self, status: GroupStatus, facts: GroupFacts, at: Circumstances) -> None:
        self._facts, self._at, self._now = facts, at, at.now
        self._pods = list(facts.pods.values())
        self.decision = Decision(status, recheck_at=list(facts.recheck_at))

    @property
    def _status(self) -> GroupStatus:
        return self.decision.status

    def _set(self, **fields: object) -> None:
        self.decision.status = replace(self._status, **fields)  # type: ignore[arg-type]

    def _set_membership(self, **fields: object) -> None:
        self._set(membership=replace(self._status.membership, **fields))  # type: ignore[arg-type]

    def _say(self, reason: str, message: str) -> None:
        self._set(reason=reason, message=message[:1000])

    def _is_due(self, at: float) -> bool:
        self.decision.recheck_at.append(at)
        return at <= self._now

    def run(self, admission: Admission | None) -> None:
        active = [pod for pod in self._pods if pod.active]
        self._set(workload=self._facts.workload.name, running=sum(pod.phase == "Running" for pod in active))
        self.decision.release = [(p, None) for p in active if p.placed_by and PLACEMENT_GATE in p.gates]
        if phase := self._facts.workload.phase:
            self._end(phase)
            return
        if self._status.phase not in (GroupPhase.PENDING, GroupPhase.RECOVERING, *_STARTED):
            self._next_attempt(())
        if self._status.queued_at is None:
            self._set(queued_at=min((pod.created_at for pod in self._pods), default=self._now))
            self._begin_wait(self._status.queued_at or self._now)
        if active:
            self._set(priority=min(pod.priority for pod in active))
        if self._status.phase is not GroupPhase.RECOVERING or self._evict():
            try:
                self._advance(active, admission)
            except SpecError as error:
                self._say(error.reason, str(error))
                self._set(reserved_nodes=())
        if self._at.refusal:
            self._say(GroupReason.REQUEST_REFUSED, self._at.refusal)

    def _begin_wait(self, since: float) -> None:
        if self._status.waiting_since is None:
            trace_id = hashlib.sha256(f"{self._facts.uid}/{since}".encode()).hexdigest()[:32]
            self._set(waiting_since=since, trace_id=trace_id)

    def _end_wait(self) -> None:
        lost = self._status.lost_until(self._now)
        self._set(waiting_since=None, recovery=None, placeable_at=None, lost_device_seconds=lost)
        self._set(reserved_nodes=(), avoided_nodes=(), failed_placements=0)

    def _end(self, phase: GroupPhase) -> None:
        self._end_wait()
        self._set(phase=phase, reason="", message="", running_since=None)
        self._set_membership(complete=False)

    def _next_attempt(self, staying: tuple[Member, ...]) -> None:
        attempt = self._status.membership.attempt + bool(self._status.membership.members)
        self._set_membership(attempt=attempt, members=staying, complete=False)
        self._set(phase=GroupPhase.PENDING, placeable_at=None, running_since=None, reason="", message="")
        if not staying:
            self._set(placed_at=None, domains=())
        if self._status.queued_at is not None:
            self._begin_wait(self._now)

    def _advance(self, active: list[GroupPod], admission: Admission | None) -> None:
        if not active:
            self._without_pods()
            return
        spec = self.decision.spec = read_spec(self._facts.workload, active)
        placed = self._status.placed_at is not None
        rivals = (rival_warning(each, self._status.workload) for each in self._facts.rivals[:3])
        noted = (*warnings(spec, self._facts.workload, active, placed=placed), *rivals)
        self._set(max_restarts=spec.max_restarts, warnings=noted)
        ranked = ranks.by_rank(self._facts.workload, spec.size, active)
        trouble = restarts.trouble(self._status, self._facts)
        trouble = trouble or self._lost_placement()
        refusal = trouble and self._restart(trouble)
        if trouble and not refusal:
            return
        self._follow_members(spec, ranked)
        if self._status.phase is GroupPhase.PENDING:
            self._wait(spec, ranked, admission)
        if self._status.phase in _STARTED:
            self._start(spec)
        self.decision.release += [
            (pod, member.node)
            for member in self._status.membership.members
            if member.node and (pod := self._facts.pods.get(member.uid)) and pod.active and pod.held
        ]
        if refusal:
            self._say(*refusal)

    def _without_pods(self) -> None:
        """A fault often ends the ranks before it is known, and then it still counts as a restart."""
        trouble = restarts.trouble(self._status, self._facts)
        if trouble and not self._restart(trouble):
            return
        if any(pod.completed for pod in self._pods) and self._status.phase in _STARTED:
            return  # its Job is about to say so
        self._set_membership(complete=False)
        if self._status.phase in _STARTED:
            self._next_attempt(())
        self._set_membership(members=())
        self._say(GroupReason.WAITING_FOR_PODS, f"{self._status.workload or 'the group'} has no pods now")
        self._keep_hold()

    def _follow_members(self, spec: GroupSpec, ranked: Mapping[int, GroupPod]) -> None:
        before = self._status.membership
        recorded = {member.uid: member for member in before.members}
        is_changed = before.size != spec.size or any(pod.uid not in recorded for pod in ranked.values())
        if self._status.phase in _STARTED and is_changed:
            self._next_attempt(tuple(recorded[pod.uid] for pod in ranked.values() if pod.uid in recorded))
        if self._status.phase in _STARTED:  # a member that has ended stays, so that its chip's fault is seen
            listed = list(before.members)
        else:
            listed = [
                replace(recorded.get(pod.uid) or Member(rank=rank, pod=pod.name, uid=pod.uid), rank=rank)
                for rank, pod in ranked.items()
                if not pod.held or pod.uid in recorded
            ]
        members = (ranks.updated(each, self._facts.observed.get(each.uid)) for each in listed)
        self._set_membership(size=spec.size, members=tuple(members))

    def _completed(self) -> int:
        return max(self._facts.workload.completed, sum(pod.completed for pod in self._pods))

    def _keep_hold(self) -> None:
        recovery = self._status.recovery
        is_holding = recovery and recovery.evicted_at and not self._is_due(recovery.evicted_at + HOLD_SECONDS)
        self._set(placeable_at=None, reserved_nodes=self._status.reserved_nodes if is_holding else ())

    def _say_missing(self, missing: list[int]) -> None:
        names = some([str(rank) for rank in missing])
        message = f"there is no pod for rank{'s' * (len(missing) > 1)} {names}"
        if self._facts.workload.kind == "LeaderWorkerSet" and any(pod.held for pod in self._pods):
            message += "; it needs startupPolicy: LeaderCreated, and the group's label on both templates"
        self._say(GroupReason.WAITING_FOR_PODS, message)

    def _say_gated(self, pod: GroupPod) -> None:
        gates = some([gate for gate in pod.gates if gate != PLACEMENT_GATE])
        self._say(GroupReason.WAITING_FOR_GATES, f"pod {pod.name} has the scheduling gate {gates}")

    def _wait(self, spec: GroupSpec, ranked: Mapping[int, GroupPod], admission: Admission | None) -> None:
        members = self._status.membership.members
        listed = {member.uid for member in members}
        held = {rank: pod for rank, pod in ranked.items() if pod.uid not in listed}
        gated = next((pod for pod in held.values() if len(pod.gates) > 1), None)
        if len(ranked) + self._completed() < spec.size:
            self._say_missing([rank for rank in range(spec.size) if rank not in ranked])
            self._keep_hold()
        elif gated:
            self._say_gated(gated)
            self._keep_hold()
        elif not held:
            self._set(phase=GroupPhase.STARTING, reserved_nodes=())
        elif admission and admission.nodes.keys() == held.keys():
            new = (
                Member(rank=r, pod=pod.name, uid=pod.uid, node=admission.nodes[r]) for r, pod in held.items()
            )
            self._set_membership(members=tuple(sorted((*members, *new), key=lambda member: member.rank)))
            self._set(phase=GroupPhase.STARTING, placed_at=self._now, reserved_nodes=())
        else:
            self._queue(spec, held, admission)

    def _queue(self, spec: GroupSpec, held: Mapping[int, GroupPod], admission: Admission | None) -> None:
        since = self._status.placeable_at or self._now
        self._set(placeable_at=since)
        self.decision.to_place = held
        if spec.min_size:
            self.decision.recheck_at.append(since + self._at.options.shrink_after)
        if admission and admission.shrink_to:
            self.decision.shrink_to = admission.shrink_to
            self._set(shrunk_from=self._status.shrunk_from or spec.size, reserved_nodes=admission.reserved)
        elif admission and admission.reason:
            self._say(admission.reason, admission.message)
            self._set(reserved_nodes=admission.reserved)
        elif self._status.reason not in _PLACEMENT_REASONS:
            self._say(GroupReason.WAITING_FOR_PLACEMENT, "all pods are there, and are about to be placed")

    def _start(self, spec: GroupSpec) -> None:
        members, pods = self._status.membership.members, self._facts.pods
        labels = [self._facts.node_labels.get(member.node or "", {}) for member in members]
        domains = (f"{v.label}={each[v.label]}" for v in spec.levels for each in labels if v.label in each)
        self._set(domains=tuple(dict.fromkeys(domains)))
        present = {m.uid: pod for m in members if (pod := pods.get(m.uid)) and (pod.active or pod.completed)}
        if len(present) < len(members):
            if not self._facts.workload.completed:
                self._set_membership(complete=False)
                self._say_missing([member.rank for member in members if member.uid not in present])
            return
        problem = ranks.table_problem(members, spec.size, pods)
        self._set_membership(complete=problem is None)
        # A program that reads no table runs without one, as on chips that have no RoCE port.
        awaits_table = problem and problem.transient
        unbound = next((pod for pod in present.values() if not pod.node), None)
        pending = next((pod for pod in present.values() if pod.phase == "Pending"), None)
        if unbound and set(unbound.gates) - {PLACEMENT_GATE}:
            self._say_gated(unbound)
        elif unbound:
            why = f": {unbound.unschedulable}" if unbound.unschedulable else ""
            self._say(GroupReason.WAITING_FOR_SCHEDULER, f"pod {unbound.name} has no node yet{why}")
        elif problem:
            self._say(problem.reason, problem.message)
        elif pending:
            self._say(GroupReason.WAITING_FOR_CONTAINERS, f"pod {pending.name} has not started yet")
        else:
            self._say("", "")
        if self._status.phase is GroupPhase.STARTING and not (unbound or pending or awaits_table):
            waited = round(max(0, self._now - (self._status.waiting_since or self._now)), 3)
            self._end_wait()
            self._set(phase=GroupPhase.RUNNING, running_since=self._now, last_wait_seconds=waited)

    def _lost_placement(self) -> Trouble | None:
        """Pods that hold chips must not wait for ever for a peer that cannot get its own."""
        status = self._status
        if status.placed_at is None:
            return None
        timeout = self._at.options.bind_timeout * 2 ** min(status.failed_placements, 5)
        stuck = restarts.stuck_members(status, self._facts)
        if stuck and self._is_due(max(status.placed_at, self._at.leading_since) + timeout):
            member, pod = stuck[0]
            why = pod.unschedulable or "its gate could not be removed"
            return Trouble(
                GroupReason.PLACEMENT_LOST, f"pod {pod.name} was not bound to {member.node}: {why}"
            )
        is_split = status.membership.members and status.placeable_at and status.reason in _PLACEMENT_REASONS
        if is_split and self._is_due((status.placeable_at or 0) + timeout):
            return Trouble(
                GroupReason.PLACEMENT_LOST, f"a new pod does not fit beside the others: {status.message}"
            )
        return None

    def _restart(self, trouble: Trouble) -> tuple[str, str] | None:
        """Begins the eviction, or returns why it may not."""
        status = self._status
        if refusal := restarts.refusal(status, trouble, self._completed(), self._at):
            if refusal[0] is GroupReason.BREAKER_OPEN:
                self.decision.recheck_at.append(self._now + restarts.BREAKER_RECHECK_SECONDS)
            return refusal
        members = status.membership.members
        chips = sum(len(member.devices) for member in members) if status.phase is GroupPhase.RUNNING else 0
        traces = (each for member in members for each in self._facts.claim_traces.get(member.uid, ()))
        recovery = Recovery(
            cause=trouble.cause,
            message=trouble.message[:1000],
            evicting_at=self._now,
            devices=status.recovery.devices if status.recovery else chips,
            claim_traces=tuple(dict.fromkeys(traces)),
        )
        self._begin_wait(min(self._now, max(trouble.since or self._now, status.running_since or 0)))
        self._set(phase=GroupPhase.RECOVERING, recovery=recovery, running_since=None, placeable_at=None)
        self._set_membership(complete=False)
        if status.placed_at is not None:
            self._set(reserved_nodes=tuple(sorted({member.node for member in members if member.node})))
        if trouble.cause in FAULTS:
            self._count_restart()
        elif trouble.cause is GroupReason.PLACEMENT_LOST:
            refused = (member.node for member, _ in restarts.stuck_members(status, self._facts))
            avoided = tuple(dict.fromkeys((*filter(None, refused), *status.avoided_nodes)))[:256]
            self._set(failed_placements=status.failed_placements + 1, avoided_nodes=avoided)
        self._say(trouble.cause, trouble.message)
        self._evict(is_recorded=False)
        return None

    def _count_restart(self) -> None:
        recent = [at for at in self._status.restarted_at if self._now - at < self._at.options.breaker_window]
        self._set(restarts=self._status.restarts + 1, restarted_at=(*recent, self._now))

    def _evict(self, *, is_recorded: bool = True) -> bool:
        """Returns whether the old pods have all ended. The next attempt then begins."""
        status, facts = self._status, self._facts
        recovery = status.recovery or Recovery(cause=status.reason, message="", evicting_at=self._now)
        if facts.fault and recovery.cause == GroupReason.MEMBER_EVICTED:  # the daemon evicted for the fault
            recovery = replace(recovery, cause=facts.fault.cause, message=facts.fault.message[:1000])
            self._count_restart()
        self._set(recovery=recovery)
        left = [pod for m in status.membership.members if (pod := facts.pods.get(m.uid)) and not pod.finished]
        if is_recorded and not left:
            self._set(recovery=replace(recovery, evicted_at=self._now))
            self._next_attempt(())
            return True
        self.decision.evict = [pod for pod in left if pod.active]
        patience = recovery.evicting_at + self._at.options.node_lost_after
        self.decision.force = [
            pod
            for pod in left
            if pod.node in facts.lost_nodes and pod.deleted_by is not None
            if not self._at.options.keep_lost_pods and self._is_due(min(pod.deleted_by, patience))
        ]
        self._say(recovery.cause, f"{recovery.message}; waiting for {counted(len(left), 'pod')} to end")
        return False
