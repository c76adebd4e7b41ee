"""Explains a pod, a workload or a group. A workload is as bad as its worst pod or group."""

from collections.abc import Sequence

from dra.kube.client import Client, Json
from dra.kube.objects import npugroup
from dra.kube.objects.event import event_time
from dra.kube.objects.meta import condition, reading
from dra.kube.objects.pod import controlling_owner
from dra.model.groups import PLACEMENT_GATE
from dra.util.errors import UserError
from dra.util.wording import counted
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.cluster.scheduling.node_filters import selects_labels
from npu_observe.explain import group, kueue, pending, pods
from npu_observe.explain.kinds import KINDS
from npu_observe.explain.reader import Reader
from npu_observe.explain.result import Explanation, Verdict, about, rank

# The label on a set's pods and on the objects that make them, and those objects' kind.
_SETS = {
    "jobset": ("jobset.sigs.k8s.io/jobset-name", "job"),
    "leaderworkerset": ("leaderworkerset.sigs.k8s.io/name", "statefulset"),
}


async def explain(client: Client, kind: str, namespace: str, name: str) -> Explanation:
    reader = Reader(client, namespace)
    found = await reader.find(KINDS[kind].api, f"{kind}s", name)
    if found is None:
        raise UserError(f"there is no {kind} {name} in the namespace {namespace}; choose another with -n")
    with reading(kind, found):
        if kind == "pod":
            explanation = await pods.explain(reader, found)
            await _add_group(reader, explanation, [found] if pods.is_active(found) else [])
        elif kind == "npugroup":
            explanation = await _group(reader, found)
        else:
            explanation = await _workload(reader, kind, found)
    if reader.forbidden:
        explanation.notes.append(f"You may not {', or '.join(reader.forbidden)}; this is what shows without.")
    return explanation


async def _group(reader: Reader, found: Json) -> Explanation:
    explanation = await group.explain(reader, found)
    if listed := _unfinished(await group.members(reader, explanation.name)):
        worst = await pods.worst(reader, listed)
        explanation.pod = worst
        explanation.verdict = min(explanation, worst, key=rank).verdict
    kind, _, name = found.get("status", {}).get("workload", "").lower().partition("/")
    if kind in KINDS and explanation.verdict is Verdict.QUEUED:
        with reader.if_allowed(f"read its {KINDS[kind].title}"):
            if (owner := await reader.find(KINDS[kind].api, f"{kind}s", name)) and owner["spec"].get(
                "suspend"
            ):
                explanation.findings += await kueue.explain_queue(reader, owner)
            elif owner and (failures := await _creation_failures(reader, kind, owner, listed)):
                explanation.findings += failures
                explanation.verdict = Verdict.CANNOT_START
    return explanation


async def _add_group(reader: Reader, explanation: Explanation, listed: Sequence[Json]) -> None:
    """A LeaderWorkerSet has a group for each replica, so the worst is chosen."""
    names = set(filter(None, map(npugroup.group_name, listed)))
    gated = [pod for pod in listed if PLACEMENT_GATE in pods.gates(pod)]
    found = await reader.groups() if names else []
    if found is None:
        return
    ours = {each["metadata"]["name"]: each for each in found if each["metadata"]["name"] in names}
    if lost := next((pod for pod in gated if npugroup.group_name(pod) not in ours), None):
        explanation.findings.append(group.without_object(lost))
    if ours:
        worst = min(ours.values(), key=lambda each: rank(group.summarise(each)))
        explanation.group = await group.explain(reader, worst)
        if gated or explanation.kind != "pod":
            explanation.verdict = min(explanation, explanation.group, key=rank).verdict


def _unfinished(listed: Sequence[Json]) -> list[Json]:
    return [pod for pod in listed if not pods.has_ended(pod) or "deletionTimestamp" in pod["metadata"]]


