"""Gives each pod of a group its rank table."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from dra.allocation.allocator import Allocator
from dra.allocation.group_files import GroupContent, GroupFiles
from dra.hardware.host import cgroups
from dra.model.claims import Api, Claim
from dra.model.pods import Container, Pod
from dra.model.reports import Event
from dra.node.context import NodeContext
from dra.node.kube.groups import GroupWatches, LocalGroup
from dra.node.kube.informers import NodeInformers
from dra.util.tasks import Signal

log = logging.getLogger(__name__)
_RETRY_SECONDS = 5.0


class RankTableController:
    """Writes a table when the pod's group is complete, and withdraws it when that is no longer so."""

    def __init__(
        self,
        node: NodeContext,
        informers: NodeInformers,
        allocator: Allocator,
        files: GroupFiles,
        pods_of: Callable[[Claim], list[Pod]],
        proc: Path,
    ) -> None:
        self._node = node
        self._pods = informers.pods
        self._allocator = allocator
        self._files = files
        self._pods_of = pods_of
        self._proc = proc
        self.wake = Signal()
        self._groups = GroupWatches(informers.client, node.options.node_name, node.tasks, self.wake)
        self._written: dict[str, GroupContent] = {}  # by claim UID
        self._users: dict[str, tuple[int, int] | None] = {}  # by container id
        self._failing: set[str] = set()

    async def run(self) -> None:
        while True:
            await self.wake.wait(_RETRY_SECONDS)
            if self._pods.watch.current:
                await self._find_users()
                self._reconcile()

    def _group_pods(self) -> list[Pod]:
        return [pod for pod in self._pods.by_uid.values() if pod.group and not pod.finished]

    async def _find_users(self) -> None:
        """A pod's spec does not name the user that its image chose, but the host sees the process."""
        containers = (each for pod in self._group_pods() for each in pod.containers)
        ids = {each.id for each in containers if each.id and each.running and each.user is None}
        if new := ids - self._users.keys():
            self._users |= dict.fromkeys(new) | await asyncio.to_thread(
                cgroups.container_users, self._proc, new
            )
        self._users = {each: self._users[each] for each in ids}

    def _reconcile(self) -> None:
        """This never awaits, so no prepare or unprepare can come between its look and its write."""
        groups = {(pod.namespace, pod.group) for pod in self._group_pods() if pod.group}
        self._groups.want(groups)
        records, failing = self._node.store.records, set()
        self._written = {uid: content for uid, content in self._written.items() if uid in records}
        present = set(self._files.uids())
        may_lack_files = groups or self._node.options.api is not Api.DRA
        for uid in present | records.keys() if may_lack_files else present:
            record = records.get(uid)
            try:
                if record is None:
                    self._files.remove(uid)
                elif not record.releasing and uid in present:
                    self._update(record.claim)
                elif not record.releasing and not self._allocator.is_changing(uid):
                    # The directory was lost, and a container that restarts needs it.
                    self._files.prepare(
                        record.claim, [p for p in self._pods_of(record.claim) if not p.terminating]
                    )
            except OSError as error:
                failing.add(uid)
                if uid not in self._failing:
                    pods = tuple(self._pods_of(record.claim)) if record else ()
                    message = f"cannot update the rank table of claim {uid}: {error.strerror}; trying again"
                    self._node.report(Event("RankTableNotWritten", message, pods=pods))
        self._failing = failing

    def _update(self, claim: Claim) -> None:
        uid, pods = claim.ref.uid, self._pods_of(claim)
        pod = pods[0] if len(pods) == 1 else None  # pods that share a claim cannot have a rank each
        group = self._groups.get((pod.namespace, pod.group)) if pod and pod.group else None
        written_for = self._files.written_for(uid)
        if pod and written_for == pod.uid and (group is None or pod.terminating):
            return  # it keeps its table without the controller, and while it saves its work
        content = self._content(claim, pod, group) if pod and group and not pod.terminating else None
        if content is None:
            self._written.pop(uid, None)
            self._files.withdraw(uid)
        elif written_for != content.pod_uid or self._written.get(uid) != content:
            self._files.write(uid, content)
            self._written[uid] = content
            log.info("claim %s has its rank table", claim.ref)

    def _content(self, claim: Claim, pod: Pod, group: LocalGroup) -> GroupContent | None:
        if pod.uid not in group.members:
            return None
        member, variables = group.members[pod.uid]
        return GroupContent(
            pod_uid=pod.uid,
            pod_ip=member.pod_ip or "",
            table=group.table,
            variables=variables,
            owner=self._owner(claim, pod),
        )

    def _owner(self, claim: Claim, pod: Pod) -> tuple[int, int] | None:
        holders = [each for each in pod.containers if _holds(each, claim)]
        container = next((each for each in holders if not each.init), next(iter(holders), None))
        if container is None:
            return None
        owner = (container.user, 0) if container.user is not None else self._users.get(container.id or "")
        return owner and (owner[0], owner[1] if pod.fs_group is None else pod.fs_group)


def _holds(container: Container, claim: Claim) -> bool:
    if claim.api is Api.DRA:
        return any(use.claim == claim.ref.name for use in container.claims)
    return container.name == claim.ref.name.rpartition("/")[2]
