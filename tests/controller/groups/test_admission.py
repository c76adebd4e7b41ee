"""Seeded properties of placement and of the queue, held against a search of every placement."""

import itertools
import random
from collections import Counter

import pytest

from npu_observe.controller.cached.nodes import CachedNode
from npu_observe.controller.groups.admission import Applicant, admit
from npu_observe.controller.groups.placement import Gang, Level, place
from npu_observe.controller.groups.rooms import Room, Shape

SHAPES = {chips: Shape((("x/chip", chips),)) for chips in (1, 2, 3, 4)}
CHIPS = {shape: chips for chips, shape in SHAPES.items()}


def rooms_of(labels, free):
    nodes = (
        CachedNode(name=n, labels=each, spec={}, allocatable={}, capacity={}) for n, each in labels.items()
    )
    return {node.name: Room(node, {"x/chip": free[node.name]}) for node in nodes}


def some_labels(chance, count):
    return {
        f"n{n}": {"rack": (rack := chance.choice("ab")), "leaf": rack + chance.choice("12")}
        for n in range(count)
    }


def some_gang(chance, mixed=False):
    size, shape = chance.choice([1, 2, 2, 4, 4]), chance.choice(list(SHAPES.values()))
    inner = chance.choice([n for n in (1, 2, 4) if size % n == 0])
    levels = chance.choice(
        [(), (Level("rack"),), (Level("leaf", inner),), (Level("leaf", inner), Level("rack"))]
    )
    return Gang(
        {rank: chance.choice(list(SHAPES.values())) if mixed else shape for rank in range(size)}, levels
    )


def taken(gang, nodes):
    used = Counter()
    for rank, node in nodes.items():
        used[node] += CHIPS[gang.shapes[rank]]
    return used


def is_valid(gang, nodes, labels, free):
    where = {rank: labels[node] for rank, node in nodes.items()} | dict(gang.fixed)
    return (
        nodes.keys() == gang.shapes.keys()
        and all(count <= free[node] for node, count in taken(gang, nodes).items())
        and all(
            where[a][level.label] == where[b][level.label]
            for level in gang.levels
            for a, b in itertools.combinations(where, 2)
            if not level.pods or a // level.pods == b // level.pods
        )
    )


def can_fit(gang, labels, free):
    choices = itertools.product(labels, repeat=len(gang.shapes))
    return any(is_valid(gang, dict(zip(gang.shapes, each, strict=True)), labels, free) for each in choices)


@pytest.mark.parametrize("kind", ["alike", "mixed", "beside a running rank"])
def test_all_pods_get_a_valid_node_or_none_does_and_like_pods_fit_whenever_they_can(kind):
    chance, outcomes = random.Random(kind), Counter()
    for _ in range(300):
        labels, gang = some_labels(chance, 4), some_gang(chance, kind == "mixed")
        if kind == "beside a running rank" and len(gang.shapes) > 1:
            stays = chance.choice(list(gang.shapes))
            shapes = {rank: shape for rank, shape in gang.shapes.items() if rank != stays}
            gang = Gang(shapes, gang.levels, {stays: labels["n0"]})
        free = {name: chance.randint(0, 6) for name in labels}
        rooms = rooms_of(labels, free)
        nodes = place(gang, rooms)
        used = taken(gang, nodes or {})
        assert {name: room.free["x/chip"] + used[name] for name, room in rooms.items()} == free
        assert (
            is_valid(gang, nodes, labels, free)
            if nodes
            else kind == "mixed" or not can_fit(gang, labels, free)
        )
        outcomes[bool(nodes)] += 1
    assert min(outcomes[True], outcomes[False]) > 30


def test_with_no_topology_a_group_still_stays_in_one_super_pod_if_it_can():
    labels = {f"n{n}": {"npu-observe.io/super-pod": str(n % 2)} for n in range(5)}
    rooms = rooms_of(labels, dict.fromkeys(labels, 4))
    assert place(Gang(dict.fromkeys(range(2), SHAPES[4])), dict(rooms)) == {0: "n1", 1: "n3"}
    assert list(place(Gang(dict.fromkeys(range(5), SHAPES[4])), rooms).values()) == [
        "n0",
        "n2",
        "n4",
        "n1",
        "n3",
    ]


def test_a_group_shrinks_to_the_largest_size_that_fits():
    labels = {f"n{n}": {} for n in range(5)}
    gang = Gang(dict.fromkeys(range(8), SHAPES[4]))
    for least, expected in ((1, 5), (5, 5), (6, None)):
        group = Applicant(key=("", "g"), gang=gang, smaller_sizes=range(least, 8), may_shrink_now=True)
        answer = admit(
            [group], rooms := rooms_of(labels, dict.fromkeys(labels, 4)), lambda rooms=rooms: rooms
        )
        assert answer["", "g"].shrink_to == expected


@pytest.mark.parametrize("seed", range(12))
def test_under_an_endless_stream_of_small_groups_none_is_starved_and_none_deadlocks(seed):
    """Every group ends within 5 rounds, so each watched one must start within 6 rounds of the one before."""
    chance = random.Random(seed)
    labels = some_labels(chance, 5)
    idle = dict.fromkeys(labels, 4)
    free, running, waiting, started = Counter(idle), [], {}, {}
    gangs = (gang for _ in itertools.count() if can_fit(gang := some_gang(chance), labels, idle))
    impossible = Gang(dict.fromkeys(range(6), SHAPES[4]))  # it must not block those behind it
    waiting["", "impossible"] = {"gang": impossible, "queued_at": -1}
    for now in range(70):
        for _, used in (each for each in running if each[0] == now):
            free.update(used)
        if 5 <= now < 13:
            waiting["", f"watched-{now}"] = {"gang": next(gangs), "queued_at": now}
        for n in range(6 if len(waiting) < 20 else 0):
            waiting["", f"small-{now}-{n}"] = {"gang": Gang({0: SHAPES[1]}), "queued_at": now + 0.5}
        applicants = [Applicant(key=key, **fields) for key, fields in waiting.items()]
        for key, answer in admit(applicants, rooms_of(labels, free), lambda: rooms_of(labels, idle)).items():
            waiting[key]["reserved"] = answer.reserved
            if answer.nodes:
                gang = waiting.pop(key)["gang"]
                assert is_valid(gang, answer.nodes, labels, free)
                free.subtract(used := taken(gang, answer.nodes))
                running.append((now + chance.randint(1, 5), used))
                started[key[1]] = now
    for place_in_line, arrival in enumerate(range(5, 13), 2):
        assert started[f"watched-{arrival}"] <= 5 + 6 * place_in_line
    assert "impossible" not in started
