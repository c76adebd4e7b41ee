"""Keeps what a group needs to know of the Jobs and StatefulSets that make its pods."""

from dataclasses import dataclass

from dra.kube.client import Json
from dra.kube.objects.meta import condition, timestamp
from dra.kube.objects.pod import controlling_owner
from dra.model import groups
from dra.model.group_status import GroupPhase
from dra.model.pods import Owner
from npu_observe.controller.cached import misplaced

_JOBSET_ENDS = {"Completed": GroupPhase.SUCCEEDED, "Failed": GroupPhase.FAILED}


@dataclass(frozen=True, slots=True, kw_only=True)
class CachedOwner:
    """A Job or a StatefulSet."""

    namespace: str
    ref: Owner
    group: str | None = None  # the name that its pod template's label gives
    parent: Owner | None = None
    size: int = 1
    first_index: int = 0
    at_once: bool = True  # it makes all of its pods without waiting for any
    phase: GroupPhase | None = None  # set while it makes no pods
    failed_at: float | None = None  # once its pods have ended too; a JobSet acts only then
    completed: int = 0  # indexes that it will not run again
    backoff_limit: int | None = None  # None if evictions do not count as failures
    shared_backoff: bool = False  # each failed pod doubles the delay before any is made again
    own_annotations: tuple[str, ...] = ()
    lacks_label: bool = False


@dataclass(frozen=True, slots=True)
class JobSetPlan:
    """What a JobSet says of one group."""

    sizes: tuple[int, ...] = ()  # the group's pods in each Job, by the Job's global index
    at_once: bool = True  # none of those Jobs waits for another of them
    phase: GroupPhase | None = None  # set once it has ended
    restarts: bool = False  # it may make a failed Job again
    own_annotations: tuple[str, ...] = ()


def _template_group(spec: Json) -> str | None:
    return groups.name_for(spec.get("template", {}).get("metadata", {}).get("labels", {}))


def _job_size(spec: Json) -> int:
    return int(spec["completions"] if "completions" in spec else spec.get("parallelism", 1))


def _ignores_evictions(spec: Json) -> bool:
    return any(
        rule.get("action") == "Ignore" and each.get("type") == "DisruptionTarget"
        for rule in spec.get("podFailurePolicy", {}).get("rules", ())
        for each in rule.get("onPodConditions", ())
    )


def _backoff_limit(spec: Json) -> int:
    if "backoffLimitPerIndex" in spec:
        return int(min(spec["backoffLimitPerIndex"] * _job_size(spec), spec.get("backoffLimit", 2**31)))
    return int(spec.get("backoffLimit", 6))


def parse_job(job: Json) -> CachedOwner:
    metadata, spec = job["metadata"], job["spec"]
    holding = {
        kind: found
        for kind in ("Complete", "SuccessCriteriaMet", "Failed", "FailureTarget")
        if (found := condition(job, kind)).get("status") == "True"
    }
    failure = holding.get("FailureTarget") or holding.get("Failed")
    phase = GroupPhase.SUSPENDED if spec.get("suspend") or spec.get("parallelism") == 0 else None
    if holding:
        phase = GroupPhase.FAILED if failure else GroupPhase.SUCCEEDED
    return CachedOwner(
        namespace=metadata["namespace"],
        ref=Owner("batch/v1", "Job", metadata["name"], metadata["uid"]),
        group=_template_group(spec),
        parent=controlling_owner(metadata),
        size=_job_size(spec),
        at_once=spec.get("parallelism", 1) >= _job_size(spec),
        phase=phase,
        failed_at=timestamp(holding.get("Failed", {}).get("lastTransitionTime")),
        completed=job.get("status", {}).get("succeeded", 0),
        backoff_limit=None if _ignores_evictions(spec) else _backoff_limit(spec),
        shared_backoff="backoffLimitPerIndex" not in spec,
        own_annotations=misplaced.on_owner(job),
        lacks_label=misplaced.lacks_label(spec.get("template", {})),
    )


def parse_stateful_set(found: Json) -> CachedOwner:
    metadata, spec = found["metadata"], found["spec"]
    size = spec.get("replicas", 1)
    return CachedOwner(
        namespace=metadata["namespace"],
        ref=Owner("apps/v1", "StatefulSet", metadata["name"], metadata["uid"]),
        group=_template_group(spec),
        parent=controlling_owner(metadata),
        size=size,
        first_index=spec.get("ordinals", {}).get("start", 0),
        at_once=spec.get("podManagementPolicy") == "Parallel" or size <= 1,
        phase=None if size else GroupPhase.SUSPENDED,
        own_annotations=misplaced.on_owner(found),
        lacks_label=misplaced.lacks_label(spec.get("template", {})),
    )


def parse_jobset(jobset: Json, group: str) -> JobSetPlan:
    is_in_order = jobset["spec"].get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
    sizes: list[int] = []
    after_a_member: set[str] = set()  # replicated Jobs that are in the group, or wait for one that is
    at_once = True
    for each in jobset["spec"].get("replicatedJobs", ()):
        spec = each["template"]["spec"]
        count = min(each.get("replicas", 1), groups.LARGEST_GROUP + 1)
        is_member = count > 0 and _template_group(spec) == group
        sizes += [_job_size(spec) if is_member else 0] * count
        awaited = after_a_member if is_in_order else {other["name"] for other in each.get("dependsOn", ())}
        waits = bool(awaited & after_a_member)
        at_once &= not (is_member and waits)
        if is_member or waits:
            after_a_member.add(each["name"])
    phase = _JOBSET_ENDS.get(jobset.get("status", {}).get("terminalState"))
    policy = jobset["spec"].get("failurePolicy", {})
    restarts = bool(policy.get("maxRestarts") or policy.get("rules"))
    return JobSetPlan(tuple(sizes), at_once, phase, restarts, misplaced.on_owner(jobset))
