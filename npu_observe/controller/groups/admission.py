"""Decides which waiting groups are placed now: by priority, then by age."""

import bisect
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from dra.model.group_status import GroupReason
from dra.util.wording import counted
from npu_observe.controller.groups.placement import Gang, Rooms, by_domain, fits, place, total_slots


@dataclass(frozen=True, slots=True, kw_only=True)
class Applicant:
    """A waiting group. One without pods only keeps its reserved nodes while its owner makes them."""

    key: tuple[str, str]
    gang: Gang
    priority: int = 0
    queued_at: float = 0.0
    smaller_sizes: Sequence[int] = ()  # ascending
    may_shrink_now: bool = False
    reserved: Sequence[str] = ()
    avoided: Sequence[str] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Admission:
    """The answer to one group: its nodes, a smaller size that fits, or why it waits."""

    nodes: Mapping[int, str] = field(default_factory=dict)  # by rank
    shrink_to: int | None = None
    reason: str = ""
    message: str = ""
    reserved: tuple[str, ...] = ()


def admit(
    applicants: Iterable[Applicant], rooms: Rooms, eventual: Callable[[], Rooms]
) -> dict[Hashable, Admission]:
    """A group gets all its nodes or none, so two groups never hold each other's.

    One that does not fit yet reserves the nodes on which it will, once the pods that end have ended:
    `eventual` gives that room. Later groups are kept off these nodes, so it is not starved.
    """
    rooms = dict(rooms)
    closed: set[str] = set()
    answers: dict[Hashable, Admission] = {}
    # A group that has running pods goes first: an earlier group may be waiting for their end.
    for each in sorted(applicants, key=lambda a: (not a.gang.fixed, -a.priority, a.queued_at, a.key)):
        if not each.gang.shapes:
            closed.update(each.reserved)
            continue
        available = _without(rooms, closed)
        if answer := _admit(each, available):
            rooms.update(available)
        else:
            reserved = _reserve(each, available, _without(eventual(), closed))
            reason, message = _obstacle(each.gang, available, rooms)
            answer = Admission(reason=reason, message=message, reserved=reserved)
            closed.update(reserved)
        answers[each.key] = answer
    return answers


def _without(rooms: Rooms, names: Iterable[str]) -> Rooms:
    left = dict(rooms)
    for name in names:
        left.pop(name, None)
    return left


def _admit(applicant: Applicant, rooms: Rooms) -> Admission | None:
    gang = applicant.gang
    if applicant.avoided and (nodes := place(gang, preferred := _without(rooms, applicant.avoided))):
        rooms.update(preferred)
        return Admission(nodes=nodes)
    if nodes := place(gang, rooms):
        return Admission(nodes=nodes)
    sizes = applicant.smaller_sizes if applicant.may_shrink_now else ()
    fitting = bisect.bisect(sizes, False, key=lambda size: not fits(gang.first(size), rooms))
    if fitting and (nodes := place(gang.first(sizes[fitting - 1]), rooms)):
        return Admission(shrink_to=sizes[fitting - 1], reserved=tuple(sorted(set(nodes.values()))))
    return None


def _reserve(applicant: Applicant, rooms: Rooms, eventual: Rooms) -> tuple[str, ...]:
    """A reservation that can still serve is kept: one that moved would never let its nodes empty."""
    shape = next(iter(applicant.gang.shapes.values()))
    for gang in (applicant.gang, *map(applicant.gang.first, applicant.smaller_sizes[:1])):
        kept = {name: eventual[name] for name in applicant.reserved if name in eventual}
        if nodes := place(gang, kept):
            return tuple(sorted(set(nodes.values())))
        emptiest = sorted(rooms.keys() & eventual.keys(), key=lambda name: (-rooms[name].slots(shape), name))
        if nodes := place(gang, {name: eventual[name] for name in emptiest}):
            return tuple(sorted(set(nodes.values())))
    return ()


def _obstacle(gang: Gang, available: Rooms, rooms: Rooms) -> tuple[GroupReason, str]:
    """It names no other group, because that may be another tenant's."""
    if len(available) < len(rooms) and fits(gang, rooms):
        return (
            GroupReason.QUEUED,
            "the free nodes are kept for a group that is older or has a higher priority",
        )
    for level in gang.levels:
        if rooms and not by_domain(rooms, level.label):
            message = f"no node has the label {level.label}; set it, or change the topology"
            return GroupReason.NO_DOMAIN, message
    for shape, count in Counter(gang.shapes.values()).items():
        if (room := total_slots(rooms, shape)) < count:
            lacks = Counter(each.lack(shape) for each in rooms.values() if not each.slots(shape))
            causes = [f"{what} on {counted(nodes, 'node')}" for what, nodes in lacks.most_common(3)]
            message = f"there is room for {room} of {counted(count, 'pod')}"
            message += f"; the pods lack {', '.join(causes)}" if causes else ""
            return GroupReason.NO_ROOM, message + (f"; {shape.doubt}" if shape.doubt else "")
    for depth, level in enumerate(gang.levels, 1):
        if fits(Gang(gang.shapes, gang.levels[:depth], gang.fixed), rooms):
            continue
        shape = Counter(gang.shapes.values()).most_common(1)[0][0]
        slots = {value: total_slots(each, shape) for value, each in by_domain(rooms, level.label).items()}
        best = max(sorted(slots), key=slots.__getitem__)
        wanted = (
            f"each {level.pods} ranks" if level.pods else f"all {len(gang.shapes) + len(gang.fixed)} ranks"
        )
        beside = ", with the ranks that still run" if gang.fixed else ""
        message = f"{wanted} need one {level.label}{beside}; the most room is in {best}"
        return GroupReason.NO_DOMAIN, f"{message}, for {counted(slots[best], 'pod')}"
    return GroupReason.NO_ROOM, "each kind of pod fits alone, but not all of them together"
