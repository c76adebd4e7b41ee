"""Explains one pod that has no node, with the details that take further reads."""

import dataclasses
from collections.abc import Sequence

from dra.kube.client import CORE_API, Json, object_path
from dra.kube.objects.event import event_device, event_time
from dra.kube.objects.meta import condition
from dra.kube.objects.pod import controlling_owner
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.cluster.snapshot import ClusterSnapshot
from npu_observe.explain import pending, smallest_change, terminating
from npu_observe.explain.reader import Reader
from npu_observe.explain.result import Explanation, NodeVerdict, Step, Verdict

_DRIVER_EVENTS = "involvedObject.kind=Node,source=npu-observe"
_WITHHOLDING = {
    "FeatureGateOff": Cause.FEATURE_GATE,
    "DeviceNotOffered": Cause.WITHHELD,
    "DeviceUnhealthy": Cause.WITHHELD,
}
_MOST_HOLDERS_READ = 16


async def explain(reader: Reader, pod: Json, *, in_detail: bool) -> Explanation:
    needs = await reader.needs(pod)
    explanation = pending.without_nodes(pod, needs)
    if explanation is None:
        pods = await reader.cluster(needs)
        explanation = pods.explain(pod, needs)
        if in_detail and explanation.verdict is Verdict.BLOCKED and explanation.nodes:
            causes = {each.cause for node in explanation.nodes for each in node.findings}
            nodes = [each.node for each in explanation.nodes if not _has_scheduler_bug(each)]
            if Cause.SELECTOR_ERROR not in causes and not pods.cluster.partial:
                room = smallest_change.for_pods(pod, needs, pods.cluster, nodes)
                explanation.smallest_change = await steps(reader, room, pods.cluster) if room else []
            await _add_driver_warnings(reader, explanation.nodes, pods.cluster)
    if said := condition(pod, "PodScheduled").get("message"):
        explanation.notes.append(f"The scheduler last said: {said}")
    if (name := pod["spec"].get("schedulerName", "default-scheduler")) != "default-scheduler":
        explanation.notes.append(f"The pod uses the scheduler {name}; these are kube-scheduler's rules.")
    return explanation


def _has_scheduler_bug(node: NodeVerdict) -> bool:
    return any(each.cause is Cause.SCHEDULER_BUG for each in node.findings)


async def steps(reader: Reader, room: smallest_change.Room, cluster: ClusterSnapshot) -> list[Step]:
    found = smallest_change.steps(room, cluster)
    first = [await _with_holder(reader, each) for each in found[:_MOST_HOLDERS_READ]]
    return first + found[_MOST_HOLDERS_READ:]


async def _with_holder(reader: Reader, step: Step) -> Step:
    """It is of no use to wait for a holder that is stuck Terminating, or that is no pod."""
    kind, _, full_name = (step.holder or "").partition(" ")
    namespace, _, name = full_name.partition("/")
    if kind == "claim":
        fix = (
            f"it names no pod; if nothing needs it, run `kubectl delete resourceclaim -n {namespace} {name}`"
        )
        return dataclasses.replace(step, fix=fix)
    if kind != "pod" or "+" in name:
        return step
    holder = None
    with reader.if_allowed("read the holders' pods"):
        holder = await reader.client.find(object_path(CORE_API, "pods", name, namespace))
    if holder is None:
        return step
    if "deletionTimestamp" not in holder["metadata"]:
        if owner := controlling_owner(holder["metadata"]):
            fix = f"wait for it to end, or stop its workload; {owner.kind} {owner.name} would replace the pod"
        else:
            fix = f"wait for it to end, or run `kubectl delete pod -n {namespace} {name}`"
        return dataclasses.replace(step, fix=fix)
    ending = await terminating.explain(reader, holder)
    fix = "; ".join(f"{each.message}: {each.fix}" for each in ending.findings) or "wait for it to end"
    return dataclasses.replace(step, message=f"{step.message}, and {ending.summary}", fix=fix)


async def _add_driver_warnings(
    reader: Reader, nodes: Sequence[NodeVerdict], cluster: ClusterSnapshot
) -> None:
    """Only the driver knows why it withholds a chip. Its Events may be out of date, so each has its time."""
    causes = (Cause.MODE, Cause.MISSING_SLICE, Cause.TAINT, Cause.COUNT)
    short = {each.node: each for each in nodes if any(f.cause in causes for f in each.findings)}
    if not short:
        return
    path = f"{CORE_API}/namespaces/default/events"
    events = await reader.items_if_allowed(path, "nodes' events", fieldSelector=_DRIVER_EVENTS)
    latest: dict[tuple[str, object], Json] = {}
    for event in sorted(events or (), key=event_time):
        latest[event["involvedObject"].get("name"), _topic(event)] = event
    for (node, _), event in latest.items():
        is_warning = event.get("type") == "Warning" and event.get("reason") in _WITHHOLDING
        if node in short and is_warning and _may_be_withheld(node, event_device(event), cluster):
            message = f"the driver reported at {event.get('lastTimestamp')}: {event.get('message')}"
            short[node].findings.append(Finding(_WITHHOLDING[event["reason"]], message))


def _topic(event: Json) -> object:
    """An Event replaces the earlier ones of its topic."""
    reason, chip = event.get("reason"), event_device(event)
    if reason in ("DeviceUnhealthy", "DeviceRecovered"):
        return "health", chip
    if reason == "DeviceNotOffered":  # one about several chips names them before its colon
        return reason, chip or event.get("message", "").partition(":")[0]
    return reason


def _may_be_withheld(node: str, chip: str | None, cluster: ClusterSnapshot) -> bool:
    """An Event outlives its chip's fault, and the chip."""
    if chip is None:
        return True
    if node in cluster.withheld:
        return chip in cluster.withheld[node]
    listed = next((each for each in cluster.devices.by_node.get(node, ()) if each.name == chip), None)
    return listed is None or bool(listed.spec.get("taints"))
