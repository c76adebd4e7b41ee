"""Syncs each group that a change touches, and places the waiting ones when there may be room."""

import asyncio
import logging
from collections.abc import Iterable

from dra.kube.client import ApiError
from dra.kube.objects.npugroup_status import NpuGroup, reference
from dra.kube.objects.npunode import NpuNode
from dra.util.tasks import Signal
from npu_observe.controller.cached.devices import CachedClaim, CachedSlice
from npu_observe.controller.cached.nodes import CachedNode
from npu_observe.controller.cached.owners import CachedOwner
from npu_observe.controller.cached.pods import GroupPod
from npu_observe.controller.groups import events, metrics, restarts
from npu_observe.controller.groups.admission import Admission
from npu_observe.controller.groups.capacity import Capacity
from npu_observe.controller.groups.group import GroupContext, GroupSync
from npu_observe.controller.groups.lifecycle import Decision
from npu_observe.controller.groups.queue import admit_waiting
from npu_observe.controller.leader import NotLeaderError
from npu_observe.metrics.exposition import LabelScope

log = logging.getLogger(__name__)
Key = tuple[str, str]  # namespace and name
_REST_PER_PLACEMENT = 4  # in a busy cluster, placement takes at most a fifth of the time
_LONGEST_REST_SECONDS = 5.0
_RETRY_SECONDS = 10.0


