"""Brings one group's objects in line with the decision about it."""

import asyncio
import dataclasses
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass

from dra.kube.client import ApiError, Json, object_path
from dra.kube.events import EventRecorder
from dra.kube.objects import npugroup, npugroup_status
from dra.kube.objects.meta import reading
from dra.kube.objects.npugroup_status import NpuGroup
from dra.model.group_status import GroupPhase, GroupReason, GroupStatus
from dra.model.pods import Owner
from dra.model.reports import Event
from dra.util.backoff import Backoff
from dra.util.clock import Clock
from npu_observe.controller.cached.owners import JobSetPlan, parse_jobset
from npu_observe.controller.cached.pods import GroupPod
from npu_observe.controller.caches import ClusterCaches
from npu_observe.controller.groups import events, facts, lifecycle, requests, traces, workload
from npu_observe.controller.groups.admission import Admission
from npu_observe.controller.groups.lifecycle import Decision
from npu_observe.controller.groups.restarts import Circumstances
from npu_observe.controller.groups.workload import Workload
from npu_observe.controller.leader import LeaderClient
from npu_observe.controller.options import GroupOptions
from npu_observe.tracing.spans import Span

log = logging.getLogger(__name__)
# Every member's daemon gets each version of the status, so mere progress is written no more often than this.
PROGRESS_SECONDS = 2.0
_OWNER_RECHECK_SECONDS = 10.0
_GONE_OR_CHANGED = (404, 409)


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupContext:
    """What all groups share."""

    caches: ClusterCaches
    client: LeaderClient
    recorder: EventRecorder
    export: Callable[[Iterable[Span]], None]
    defaults: GroupOptions
    clock: Clock

    @property
    def options(self) -> GroupOptions:
        policy = self.caches.cluster_policy
        return self.defaults.under(policy.spec) if policy else self.defaults


def _essence(status: GroupStatus) -> object:
    """What must be stored at once: all but the fields that only show progress."""
    membership = status.membership
    members = membership.members if membership.complete else tuple(each.uid for each in membership.members)
    is_forming = status.reason == GroupReason.WAITING_FOR_PODS
    membership = dataclasses.replace(membership, members=())
    reason = "" if status.reason in events.ROUTINE else status.reason
    running = int(status.phase is GroupPhase.RECOVERING and status.running > 0)  # the last pod stops
    rest = dataclasses.replace(
        status, membership=membership, reason=reason, message="", running=running, domains=()
    )
    return rest, () if is_forming else members


