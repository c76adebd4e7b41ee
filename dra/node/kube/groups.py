"""Follows the NpuGroups of this node's pods, and no others."""

import asyncio
import json
import logging
from collections.abc import Callable, Set
from dataclasses import dataclass

from dra.kube.client import Client, Json
from dra.kube.informer import Informer
from dra.kube.objects import npugroup
from dra.model.groups import Member
from dra.policy.launcher_variables import launcher_variables
from dra.policy.rank_table import RankTableError, rank_table
from dra.util.tasks import Tasks

log = logging.getLogger(__name__)
GroupName = tuple[str, str]  # namespace and name


@dataclass(frozen=True, slots=True)
class LocalGroup:
    """What a node needs of a group. It has no members until the group is complete."""

    table: bytes
    members: dict[str, tuple[Member, dict[str, str]]]  # this node's, with their variables, by pod UID


class GroupWatches:
    """Runs one watch for each wanted group."""

    def __init__(self, client: Client, node: str, tasks: Tasks, on_change: Callable[[], None]) -> None:
        self._client = client
        self._node = node
        self._tasks = tasks
        self._on_change = on_change
        self._watches: dict[GroupName, tuple[Informer[LocalGroup], asyncio.Task[None]]] = {}

    def want(self, names: Set[GroupName]) -> None:
        for gone in self._watches.keys() - names:
            self._watches.pop(gone)[1].cancel()
        for namespace, name in names - self._watches.keys():
            watch = Informer(
                self._client,
                npugroup.collection_path(namespace),
                self._parse,
                lambda *_: self._on_change(),
                field_selector=f"metadata.name={name}",
            )
            task = self._tasks.spawn(f"watching group {namespace}/{name}", watch.run())
            self._watches[namespace, name] = watch, task

    def get(self, name: GroupName) -> LocalGroup | None:
        """Return None while the group has not been read, or does not exist."""
        return next(iter(self._watches[name][0].cache.values()), None) if name in self._watches else None

    def _parse(self, found: Json) -> LocalGroup:
        membership = npugroup.parse_membership(found)
        if not membership.complete:
            return LocalGroup(b"", {})
        try:
            table = rank_table(membership.members, membership.size)
        except RankTableError as error:
            log.warning("NpuGroup %s is marked complete, but %s", found["metadata"]["name"], error)
            return LocalGroup(b"", {})
        attempt = {"NPU_GROUP_ATTEMPT": str(membership.attempt)}
        members = {
            member.uid: (member, launcher_variables(table, member.rank) | attempt)
            for member in membership.members
            if member.node == self._node
        }
        return LocalGroup(f"{json.dumps(table, indent=1)}\n".encode(), members)