async def _workload(reader: Reader, kind: str, found: Json) -> Explanation:
    for ending in ("Complete", "Completed", "Failed"):
        if (ended := condition(found, ending)).get("status") == "True":
            why = f" ({ended['message']})" if ended.get("message") else ""
            return about(kind, found, Verdict.FINISHED, f"has ended: {ending}{why}")
    if found["spec"].get("suspend"):
        return await _suspended(reader, kind, found)
    listed = _unfinished(await _pods_of(reader, kind, found))
    active = [pod for pod in listed if pods.is_active(pod)]
    failures = await _creation_failures(reader, kind, found, listed)
    waiting = sum(pod["status"].get("phase") != "Running" for pod in active)
    summary = f"has {counted(len(active), 'active pod')}, {waiting} of them waiting"
    explanation = about(
        kind, found, Verdict.STARTING, summary if active else "has no active pod yet", *failures
    )
    if listed:
        explanation.pod = await pods.worst(reader, listed)
        explanation.verdict = explanation.pod.verdict
    elif found["spec"].get("replicas") == 0 or found["spec"].get("parallelism") == 0:
        explanation.verdict, explanation.summary = Verdict.FINISHED, "is scaled to zero"
    if failures:
        explanation.verdict = Verdict.CANNOT_START
        explanation.summary = f"{summary}, and cannot create the rest" if active else "cannot create its pods"
    await _add_group(reader, explanation, active)
    return explanation


async def _suspended(reader: Reader, kind: str, found: Json) -> Explanation:
    if findings := await kueue.explain_queue(reader, found):
        return about(kind, found, Verdict.QUEUED, "is waiting in Kueue", *findings)
    summary = "is suspended; set spec.suspend to false to run it"
    if (owner := controlling_owner(found["metadata"])) and owner.kind != "CronJob":
        summary = f"is suspended by its {owner.kind} {owner.name}; resume that to run it"
    return about(kind, found, Verdict.QUEUED, summary)


async def _pods_of(reader: Reader, kind: str, found: Json) -> list[Json]:
    if kind in _SETS:
        return await reader.pods(f"{_SETS[kind][0]}={found['metadata']['name']}")
    selector = found["spec"]["selector"]
    labels = ",".join(f"{key}={value}" for key, value in selector.get("matchLabels", {}).items())
    return [
        pod
        for pod in await reader.pods(labels)
        if selects_labels(selector, pod["metadata"].get("labels", {})) and _is_made_by(pod, kind, found)
    ]


def _is_made_by(pod: Json, kind: str, found: Json) -> bool:
    owners = pod["metadata"].get("ownerReferences", ())
    if kind != "deployment":
        return any(each["uid"] == found["metadata"]["uid"] for each in owners)
    revision = pod["metadata"].get("labels", {}).get("pod-template-hash")
    name = f"{found['metadata']['name']}-{revision}"
    return any((each["kind"], each["name"]) == ("ReplicaSet", name) for each in owners)


def _wanted(kind: str, found: Json) -> int:
    spec = found["spec"]
    if kind != "job":
        return int(spec.get("replicas", 1))
    at_once = spec.get("parallelism", 1)
    return int(min(at_once, spec.get("completions", at_once) - found.get("status", {}).get("succeeded", 0)))


def _refusal(report: Json) -> Finding:
    message = report.get("message", "")
    return Finding(Cause.POD_CREATION, message, pending.quota_fix(message))


async def _creation_failures(reader: Reader, kind: str, found: Json, listed: Sequence[Json]) -> list[Finding]:
    """An Event outlives its cause, so it counts only while pods are missing."""
    if kind == "deployment":
        failure = condition(found, "ReplicaFailure")
        return [_refusal(failure)] if failure.get("status") == "True" else []
    makers = [found]
    if kind in _SETS:
        label, kind = _SETS[kind]
        path, selector = reader.path(KINDS[kind].api, f"{kind}s"), f"{label}={found['metadata']['name']}"
        makers = await reader.items_if_allowed(path, f"{KINDS[kind].title}s", labelSelector=selector) or []
    for maker in makers:
        if sum(_is_made_by(pod, kind, maker) for pod in listed) < _wanted(kind, maker):
            events = [
                e
                for e in await reader.events(maker)
                if e.get("reason") in ("FailedCreate", "SuccessfulCreate")
            ]
            failed = [each for each in events if each["reason"] == "FailedCreate"]
            if failed and event_time(failed[-1]) >= event_time(events[-1]):
                return [_refusal(failed[-1])]
    return []