class GroupSync:
    """Syncs one group. What it remembers only saves requests, and can be lost at any time."""

    def __init__(self, key: tuple[str, str], context: GroupContext) -> None:
        self.key = key
        self._context = context
        self._record: NpuGroup | None = None  # newer than the cache's, just after a write
        self._is_cached = False  # the cache has held this NpuGroup, so its absence means that it was deleted
        self._deleted_uid = ""
        self._written_at = 0.0
        self._sent: set[tuple[object, ...]] = set()
        self._jobset: tuple[object, JobSetPlan] = (None, JobSetPlan())
        self._refusal = ""
        self._waiting: Admission | None = None  # the last answer, if it was to wait
        self.backoff = Backoff()
        self.decision: Decision | None = None
        self.recheck_at: float | None = None
        self.being_written: GroupStatus | None = None

    @property
    def record(self) -> NpuGroup | None:
        return self._record

    def _refresh(self, now: float) -> None:
        cached, own = self._context.caches.group.one(self.key), self._record
        if cached and cached.uid == self._deleted_uid:
            cached = None
        if own and cached and cached.uid == own.uid:
            self._is_cached = True
            self._record = cached if _version(cached) >= _version(own) else own
        elif own is None or self._is_cached or now - self._written_at > _OWNER_RECHECK_SECONDS:
            if own:
                self._context.export(traces.finished_spans(own, None, {}, now))
            self._record, self._is_cached = cached, cached is not None
        else:
            self.recheck_at = now + _OWNER_RECHECK_SECONDS

    async def sync(
        self,
        leading_since: float,
        breaker: Callable[[], str],
        answer: tuple[Decision, Admission] | None = None,
    ) -> None:
        context, now = self._context, round(self._context.clock.time(), 3)
        self.recheck_at = None
        self._refresh(now)
        found = await self._find_workload(now)
        if not await self._keep_record(found, now) or not (record := self._record):
            self.decision = None
            return
        pods = context.caches.pods_of.all(self.key)
        seen = facts.gather(context.caches, record.uid, record.status, found, pods, context.options, now)
        at = Circumstances(
            now=now,
            options=context.options,
            leading_since=leading_since,
            breaker=breaker() if seen.fault else "",
            refusal=self._refusal,
        )
        decision = lifecycle.decide(record.status, seen, at, self._waiting)
        if answer and _uids(answer[0]) == _uids(decision):
            self._waiting = answer[1] if answer[1].reason else None
            decision = lifecycle.decide(record.status, seen, at, answer[1])
        if not decision.to_place:
            self._waiting = None
        self.decision = decision
        times = [*decision.recheck_at, self.recheck_at or 0]
        if decision.status != record.status:
            due = self._written_at + PROGRESS_SECONDS
            if now < due and _essence(decision.status) == _essence(record.status):
                times.append(due)
            else:
                await self._write(record, decision.status, pods, now)
                context.export(traces.finished_spans(record, decision.status, seen.claim_traces, now))
        self.recheck_at = min((each for each in times if each > now), default=None)
        await self._carry_out(decision, found, {pod.uid for pod in pods})

    async def _find_workload(self, now: float) -> Workload:
        caches, recorded = self._context.caches, self._record.status.workload if self._record else ""
        pods = caches.pods_of.all(self.key)
        name = workload.choose(pods, recorded)
        own = [pod for pod in pods if pod.workload == name]
        plan = await self._jobset_plan(name) if name.startswith("JobSet/") else JobSetPlan()
        return workload.find(caches, self.key, name, own, plan, now)

    async def _jobset_plan(self, name: str) -> JobSetPlan:
        """It is read again when none of its Jobs is left running: a JobSet that ends deletes those."""
        jobs = workload.jobs_of(self._context.caches, self.key, name)
        token = name, {(job.parent, job.size) for job in jobs}, all(job.phase for job in jobs)
        jobset = jobs[0].parent if jobs else self._record and self._record.owner
        if self._jobset[0] != token:
            plan = JobSetPlan()
            if jobset and f"{jobset.kind}/{jobset.name}" == name:
                path = object_path("/apis/jobset.x-k8s.io/v1alpha2", "jobsets", jobset.name, self.key[0])
                if found := await self._context.client.reader.find(path):
                    with reading("JobSet", found):
                        plan = parse_jobset(found, self.key[1])
            self._jobset = token, plan
        return self._jobset[1]

    async def _keep_record(self, found: Workload, now: float) -> bool:
        """Creates or deletes the NpuGroup, and returns whether there is one."""
        client, record = self._context.client, self._record
        pods = [pod for pod in self._context.caches.pods_of.all(self.key) if pod.workload == found.name]
        if record:
            is_another = record.status.workload not in ("", found.name) or (
                found.owner is not None and (record.owner is None or record.owner.uid != found.owner.uid)
            )
            # A restarting JobSet has no Jobs for a moment, so its group is left to the garbage collector.
            is_kept = pods or found.seen or (found.kind == "JobSet" and record.owner)
            if is_kept and not is_another:
                return True
            try:
                await client.write("DELETE", npugroup.path(*self.key), {"preconditions": {"uid": record.uid}})
            except ApiError as error:
                if error.status != 404:
                    raise
            self._context.export(traces.finished_spans(record, None, {}, now))
            self._record, self._deleted_uid = None, record.uid
        if not any(pod.active for pod in pods) or (found.kind == "JobSet" and not found.owner):
            return False
        body = npugroup_status.body(*self.key, found.owner)
        created = await client.write("POST", npugroup.collection_path(self.key[0]), body)
        self._record, self._is_cached, self._written_at = npugroup_status.parse(created), False, now
        return True

    async def _write(
        self, record: NpuGroup, status: GroupStatus, pods: Sequence[GroupPod], now: float
    ) -> None:
        body = npugroup_status.status_update(record, status)
        self.being_written = status
        try:
            stored = await self._context.client.write("PUT", f"{npugroup.path(*self.key)}/status", body)
        finally:
            self.being_written = None
        self._record, self._written_at = npugroup_status.parse(stored), now
        for event in events.events_between(record.status, status):
            is_mistake = event.reason in (*events.MISTAKES, events.MISCONFIGURED)
            # The first pod of each workload, since that is where people look when a pod stays gated.
            first = {
                pod.workload: pod
                for pod in sorted(pods, key=lambda pod: pod.name, reverse=True)
                if pod.active
            }
            self._tell(event, first.values() if is_mistake else ())

    def _tell(self, event: Event, pods: Iterable[GroupPod] = ()) -> None:
        assert self._record
        namespace, name = self.key
        log.log(
            logging.WARNING if event.warning else logging.INFO, "group %s/%s: %s", *self.key, event.message
        )
        subjects = [Owner(npugroup.API_VERSION, npugroup.KIND, name, self._record.uid), self._record.owner]
        subjects += [Owner("v1", "Pod", pod.name, pod.uid) for pod in pods]
        for subject in filter(None, subjects):
            reference: Json = npugroup_status.reference(subject) | {"namespace": namespace}
            self._context.recorder.record(reference, event)

    async def _carry_out(self, decision: Decision, found: Workload, present: set[str]) -> None:
        client = self._context.client
        self._sent = {each for each in self._sent if each[0] in present}
        results = await asyncio.gather(
            *(
                self._once((p.uid, p.gates), requests.release, client, p, node)
                for p, node in decision.release
            ),
            *(self._once((pod.uid, "evict"), requests.evict, client, pod) for pod in decision.evict),
            *(self._once((pod.uid, "force"), requests.force, client, pod) for pod in decision.force),
            *([self._shrink(found.owner, decision.shrink_to)] if found.owner and decision.shrink_to else []),
            return_exceptions=True,
        )
        errors = [each for each in results if isinstance(each, BaseException)]
        refusals = (
            e for e in errors if isinstance(e, ApiError) and e.status not in (None, *_GONE_OR_CHANGED)
        )
        refusal = str(next(refusals, ""))
        if "disruption budget" in refusal:  # new pods stay gated, so they never refill the budget
            refusal = f"{refusal.rstrip('.')}; let the budget allow all of the group's pods to go at once"
        if refusal != self._refusal and (refusal or not errors):
            self._refusal, self.recheck_at = refusal, 0.0
        if errors:
            raise errors[0]

    async def _once(
        self, key: tuple[object, ...], send: Callable[..., Awaitable[None]], *arguments: object
    ) -> None:
        """The cache shows a write only later, and until then each decision asks for it again."""
        if key not in self._sent:
            try:
                await send(*arguments)
            except ApiError as error:
                if error.status != 404:
                    raise
            self._sent.add(key)

    async def _shrink(self, job: Owner, size: int) -> None:
        if await requests.shrink(self._context.client, self.key[0], job, size):
            self._tell(
                Event("GroupShrunk", f"shrank Job {job.name} to size {size}, because no more pods fit")
            )


def _uids(decision: Decision) -> object:
    return {rank: pod.uid for rank, pod in decision.to_place.items()}, decision.spec


def _version(group: NpuGroup) -> tuple[int, str]:
    """The versions of one resource are decimal numbers that grow."""
    return len(group.resource_version), group.resource_version
