"""Releases the claims that kubelet will never ask about again."""

import contextlib

from dra.allocation.allocator import Allocator
from dra.model.claims import Api, Claim
from dra.model.reports import Event, Operation, OperationKind, Reporter, Step
from dra.node.context import NodeContext
from dra.node.kube.informers import NodeInformers
from dra.node.sampler import Sampler
from dra.util.errors import UserError

GRACE_SECONDS = 120.0  # kubelet's own clean-up runs every 60
_RECHECK_SECONDS = 600.0


async def release(allocator: Allocator, claim: Claim, report: Reporter) -> None:
    """Unprepare a claim without being asked. If that fails, the next sweep finds the claim again."""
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


def _has_started_or_known_pod(claim: Claim, informers: NodeInformers) -> bool:
    """A pod that is merely waiting may want a new claim of the same name, which this one is blocking."""
    for pod in informers.pods.using((claim.ref.namespace, claim.ref.name)):
        if pod.phase == "Running" or pod.uid in {each.uid for each in claim.pods}:
            return True
    return False


class ClaimCollector:
    """Retries deferred releases, and releases the claims that kubelet has forgotten."""

    def __init__(self, node: NodeContext, allocator: Allocator, informers: NodeInformers | None) -> None:
        self._node = node
        self._allocator = allocator
        self._informers = informers
        self._due: dict[str, float] = {}

    async def sweep(self) -> None:
        for record in list(self._node.store.records.values()):
            if record.releasing:
                await self._allocator.retry_release(record.uid)
        if self._informers and self._informers.pods.watch.current:
            await self._release_forgotten(self._informers)

    async def _release_forgotten(self, informers: NodeInformers) -> None:
        now = self._node.clock.monotonic()
        unused = {
            claim.ref.uid: claim
            for claim in self._node.store.claims()
            if claim.api is Api.DRA and not claim.foreign and not _has_started_or_known_pod(claim, informers)
        }
        self._due = {uid: self._due.get(uid, now + GRACE_SECONDS) for uid in unused}
        for uid, claim in unused.items():
            if now < self._due[uid] or still_runs(claim, self._node.sampler):
                continue
            with contextlib.suppress(UserError):
                found = await informers.claims.find(claim.ref.namespace, claim.ref.name)
                self._due[uid] = now + _RECHECK_SECONDS
                record = self._node.store.records.get(uid)
                is_wanted = found and found.claim.ref.uid == uid and found.results and found.reserved
                if record and record.claim is claim and not is_wanted:
                    message = f"claim {claim.ref} has ended, but kubelet never released it; releasing it"
                    self._node.report(Event("ClaimForgotten", message))
                    await release(self._allocator, claim, self._node.report)
