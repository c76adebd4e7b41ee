"""Runs the reconcilers while this process leads, and lets them write only then."""

import asyncio
from collections import Counter
from typing import Protocol

from dra.kube.client import ApiError, Client, Json
from dra.util.tasks import Signal
from npu_observe.controller.caches import ClusterCaches
from npu_observe.controller.election import LeaderElection
from npu_observe.metrics.exposition import LabelScope

_CONCURRENT_WRITES = 16


class NotLeaderError(ApiError):
    """A write was not sent, because another process may lead by now."""


class LeaderClient:
    """Sends the leader's writes.

    A process can be paused between this check and its request. So each write must also name the version or
    the UID of its object, and must do no harm if it comes late.
    """

    def __init__(self, client: Client, election: LeaderElection) -> None:
        self.reader = client
        self._election = election
        self._slots = asyncio.Semaphore(_CONCURRENT_WRITES)
        self.writes = Counter(dict.fromkeys(("success", "conflict", "error"), 0))

    async def write(self, method: str, path: str, body: Json) -> Json:
        async with self._slots:
            if not self._election.is_leader:
                raise NotLeaderError(f"{method} {path}: this process is not the leader")
            try:
                answer = await self.reader.request(method, path, body, retry=False)
            except ApiError as error:
                self.writes["conflict" if error.status in (404, 409) else "error"] += 1
                raise
        self.writes["success"] += 1
        return answer


class Reconciler(Protocol):
    """One job of the leader. It learns of changes from the caches, and calls `changed`."""

    name: str
    changed: Signal
    errors: int

    def reset(self) -> None:
        """Begins to lead, from what the API server holds: another process may have led until now."""

    def stand_by(self) -> None:
        """Forgets all that it has in memory, and ignores changes until the next `reset`."""

    def write_metrics(self, writer: LabelScope) -> None: ...

    async def reconcile(self) -> float | None:
        """Does what is due, and returns the seconds until something else will be."""


async def lead(reconciler: Reconciler, election: LeaderElection, caches: ClusterCaches) -> None:
    election.subscribe(reconciler.changed)
    caches.subscribe(lambda item: reconciler.changed() if item is None else None)
    term = 0
    while True:
        seconds = None
        if not election.is_leader:
            term = 0
            reconciler.stand_by()
        elif not caches.not_current:
            if term != election.term:
                term = election.term
                reconciler.reset()
            seconds = await reconciler.reconcile()
        await reconciler.changed.wait(seconds)
