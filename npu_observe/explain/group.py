"""Explains an NpuGroup: the controller's reason, and the chip or holder that lies behind it."""

from collections.abc import Sequence

from dra.kube.client import Json
from dra.kube.objects import npugroup, npugroup_status
from dra.model import groups
from dra.model.group_status import GroupPhase, GroupReason, GroupStatus
from dra.util.wording import counted, some
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.cluster.snapshot import ClusterSnapshot
from npu_observe.explain import pending, pods, smallest_change, unscheduled
from npu_observe.explain.reader import Reader
from npu_observe.explain.result import Explanation, Verdict, about
from npu_observe.explain.smallest_change import Level

_BY_PHASE = {
    GroupPhase.PENDING: Verdict.QUEUED,
    GroupPhase.STARTING: Verdict.STARTING,
    GroupPhase.RUNNING: Verdict.RUNNING,
    GroupPhase.RECOVERING: Verdict.STARTING,
    GroupPhase.SUSPENDED: Verdict.QUEUED,
    GroupPhase.SUCCEEDED: Verdict.FINISHED,
    GroupPhase.FAILED: Verdict.FINISHED,
}
_NO_ROOM = (GroupReason.NO_ROOM, GroupReason.NO_DOMAIN)
_BLOCKED = (*_NO_ROOM, GroupReason.INVALID_ANNOTATION, GroupReason.INVALID_WORKLOAD)
_NOT_RESTARTED = (
    GroupReason.RESTARTS_EXHAUSTED,
    GroupReason.BREAKER_OPEN,
    GroupReason.NO_OWNER,
    GroupReason.RANK_COMPLETED,
    GroupReason.REQUEST_REFUSED,
)
# The controller's other messages name their own fix.
_FIXES: dict[str, str] = {
    GroupReason.QUEUED: "wait for that group to start, or give the pods a higher priority",
    GroupReason.WAITING_FOR_GATES: "wait for whoever set that gate to remove it",
    GroupReason.REQUEST_REFUSED: "remove the cause that the API server names; the controller keeps trying",
}


def without_object(pod: Json) -> Finding:
    """For a pod with our gate whose NpuGroup does not exist."""
    if name := npugroup.group_name(pod):
        fix = "set the chart's controller.enabled=true; if it is set, read the controller's log"
        return Finding(Cause.GROUP, f"there is no NpuGroup {name}, so no controller has seen the pod", fix)
    message = f"the pod has the gate {groups.PLACEMENT_GATE}, but no label {groups.GROUP_LABEL}"
    return Finding(Cause.GROUP, message, "add the label to the pod template, or remove the gate")


async def members(reader: Reader, name: str) -> list[Json]:
    return [pod for pod in await reader.pods(groups.GROUP_LABEL) if npugroup.group_name(pod) == name]


def summarise(found: Json) -> Explanation:
    """Says what the NpuGroup's own status does."""
    status = npugroup_status.parse(found).status
    verdict = _BY_PHASE[status.phase]
    if status.reason in _BLOCKED:
        verdict = Verdict.BLOCKED
    elif status.reason in _NOT_RESTARTED:
        verdict = Verdict.CANNOT_START
    size = status.membership.size
    summary = f"is {status.phase}" + (
        f", with {status.running} of {counted(size, 'pod')} running" if size else ""
    )
    explanation = about("npugroup", found, verdict, summary)
    if status.reason:
        message = f"{status.reason}: {status.message}"
        explanation.findings.append(Finding(Cause.GROUP, message, _FIXES.get(status.reason)))
    if status.recovery and status.recovery.cause != status.reason:
        explanation.notes.append(f"It was evicted because {status.recovery.message}.")
    if status.domains:
        explanation.notes.append(f"It is placed in {some(status.domains)}.")
    explanation.notes += (f"The controller warns: {each}" for each in status.warnings)
    return explanation


async def explain(reader: Reader, found: Json) -> Explanation:
    explanation, status = summarise(found), npugroup_status.parse(found).status
    if status.reason in _NO_ROOM:
        await _add_smallest_change(reader, status, await members(reader, explanation.name), explanation)
    return explanation


def _levels(pod: Json, size: int) -> list[Level]:
    """The controller has checked the annotation, or the group would have another reason."""
    text = pod["metadata"].get("annotations", {}).get(groups.TOPOLOGY_ANNOTATION, "")
    parts = (each.partition("=") for each in text.split(",") if each.strip())
    return [Level(label.strip(), int(count) if count else size) for label, _, count in parts]


async def _add_smallest_change(
    reader: Reader, status: GroupStatus, labelled: Sequence[Json], explanation: Explanation
) -> None:
    waiting = [p for p in labelled if pods.is_active(p) and groups.PLACEMENT_GATE in pods.gates(p)]
    needs_by_key = {
        key: await reader.needs(p) for key, p in {pods.request_key(p): p for p in waiting}.items()
    }
    explanation.findings += dict.fromkeys(f for each in needs_by_key.values() for f in each.findings)
    # A pod without chips, such as a launcher, needs no room here.
    asking = [
        (p, n) for p in waiting if (n := needs_by_key[pods.request_key(p)]).extended or n.demand.requests
    ]
    if not asking or any(each.findings for each in needs_by_key.values()):
        return
    (pod, needs), size = asking[0], status.membership.size
    levels, staying = _levels(pod, size), [each.node for each in status.membership.members if each.node]
    has_blocks = any(level.pods != size for level in levels)
    if len({pending.shape(*each) for each in asking}) > 1 or (has_blocks and len(asking) < size):
        explanation.notes.append("Its pods cannot take each other's places, so no change was looked for.")
        return
    judge = await reader.cluster(needs)
    cluster = judge.cluster
    if cluster.partial:
        return
    levels = [Level(label, min(count, len(asking))) for label, count in levels]
    nodes = _beside(staying, levels, cluster)
    room = smallest_change.for_pods(pod, needs, cluster, nodes, len(asking), levels)
    if room is None:
        alone = judge.explain(pod, needs)
        message = "it would not fit even if every chip were healthy and free"
        fix = "ask for fewer pods or chips, relax the topology, or add nodes"
        explanation.findings += alone.findings or [Finding(Cause.COUNT, message, fix)]
        explanation.nodes = alone.nodes if alone.verdict is Verdict.BLOCKED else []
    elif room.changes:
        explanation.smallest_change = await unscheduled.steps(reader, room, cluster)
        labels = [_labels(cluster, name) for name in room.nodes]
        domains = dict.fromkeys(f"{v.label}={each[v.label]}" for v in levels for each in labels)
        within = f", in {some(list(domains))}" if domains else ""
        explanation.notes.append(f"It would then fit on {some(sorted(set(room.nodes)))}{within}.")
    else:
        explanation.notes.append(
            "Enough chips are free now. The controller also counts CPU, memory and ports."
        )


def _labels(cluster: ClusterSnapshot, name: str) -> dict[str, str]:
    labels: dict[str, str] = (cluster.nodes.get(name) or {"metadata": {}})["metadata"].get("labels", {})
    return labels


def _beside(staying: Sequence[str], levels: Sequence[Level], cluster: ClusterSnapshot) -> list[str]:
    """Returns the nodes that share each domain with the ranks that still run."""
    wanted = {(v.label, _labels(cluster, name).get(v.label)) for v in levels for name in staying}
    return [name for name in sorted(cluster.nodes) if wanted <= _labels(cluster, name).items()]
