"""Rebuilds the files and vNPUs that a running claim has lost."""

import contextlib

from dra.allocation.allocator import Allocator
from dra.model.devices import Mode
from dra.model.reports import Operation, OperationKind, Step
from dra.node.context import NodeContext
from dra.node.kube.informers import NodeInformers
from dra.util.errors import UserError

REPAIR_AGAIN_SECONDS = 30.0


class ClaimRepair:
    """Repairs running claims. Kubelet prepares only for a new sandbox, not for a container's restart."""

    def __init__(self, node: NodeContext, allocator: Allocator, informers: NodeInformers) -> None:
        self._node = node
        self._allocator = allocator
        self._informers = informers
        self._unchecked = set(node.store.records)  # their files may have gone while the daemon was down
        self._repair_at: dict[str, float] = {}

    async def sweep(self) -> None:
        if not self._informers.pods.watch.current:
            return
        now, records = self._node.clock.monotonic(), self._node.store.records
        self._repair_at = {uid: at for uid, at in self._repair_at.items() if at > now}
        self._unchecked = {
            uid
            for uid in self._unchecked
            if uid in records and self._allocator.lacks_files(records[uid].claim)
        }
        for uid in self._unchecked | set(filter(self._lost_a_vnpu, records)):
            record = records.get(uid)
            if (
                record is None
                or record.releasing
                or uid in self._repair_at
                or uid in self._node.store.tentative
            ):
                continue
            pods = self._informers.pods.using((record.claim.ref.namespace, record.claim.ref.name))
            if any(pod.phase == "Running" and not pod.terminating for pod in pods):
                self._repair_at[uid] = now + REPAIR_AGAIN_SECONDS
                self._unchecked.add(uid)
                operation = Operation(OperationKind.PREPARE, Step("prepare"), record.claim.ref)
                with contextlib.suppress(UserError, OSError), operation.work.timed():
                    if await self._allocator.replay(uid, operation) is None:
                        continue  # its files were missing because an unprepare was under way
                self._node.report(operation)

    def _lost_a_vnpu(self, uid: str) -> bool:
        record = self._node.store.records[uid]
        for share in record.claim.shares:
            if share.mode is Mode.HARD and not share.admin and share.device in record.vnpu_devices:
                vnpus, asked_at = self._node.sampler.last_vnpus.get(share.device, ((), 0.0))
                if asked_at > self._node.store.changed_at[share.device] and all(
                    v.id != share.vnpu_id for v in vnpus
                ):
                    return True
        return False
