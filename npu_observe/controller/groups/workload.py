"""Finds the workload that makes a group's pods, and with it the group's size and each pod's rank."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from dra.model.group_status import GroupPhase
from dra.model.pods import Owner
from npu_observe.controller.cached.owners import CachedOwner, JobSetPlan
from npu_observe.controller.cached.pods import GroupPod
from npu_observe.controller.caches import ClusterCaches

_JOBSET_RESTART_SECONDS = 30.0  # a JobSet that has not replaced its failed Job by then has given up


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload:
    """A Job, a JobSet, one replica of a LeaderWorkerSet, a StatefulSet, or pods of some other owner."""

    name: str = ""  # such as `Job/train`
    owner: Owner | None = None  # the NpuGroup goes with it
    size: int | None = None
    first_ranks: Sequence[int] = (0,)  # by the Job's index in its JobSet
    phase: GroupPhase | None = None  # set while it makes no pods
    completed: int = 0
    at_once: bool = True
    jobs_at_once: bool = True
    own_annotations: Sequence[str] = ()
    backoff_limits: Sequence[tuple[int, int]] = ()  # each that evictions count against, and its Job's size
    shared_backoff: bool = False
    seen: bool = True  # False while the cache lacks its object, and after that is deleted
    recheck_at: float | None = None

    @property
    def kind(self) -> str:
        return self.name.partition("/")[0]

    def rank(self, pod: GroupPod) -> int | None:
        if pod.index is None or pod.index[0] >= len(self.first_ranks):
            return None
        return self.first_ranks[pod.index[0]] + pod.index[1]


def choose(pods: Sequence[GroupPod], recorded: str) -> str:
    """When two workloads use one label, the one that has the group keeps it until its pods have ended."""
    unfinished = [pod for pod in pods if not pod.finished]
    if any(pod.workload == recorded for pod in unfinished) or (recorded and not unfinished) or not pods:
        return recorded
    if unfinished:
        return min(unfinished, key=lambda pod: (pod.created_at, pod.workload)).workload
    return max(pods, key=lambda pod: (pod.created_at, pod.workload)).workload


def jobs_of(caches: ClusterCaches, key: tuple[str, str], workload: str) -> list[CachedOwner]:
    """Returns the Jobs that make the group's pods, if the workload is a JobSet."""
    kind, _, name = workload.partition("/")
    children = caches.children.all((key[0], kind, name)) if kind == "JobSet" else []
    return [each for each in children if each.group == key[1]]


def find(
    caches: ClusterCaches,
    key: tuple[str, str],
    workload: str,
    pods: Sequence[GroupPod],
    plan: JobSetPlan,
    now: float,
) -> Workload:
    """Every look-up is in the group's own namespace, whatever a pod says of its owner."""
    kind, _, name = workload.partition("/")
    if kind == "JobSet":
        return _jobset(workload, jobs_of(caches, key, workload), plan, now)
    if kind == "LeaderWorkerSet":
        # The leaders' StatefulSet has the set's name, and outlives the pods of each replica.
        leaders, replica = caches.owner.one((key[0], "StatefulSet", name)), key[1].rpartition(".")[2]
        exists = leaders is not None and (not replica.isdecimal() or int(replica) < leaders.size)
        owner, annotations = (leaders.ref, leaders.own_annotations) if leaders else (None, ())
        return Workload(name=workload, owner=owner, seen=exists, own_annotations=annotations)
    newest = max(pods, key=lambda pod: (pod.active, pod.created_at), default=None)
    if found := caches.owner.one((key[0], kind, name)):
        return Workload(
            name=workload,
            owner=found.ref,
            size=found.size,
            first_ranks=(-found.first_index,),
            phase=found.phase,
            completed=found.completed,
            at_once=found.at_once,
            backoff_limits=_backoff_limits([found]),
            shared_backoff=found.shared_backoff,
            own_annotations=found.own_annotations,
        )
    return Workload(name=workload, owner=newest.owner if newest else None, seen=False)


def _backoff_limits(jobs: Sequence[CachedOwner]) -> list[tuple[int, int]]:
    return sorted({(job.backoff_limit, job.size) for job in jobs if job.backoff_limit is not None})


def _jobset(workload: str, jobs: Sequence[CachedOwner], plan: JobSetPlan, now: float) -> Workload:
    if not jobs or not plan.sizes:
        owner = jobs[0].parent if jobs else None
        return Workload(name=workload, owner=owner, first_ranks=(), phase=plan.phase, seen=False)
    phases = {job.phase for job in jobs}
    given_up_at = min((j.failed_at + _JOBSET_RESTART_SECONDS for j in jobs if j.failed_at), default=None)
    phase = phases.pop() if phases in ({GroupPhase.SUCCEEDED}, {GroupPhase.SUSPENDED}) else None
    if given_up_at is not None and given_up_at <= now:
        phase = GroupPhase.FAILED
    return Workload(
        name=workload,
        owner=jobs[0].parent,
        size=sum(plan.sizes),
        first_ranks=tuple(itertools.accumulate(plan.sizes[:-1], initial=0)),
        phase=plan.phase or phase,
        completed=sum(job.completed for job in jobs),
        at_once=all(job.at_once for job in jobs),
        jobs_at_once=plan.at_once,
        own_annotations=sorted(set(plan.own_annotations).union(*(job.own_annotations for job in jobs))),
        backoff_limits=() if plan.restarts else _backoff_limits(jobs),
        recheck_at=given_up_at,
    )
