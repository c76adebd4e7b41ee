"""Chooses a node for every pod of one group, or for none."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dra.policy.network_labels import SUPER_POD_LABEL, SWITCH_LABEL
from npu_observe.controller.groups.rooms import Room, Shape

Rooms = dict[str, Room]  # by node; among equals, the earlier is chosen
_PREFERRED = ((SUPER_POD_LABEL, SWITCH_LABEL), (SUPER_POD_LABEL,), (SWITCH_LABEL,), ())


class Level(NamedTuple):
    """Each run of `pods` consecutive ranks shares one value of a node label. None is the whole group."""

    label: str
    pods: int | None = None

    def block(self, rank: int) -> int:
        return rank // self.pods if self.pods else 0


@dataclass(frozen=True, slots=True)
class Gang:
    """The pods to place, by rank."""

    shapes: Mapping[int, Shape]
    levels: Sequence[Level] = ()  # innermost first
    fixed: Mapping[int, Mapping[str, str]] = field(default_factory=dict)  # node labels of ranks that stay

    def first(self, size: int) -> "Gang":
        return Gang({rank: each for rank, each in self.shapes.items() if rank < size}, self.levels)


def place(gang: Gang, rooms: Rooms) -> dict[int, str] | None:
    """Returns each rank's node, and takes that room from `rooms`. On None, `rooms` is unchanged.

    Beyond what the levels demand, the group is kept in one super pod and under one switch where it fits.
    """
    ranks = sorted({*gang.shapes, *gang.fixed})
    for labels in _PREFERRED:
        levels = [*map(Level, labels), *reversed(gang.levels)]
        if (nodes := _place(gang, ranks, levels, rooms)) is not None:
            return nodes
    return None


def fits(gang: Gang, rooms: Rooms) -> bool:
    return _place(gang, sorted({*gang.shapes, *gang.fixed}), gang.levels[::-1], dict(rooms)) is not None


def by_domain(rooms: Rooms, label: str) -> dict[str, Rooms]:
    domains: dict[str, Rooms] = defaultdict(dict)
    for name, room in rooms.items():
        if label in room.node.labels:
            domains[room.node.labels[label]][name] = room
    return dict(domains)


def total_slots(rooms: Rooms, shape: Shape) -> int:
    return sum(room.slots(shape) for room in rooms.values())


def _place(gang: Gang, ranks: Sequence[int], levels: Sequence[Level], rooms: Rooms) -> dict[int, str] | None:
    """Gives each block of the outermost level the domain with the least room that still holds it.

    Blocks of like pods are interchangeable, so this finds a placement whenever there is one.
    """
    if not levels:
        return _pack({rank: gang.shapes[rank] for rank in ranks if rank in gang.shapes}, rooms)
    level = levels[0]
    nodes: dict[int, str] = {}
    domains = by_domain(rooms, level.label)
    slots: dict[str, dict[Shape, int]] = defaultdict(dict)
    failed: set[tuple[str, tuple[Shape | None, ...]]] = set()
    blocks = [list(block) for _, block in itertools.groupby(ranks, level.block)]
    for block in sorted(blocks, key=lambda block: gang.fixed.keys().isdisjoint(block)):
        shapes = tuple(map(gang.shapes.get, block))
        if not any(shapes):
            continue
        shape, count = Counter(filter(None, shapes)).most_common(1)[0]
        bound = {gang.fixed[rank].get(level.label) for rank in block if rank in gang.fixed}
        allowed = [value for value in domains if not bound or bound == {value}]
        for value in allowed:
            if shape not in slots[value]:
                slots[value][shape] = total_slots(domains[value], shape)
        for value in sorted((v for v in allowed if slots[v][shape] >= count), key=lambda v: slots[v][shape]):
            if (value, shapes) in failed:
                continue
            if (found := _place(gang, block, levels[1:], domains[value])) is not None:
                nodes |= found
                del slots[value]
                break
            if not bound:
                failed.add((value, shapes))
        else:
            return None
    for domain in domains.values():
        rooms.update(domain)
    return nodes


def _pack(shapes: Mapping[int, Shape], rooms: Rooms) -> dict[int, str] | None:
    """Uses few nodes, and for the last pods the fullest node that holds them."""
    ranks: dict[Shape, list[int]] = defaultdict(list)
    for rank, shape in shapes.items():
        ranks[shape].append(rank)
    left = dict(rooms)
    nodes: dict[int, str] = {}
    for shape in sorted(ranks, key=lambda shape: total_slots(rooms, shape)):  # the hardest to place first
        slots = {name: count for name, room in left.items() if (count := room.slots(shape))}
        if sum(slots.values()) < len(ranks[shape]):
            return None
        chosen: list[str] = []
        while missing := len(ranks[shape]) - len(chosen):
            enough = [name for name, count in slots.items() if count >= missing]
            name = min(enough, key=slots.__getitem__) if enough else max(slots, key=slots.__getitem__)
            for _ in range(min(slots.pop(name), missing)):
                left[name] = left[name].take(shape)
                chosen.append(name)
        # Neighbouring ranks talk most, and HCCL wants the ranks of a super pod together.
        chosen.sort(key=lambda name: [*(rooms[name].node.labels.get(key, "") for key in _PREFERRED[0]), name])
        nodes.update(zip(ranks[shape], chosen, strict=True))
    rooms.update(left)
    return nodes
