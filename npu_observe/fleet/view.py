"""Makes the view of the fleet from its objects. `status` and the controller's page both call this."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from dra.kube.objects.npugroup_status import NpuGroup
from dra.model.devices import Mode
from dra.model.group_status import GroupPhase
from dra.model.node_status import Availability
from dra.util.wording import counted
from npu_observe.fleet import attention, nodes
from npu_observe.fleet.model import (
    DeviceView,
    Fit,
    FleetView,
    GroupView,
    MemberView,
    ModelView,
    NodeView,
    Problem,
)
from npu_observe.fleet.objects import FleetObjects
from npu_observe.fleet.waiting import WaitingPods

STATES = (
    Availability.FREE,
    Availability.HELD,
    Availability.UNHEALTHY,
    Availability.CORDONED,
    Availability.WITHHELD,
    Availability.UNKNOWN,
)


def fleet_view(
    objects: FleetObjects, now: float, namespace: str | None = None, selected: Collection[str] | None = None
) -> FleetView:
    """`selected` narrows it to some nodes. A pod's cause is still judged on all of them."""
    everything = list(nodes.npu_nodes(objects))
    by_plugin = {each.name for each in everything if each.plugin_resources and not each.npu_node}
    views: list[NodeView] = []
    problems: list[Problem] = []
    for found in everything:
        if selected is None or found.name in selected:
            unknown = nodes.why_unknown(found, objects)
            views.append(view := nodes.node_view(found, objects, unknown))
            sees = objects.npu_nodes is not None
            problems += [unknown] if unknown else attention.of_node(found, view, sees_npu_nodes=sees)
    # A device plugin's chips are only a number on the Node, which does not tell their state.
    unlisted = sum(not each.devices for each in views if each.name in by_plugin)
    chips = [device for view in views for device in view.devices]
    for device in chips if namespace else ():
        device.holders = [each for each in device.holders if each.namespace == namespace]
    waiting = WaitingPods(objects, [each.name for each in everything]).explain(selected)
    waits = {(each.namespace, each.group) for each in waiting}
    groups = [
        group
        for group in map(_group, sorted(objects.groups or (), key=lambda each: (each.namespace, each.name)))
        if selected is None
        or (group.namespace, group.name) in waits
        or any(m.node in selected for m in group.members)
    ]
    return FleetView(
        time=now,
        attention=attention.merged(
            [
                *problems,
                *attention.of_upgrades(views),
                *attention.of_versions(views),
                *attention.of_groups(groups),
            ]
        ),
        counts=_counts(chips) if chips or (objects.npu_nodes is not None and not unlisted) else None,
        models=list(_models(views)),
        waiting_pods=None if objects.pending is None else waiting,
        groups=None if objects.groups is None else groups,
        nodes=views,
        forbidden=list(objects.forbidden),
        notes=[*_notes(objects, views, unlisted), *objects.notes],
    )


def _notes(objects: FleetObjects, views: Sequence[NodeView], unlisted: int) -> Iterator[str]:
    if unlisted:
        yield f"The chips of {counted(unlisted, 'node')} with a device plugin and no NpuNode are not counted."
    if simulated := sum(each.simulated for each in views):
        yield f"The chips of {counted(simulated, 'node')} are simulated."
    if views and (objects.nodes is None or objects.daemons is None):
        yield "Without the Nodes and the daemons' pods, a node whose daemon is gone may show its last state."


def _counts(chips: Iterable[DeviceView]) -> dict[str, int]:
    counts = Counter(each.state for each in chips)
    return {"total": counts.total()} | {state.value: counts[state] for state in STATES}


def _models(views: Sequence[NodeView]) -> Iterator[ModelView]:
    chips: dict[str | None, list[DeviceView]] = defaultdict(list)
    free: dict[str | None, Counter[str]] = defaultdict(Counter)
    for view in views:
        for device in view.devices:
            chips[device.model].append(device)
            if device.state is Availability.FREE and device.mode in (None, Mode.FULL):
                free[device.model][view.name] += 1
    for model in sorted(chips, key=lambda each: (-len(chips[each]), each or "")):
        most = max(free[model].values(), default=0)
        sizes = sorted({most, *(2**power for power in range(most.bit_length()))} - {0}, reverse=True)
        fits = [Fit(size, sum(each // size for each in free[model].values())) for size in sizes]
        yield ModelView(model=model, counts=_counts(chips[model]), fits=fits)


def _group(group: NpuGroup) -> GroupView:
    status = group.status
    return GroupView(
        namespace=group.namespace,
        name=group.name,
        phase=status.phase,
        reason=status.reason or None,
        message=status.message or None,
        size=status.membership.size or None,
        running=status.running,
        restarts=status.restarts,
        since=status.running_since if status.phase is GroupPhase.RUNNING else status.waiting_since,
        members=[
            MemberView(each.rank, each.pod, each.node, [device.name for device in each.devices])
            for each in status.membership.members
        ],
    )
