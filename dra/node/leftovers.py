"""What kubelet will never ask for: deferred releases, claims that it forgot, files that were deleted."""

import contextlib
import time

from dra.allocation.allocator import Allocator
from dra.allocation.ledger import Ledger
from dra.errors import UserError
from dra.model.claims import Api, Claim
from dra.model.reports import Kind, Notice, Operation, Step
from dra.node.cluster import Cluster, Reporter
from dra.node.sampler import Sampler

GRACE_SECONDS = 120.0  # kubelet's own clean-up runs every 60
_RECHECK_SECONDS = 600.0


async def release(allocator: Allocator, claim: Claim, report: Reporter) -> None:
    """An unprepare of our own accord. If it fails, the claim is still there for the next look."""
    operation = Operation(Kind.UNPREPARE, Step("unprepare"), claim.ref)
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


class Leftovers:
    def __init__(
        self,
        allocator: Allocator,
        ledger: Ledger,
        sampler: Sampler,
        cluster: Cluster | None,
        report: Reporter,
    ) -> None:
        self._allocator = allocator
        self._ledger = ledger
        self._sampler = sampler
        self._cluster = cluster
        self._report = report
        self._due: dict[str, float] = {}
        self._rebuilt = False

    async def sweep(self) -> None:
        for record in list(self._ledger.records.values()):
            if record.releasing:
                await self._allocator.retry_release(record.uid)
        if self._cluster and self._cluster.pods.watch.current:
            if not self._rebuilt:
                self._rebuilt = True
                await self._rebuild(self._cluster)
            await self._release_forgotten(self._cluster)

    async def _rebuild(self, cluster: Cluster) -> None:
        """Kubelet prepares again only for a new sandbox, yet every container restart reads the CDI file."""
        for claim in list(self._ledger.claims()):
            pods = cluster.pods.using((claim.ref.namespace, claim.ref.name))
            is_live = any(pod.phase == "Running" and not pod.terminating for pod in pods)
            if is_live and not claim.foreign and self._allocator.lacks_cdi_file(claim.ref.uid):
                operation = Operation(Kind.PREPARE, Step("prepare"), claim.ref)
                with contextlib.suppress(UserError, OSError), operation.work.timed():
                    await self._allocator.replay(claim.ref.uid, operation)
                self._report(operation)

    async def _release_forgotten(self, cluster: Cluster) -> None:
        now = time.monotonic()
        unused = {
            claim.ref.uid: claim
            for claim in self._ledger.claims()
            if claim.api is Api.DRA
            and not claim.foreign
            and not cluster.pods.using((claim.ref.namespace, claim.ref.name))
        }
        self._due = {uid: self._due.get(uid, now + GRACE_SECONDS) for uid in unused}
        for uid, claim in unused.items():
            if now < self._due[uid] or still_runs(claim, self._sampler):
                continue
            with contextlib.suppress(UserError):
                found = await cluster.claims.find(claim.ref.namespace, claim.ref.name)
                self._due[uid] = now + _RECHECK_SECONDS
                record = self._ledger.records.get(uid)
                is_wanted = found and found.claim.ref.uid == uid and found.results and found.claim.pods
                if record and record.claim is claim and not is_wanted:
                    message = f"claim {claim.ref} has ended, but kubelet never released it; releasing it"
                    self._report(Notice("ClaimForgotten", message))
                    await release(self._allocator, claim, self._report)
