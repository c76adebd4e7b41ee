"""Reads a new pod's own claims before kubelet asks for them, so that the prepare need not wait for a GET.

Kubernetes takes a claim from a bound pod only when the pod ends, or when the scheduler believes that the
binding failed, which it then writes into the pod's PodScheduled condition. So an early copy is used only
while the pod watch shows that very pod alive and scheduled, and only once and soon.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from dra.kube.client import ApiError, Json
from dra.model.claims import ClaimRef
from dra.model.pods import Pod
from dra.node.kube.pods import ClaimName, Pods
from dra.util.clock import Clock
from dra.util.tasks import Tasks

LIFETIME_SECONDS = 10.0  # it bounds the harm of a watch that has stalled without a sign
_MOST_COPIES = 256


@dataclass(frozen=True, slots=True)
class _Copy:
    """A read of a claim that was started early for one pod, and may still be under way."""

    pod_uid: str
    asked_at: float
    claim: asyncio.Task[Json | None]


class ClaimPrefetch:
    """Keeps at most one early copy of each claim. Without a usable one, the caller reads the claim itself."""

    def __init__(
        self, pods: Pods, get: Callable[[str, str], Awaitable[Json | None]], tasks: Tasks, clock: Clock
    ) -> None:
        self._pods = pods
        self._get = get
        self._tasks = tasks
        self._clock = clock
        self._copies: dict[ClaimName, _Copy] = {}
        self._asked: dict[str, set[str]] = {}  # the claims of each pending pod, by its UID

    def pod_changed(self, pod: Pod, is_prepared: Callable[[str, str], bool]) -> None:
        if pod.terminating or pod.phase != "Pending":
            for name in self._asked.pop(pod.uid, ()):
                self._copies.pop((pod.namespace, name), None)
            return
        for name in pod.own_claims:
            asked = self._asked.setdefault(pod.uid, set())
            if pod.scheduled_at is None:  # no later copy either: kubelet makes the condition true again
                asked.add(name)
                self._copies.pop((pod.namespace, name), None)
            if name in asked or is_prepared(pod.namespace, name):
                continue
            asked.add(name)
            if len(self._copies) >= _MOST_COPIES:
                del self._copies[next(iter(self._copies))]
            task = self._tasks.spawn(f"reading claim {pod.namespace}/{name}", self._read(pod.namespace, name))
            self._copies[pod.namespace, name] = _Copy(pod.uid, self._clock.monotonic(), task)

    async def _read(self, namespace: str, name: str) -> Json | None:
        with contextlib.suppress(ApiError):
            return await self._get(namespace, name)
        return None

    async def take(self, ref: ClaimRef) -> Json | None:
        copy = self._copies.pop((ref.namespace, ref.name), None)
        claim = copy and await copy.claim
        return claim if copy and claim and self._is_current(ref, copy, claim) else None

    def _is_current(self, ref: ClaimRef, copy: _Copy, claim: Json) -> bool:
        metadata, status = claim["metadata"], claim.get("status", {})
        users = self._pods.using((ref.namespace, ref.name))
        return (
            self._pods.watch.current
            and self._clock.monotonic() - copy.asked_at < LIFETIME_SECONDS
            and [(pod.uid, pod.terminating) for pod in users] == [(copy.pod_uid, False)]
            and metadata["uid"] == ref.uid
            and "deletionTimestamp" not in metadata
            and "allocation" in status
            and [each.get("uid") for each in status.get("reservedFor", ())] == [copy.pod_uid]
        )