class GroupReconciler:
    """The leader's job for groups."""

    name = "groups"

    def __init__(self, context: GroupContext) -> None:
        self._context = context
        self._caches = context.caches
        self._groups: dict[Key, GroupSync] = {}
        self._touched: set[Key] = set()
        self._rechecks: dict[Key, float] = {}
        self._waiting: dict[Key, Decision] = {}  # groups that have pods to place, or nodes reserved
        self._unlabelled: dict[tuple[str, str, str], str] = {}  # the UIDs of workloads that have been told
        self._room_changed = self._is_reconciling = False
        self._place_after = 0.0
        self._placement_seconds: float | None = None
        self._leading_since: float | None = None
        self.changed = Signal()
        self.errors = 0
        context.caches.subscribe(self._note)

    def reset(self) -> None:
        self._groups, self._rechecks, self._waiting = {}, {}, {}
        self._leading_since = self._context.clock.time()
        self._touched = {(each.namespace, each.name) for each in self._caches.groups.values()}
        self._touch(self._caches.group_pods.values())
        self._unlabelled = {}
        for owner in (*self._caches.jobs.values(), *self._caches.stateful_sets.values()):
            self._check_label(owner)

    def stand_by(self) -> None:
        self._groups, self._rechecks, self._waiting, self._touched = {}, {}, {}, set()
        self._leading_since = None

    def _touch(self, pods: Iterable[GroupPod]) -> None:
        self._touched.update((pod.namespace, pod.group) for pod in pods if pod.group)

    def _check_label(self, changed: CachedOwner) -> None:
        """Pods with the gate and no label are in no group, so only their workload can be told."""
        key = changed.namespace, changed.ref.kind, changed.ref.name
        owner, told = self._caches.owner.one(key), self._unlabelled.pop(key, None)
        if owner and owner.lacks_label and not owner.phase:
            self._unlabelled[key] = owner.ref.uid
            if told != owner.ref.uid:
                subject = reference(owner.ref) | {"namespace": owner.namespace}
                self._context.recorder.record(subject, events.NO_LABEL)

    def _note(self, item: object) -> None:
        if self._leading_since is None:
            return
        match item:
            case NpuGroup():
                self._touched.add((item.namespace, item.name))
            case CachedOwner():
                self._check_label(item)
                # The groups of a LeaderWorkerSet's replicas have the label's value before a dot.
                own = (key for key in self._groups if key[0] == item.namespace) if item.group else ()
                self._touched.update(key for key in own if f"{key[1]}.".startswith(f"{item.group}."))
            case GroupPod():
                self._touch([item])
            case CachedClaim():
                self._touch(self._caches.pods_using.all((item.namespace, item.name)))
            case CachedNode() | NpuNode():
                self._touch(self._caches.pods_on.all(item.name))
            case CachedSlice():
                self._touch(self._caches.pods_on.all(item.node))
        if self._waiting and not isinstance(item, NpuGroup | CachedOwner):
            self._room_changed = True
        if self._touched or self._room_changed:
            self.changed()

    @property
    def is_busy(self) -> bool:
        """Whether a change is being handled, or waits to be."""
        return self._is_reconciling or self._room_changed or bool(self._touched)

    async def reconcile(self) -> float | None:
        self._is_reconciling = True
        try:
            return await self._reconcile()
        finally:
            self._is_reconciling = False

    async def _reconcile(self) -> float | None:
        clock = self._context.clock
        due = {key for key, at in self._rechecks.items() if at <= clock.time()}
        self._room_changed |= not due.isdisjoint(self._waiting)  # it may be time to shrink
        keys, self._touched = self._touched | due, set()
        await asyncio.gather(*map(self._sync, keys))
        if self._room_changed and self._place_after <= clock.monotonic():
            await self._place()
        waits = [at - clock.time() for at in self._rechecks.values()]
        waits += [self._place_after - clock.monotonic()] if self._room_changed else []
        return max(0, min(waits)) if waits else None

    async def _sync(self, key: Key, answer: tuple[Decision, Admission] | None = None) -> None:
        group = self._groups.get(key) or self._groups.setdefault(key, GroupSync(key, self._context))
        recheck_at = None
        try:
            await group.sync(self._leading_since or 0, self._breaker, answer)
            group.backoff.reset()
            recheck_at = group.recheck_at
        except ApiError as error:
            recheck_at = self._context.clock.time() + error.pause(group.backoff.pause())
            if group.recheck_at == 0:  # the refusal is new, and belongs in the status
                recheck_at = 0
            if error.status not in (404, 409) and not isinstance(error, NotLeaderError):
                self.errors += 1
                log.warning("group %s/%s: %s; trying again", *key, error)
        except Exception:  # one tenant's objects must not stop the others' groups
            recheck_at = self._context.clock.time() + _RETRY_SECONDS
            self.errors += 1
            log.exception("cannot sync the group %s/%s", *key)
        self._rechecks.pop(key, None)
        if recheck_at is not None:
            self._rechecks[key] = recheck_at
        elif group.record is None:
            del self._groups[key]
        self._queue(key, group.decision, is_answered=answer is not None)

    def _queue(self, key: Key, decision: Decision | None, *, is_answered: bool) -> None:
        before = self._waiting.pop(key, None)
        if decision and (decision.to_place or decision.status.reserved_nodes):
            self._waiting[key] = decision
        if not is_answered and _application(before) != _application(self._waiting.get(key)):
            self._room_changed = True

    async def _place(self) -> None:
        """It runs in a thread, so that a tenant's hard request cannot hold up the Lease or the probes."""
        self._room_changed = False
        waiting, clock = dict(self._waiting), self._context.clock
        if not any(decision.to_place for decision in waiting.values()):
            return
        began = clock.monotonic()
        planned = {
            m.uid: m.node for each in self._records() for m in each.status.membership.members if m.node
        }
        capacity = Capacity(self._caches, planned)
        try:
            answers = await asyncio.to_thread(
                admit_waiting, waiting, capacity, self._context.options, clock.time()
            )
        except Exception:
            self.errors += 1
            log.exception("cannot place the waiting groups")
            self._room_changed, self._place_after = True, clock.monotonic() + _RETRY_SECONDS
            return
        seconds = self._placement_seconds = clock.monotonic() - began
        self._place_after = clock.monotonic() + min(seconds * _REST_PER_PLACEMENT, _LONGEST_REST_SECONDS)
        await asyncio.gather(
            *(self._sync(key, (waiting[key], answers[key])) for key in waiting if key in answers)
        )

    def _records(self) -> list[NpuGroup]:
        return [group.record for group in self._groups.values() if group.record]

    def _breaker(self) -> str:
        """A restart counts from its decision, so that groups which fail together cannot all pass."""
        stored = {(g.namespace, g.name): g.status for g in self._caches.groups.values()}
        decided = {key: group.being_written for key, group in self._groups.items() if group.being_written}
        written = {(each.namespace, each.name): each.status for each in self._records()}
        times = (at for status in (stored | written | decided).values() for at in status.restarted_at)
        with_chips = (each.name for each in self._caches.npu_nodes.values() if each.status.devices)
        nodes = [node for name in with_chips if (node := self._caches.node.one(name))]
        not_ready = sum(node.not_ready_since is not None for node in nodes)
        return restarts.breaker(
            times, not_ready, len(nodes), self._context.options, self._context.clock.time()
        )

    def write_metrics(self, writer: LabelScope) -> None:
        writer.add(metrics.BREAKER, bool(self._breaker()))
        writer.add(metrics.PLACEMENT, self._placement_seconds)
        metrics.write_groups(writer, self._caches.groups.values(), self._context.clock.time())


def _application(decision: Decision | None) -> object:
    if decision is None:
        return None
    pods = {rank: pod.uid for rank, pod in decision.to_place.items()}
    return pods, decision.spec, decision.status.reserved_nodes
