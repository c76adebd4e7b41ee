"""Chooses, over all nodes, the smallest change that makes room for a pod or a group, and words it."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dra.kube.client import ApiError, Json
from dra.kube.objects.meta import reading
from dra.util.wording import counted, some
from npu_observe.cluster.scheduling import node_filters
from npu_observe.cluster.scheduling.findings import Cause
from npu_observe.cluster.scheduling.needs import Needs
from npu_observe.cluster.snapshot import ClusterSnapshot
from npu_observe.explain import changes, taint_advice
from npu_observe.explain.changes import Change, Obstacle
from npu_observe.explain.result import Step


class Level(NamedTuple):
    """So many pods must share one value of a node label."""

    label: str
    pods: int


class Room(NamedTuple):
    """Room for some pods, and the changes that it takes."""

    nodes: list[str]  # one for each pod
    changes: list[Change]


def for_pods(
    pod: Json,
    needs: Needs,
    cluster: ClusterSnapshot,
    nodes: Iterable[str],
    count: int = 1,
    levels: Sequence[Level] = (),
) -> Room | None:
    """Returns room for `count` pods like this one, or None if no change on the nodes gives it.

    The levels come innermost first. The choice is greedy: it always works, and is seldom not the smallest.
    """

    def on_node(name: str) -> Iterator[Room]:
        try:
            with reading("objects of node", {"metadata": {"name": name}}):
                yield from (Room([name], each) for each in changes.for_each_pod(name, pod, needs, cluster))
        except ApiError:  # the node's own verdict reports it
            return

    def blocks(names: Iterable[str], levels: Sequence[Level]) -> Iterator[Room]:
        """Yields room for one block of the outermost level after another, the cheapest first."""
        if not levels:
            return heapq.merge(*map(on_node, names), key=lambda each: changes.size(each.changes))
        domains = defaultdict(list)
        for name in names:
            labels = (cluster.nodes[name] or {"metadata": {}})["metadata"].get("labels", {})
            if levels[-1].label in labels:
                domains[labels[levels[-1].label]].append(name)
        found = (_joined(blocks(each, levels[:-1]), levels[-1].pods) for each in domains.values())
        return heapq.merge(*found, key=lambda each: changes.size(each.changes))

    return next(_joined(blocks(nodes, levels), count), None)


def _joined(rooms: Iterator[Room], pods: int) -> Iterator[Room]:
    joined = Room([], [])
    for room in rooms:
        joined.nodes.extend(room.nodes)
        joined.changes.extend(room.changes)
        if len(joined.nodes) >= pods:
            yield joined
            joined = Room([], [])


def steps(room: Room, cluster: ClusterSnapshot) -> list[Step]:
    return [_step(change, cluster) for change in sorted(room.changes)]


def _step(change: Change, cluster: ClusterSnapshot) -> Step:
    node, subject = change.node, change.subject
    chips = some(change.chips, 4) if all(change.chips) else counted(len(change.chips), "chip")
    if change.obstacle is Obstacle.HOLDER:
        return Step(node, Cause.IN_USE, f"{subject} holds {chips}", "wait for it to end, or end it", subject)
    if change.obstacle is Obstacle.NODE_TAINT:
        obstacle = node_filters.taint_obstacle(subject, node)
        return Step(node, obstacle.cause, obstacle.message, obstacle.fix or "")
    if change.obstacle is Obstacle.TAINT_RULE:
        return Step(
            node, Cause.TAINT, f"DeviceTaintRule {subject} taints {chips}", taint_advice.for_rule(subject)
        )
    status = cluster.withheld.get(node, {}).get(chips)
    if change.obstacle is Obstacle.TAINT:
        why = f" ({status.reason})" if status and status.reason and taint_advice.is_ours(subject) else ""
        fix = taint_advice.for_chips(subject, node, change.chips, cluster.withheld.get(node, {}))
        return Step(node, Cause.TAINT, f"{chips} is tainted {subject}{why}", fix)
    if status is None:
        fix = f"`kubectl describe node {node}` may name the fault; else check that the device plugin runs"
        return Step(node, Cause.WITHHELD, "one chip is unhealthy", fix)
    guess = "" if subject else "; the slice leaves it out, so it is assumed to be like the chip beside it"
    message = f"{chips} is {status.state} ({status.reason}){guess}"
    return Step(node, Cause.WITHHELD, message, taint_advice.for_status(status, node))
