"""Puts the waiting groups before `admit`. It reads only a copy of the caches, so it can run in a thread."""

from collections.abc import Hashable, Mapping

from dra.model.group_status import GroupReason
from npu_observe.controller.groups.admission import Admission, Applicant, admit
from npu_observe.controller.groups.capacity import Capacity, ClaimNotReadyError
from npu_observe.controller.groups.lifecycle import Decision
from npu_observe.controller.groups.placement import Gang
from npu_observe.controller.options import GroupOptions


def admit_waiting(
    waiting: Mapping[tuple[str, str], Decision], capacity: Capacity, options: GroupOptions, now: float
) -> dict[Hashable, Admission]:
    answers: dict[Hashable, Admission] = {}
    applicants = []
    for key, decision in waiting.items():
        try:
            applicants.append(_applicant(key, decision, capacity, options, now))
        except ClaimNotReadyError as error:
            reserved = decision.status.reserved_nodes
            answers[key] = Admission(
                reason=GroupReason.WAITING_FOR_CLAIMS, message=str(error), reserved=reserved
            )
            if decision.status.recovery:  # its claims are made a moment after its pods
                applicants.append(_applicant(key, Decision(decision.status), capacity, options, now))
    if not any(each.gang.shapes for each in applicants):
        return answers  # each new claim of a starting group comes here, and counting the rooms is slow
    return answers | admit(applicants, capacity.rooms(), capacity.eventual)


def _applicant(
    key: tuple[str, str], decision: Decision, capacity: Capacity, options: GroupOptions, now: float
) -> Applicant:
    status, spec = decision.status, decision.spec
    shapes = {rank: capacity.shape(pod) for rank, pod in decision.to_place.items()}
    members = status.membership.members if shapes else ()
    fixed = {m.rank: capacity.nodes[m.node].labels for m in members if m.node in capacity.nodes}
    is_whole = spec is not None and len(shapes) == spec.size
    return Applicant(
        key=key,
        gang=Gang(shapes, spec.levels if spec else (), fixed),
        priority=status.priority,
        queued_at=status.queued_at or now,
        smaller_sizes=spec.smaller_sizes if spec and is_whole else (),
        may_shrink_now=(status.placeable_at or now) + options.shrink_after <= now,
        reserved=status.reserved_nodes,
        avoided=status.avoided_nodes,
    )
