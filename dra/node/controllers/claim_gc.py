"""What kubelet will never ask for: deferred releases, claims that it forgot, files that were deleted."""

import contextlib
import time

from dra.allocation.allocator import Allocator
from dra.allocation.store import ClaimStore
from dra.model.claims import Api, Claim
from dra.model.devices import Mode
from dra.model.reports import Event, Operation, OperationKind, Step
from dra.node.kube.informers import NodeInformers, Reporter
from dra.node.sampler import Sampler
from dra.util.errors import UserError

GRACE_SECONDS = 120.0  # kubelet's own clean-up runs every 60
REPAIR_AGAIN_SECONDS = 30.0
_RECHECK_SECONDS = 600.0


async def release(allocator: Allocator, claim: Claim, report: Reporter) -> None:
    """An unprepare of our own accord. If it fails, the claim is still there for the next look."""
    operation = Operation(OperationKind.UNPREPARE, Step("unprepare"), claim.ref)
    with contextlib.suppress(UserError, OSError), operation.work.timed():
        await allocator.unprepare(claim.ref.uid, operation)
    report(operation)


def still_runs(claim: Claim, sampler: Sampler) -> bool:
    """A pod that was deleted by force is gone from the API while its processes go on."""
    pods = {pod.uid for pod in claim.pods}
    readings = (sampler.reading(share.device) for share in claim.shares)
    return any(
        process.pod_uid in pods for reading in readings if reading for process in reading.processes or ()
    )


def _has_started_or_known_pod(claim: Claim, cluster: NodeInformers) -> bool:
    """A pod that is merely waiting may want a new claim of the same name, which this one is blocking."""
    known = {pod.uid for pod in claim.pods}
    pods = cluster.pods.using((claim.ref.namespace, claim.ref.name))
    return any(pod.uid in known or pod.phase == "Running" for pod in pods)


class Leftovers:
    def __init__(
        self,
        allocator: Allocator,
        store: ClaimStore,
        sampler: Sampler,
        cluster: NodeInformers | None,
        report: Reporter,
    ) -> None:
        self._allocator = allocator
        self._store = store
        self._sampler = sampler
        self._cluster = cluster
        self._report = report
        self._due: dict[str, float] = {}
        self._unchecked = set(store.records)  # for files that went while we were away
        self._repair_at: dict[str, float] = {}

    async def sweep(self) -> None:
        for record in list(self._store.records.values()):
            if record.releasing:
                await self._allocator.retry_release(record.uid)
        if self._cluster and self._cluster.pods.watch.current:
            await self._repair(self._cluster)
            await self._release_forgotten(self._cluster)

    async def _repair(self, cluster: NodeInformers) -> None:
        """Kubelet prepares again only for a new sandbox, yet every container restart needs it all."""
        now, records = time.monotonic(), self._store.records
        self._repair_at = {uid: at for uid, at in self._repair_at.items() if at > now}
        self._unchecked = {
            uid
            for uid in self._unchecked
            if uid in records and self._allocator.lacks_files(records[uid].claim)
        }
        for uid in self._unchecked | set(filter(self._lost_a_vnpu, records)):
            record = records.get(uid)
            if record is None or record.releasing or uid in self._repair_at or uid in self._store.tentative:
                continue
            pods = cluster.pods.using((record.claim.ref.namespace, record.claim.ref.name))
            if any(pod.phase == "Running" and not pod.terminating for pod in pods):
                self._repair_at[uid] = now + REPAIR_AGAIN_SECONDS
                self._unchecked.add(uid)
                operation = Operation(OperationKind.PREPARE, Step("prepare"), record.claim.ref)
                with contextlib.suppress(UserError, OSError), operation.work.timed():
                    await self._allocator.replay(uid, operation)
                self._report(operation)

    def _lost_a_vnpu(self, uid: str) -> bool:
        record = self._store.records[uid]
        for share in record.claim.shares:
            if share.mode is Mode.HARD and not share.admin and share.device in record.vnpu_devices:
                vnpus, asked_at = self._sampler.last_vnpus.get(share.device, ((), 0.0))
                if asked_at > self._store.changed_at[share.device] and all(
                    v.id != share.vnpu_id for v in vnpus
                ):
                    return True
        return False

    async def _release_forgotten(self, cluster: NodeInformers) -> None:
        now = time.monotonic()
        unused = {
            claim.ref.uid: claim
            for claim in self._store.claims()
            if claim.api is Api.DRA and not claim.foreign and not _has_started_or_known_pod(claim, cluster)
        }
        self._due = {uid: self._due.get(uid, now + GRACE_SECONDS) for uid in unused}
        for uid, claim in unused.items():
            if now < self._due[uid] or still_runs(claim, self._sampler):
                continue
            with contextlib.suppress(UserError):
                found = await cluster.claims.find(claim.ref.namespace, claim.ref.name)
                self._due[uid] = now + _RECHECK_SECONDS
                record = self._store.records.get(uid)
                is_wanted = found and found.claim.ref.uid == uid and found.results and found.claim.pods
                if record and record.claim is claim and not is_wanted:
                    message = f"claim {claim.ref} has ended, but kubelet never released it; releasing it"
                    self._report(Event("ClaimForgotten", message))
                    await release(self._allocator, claim, self._report)
