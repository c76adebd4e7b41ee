"""Follows the cluster by watches. Every part of the controller reads from here, leader or not."""

import asyncio
import logging
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from dra.kube.client import CORE_API, RESOURCE_API, ApiError, Client, Json, object_path
from dra.kube.informer import Informer
from dra.kube.objects import npuclusterpolicy, npugroup, npugroup_status, npunode
from dra.kube.objects.npuclusterpolicy import NpuClusterPolicy
from dra.kube.objects.npugroup_status import NpuGroup
from dra.kube.objects.npunode import NpuNode
from dra.model.groups import GROUP_LABEL
from dra.util.backoff import Backoff
from dra.util.tasks import Tasks
from npu_observe.api.pod_proxy import DAEMON_LABEL
from npu_observe.controller.cached import daemons, devices, installers, nodes, owners, pods, waiting
from npu_observe.controller.cached.devices import CachedClaim, CachedSlice
from npu_observe.controller.cached.installers import CachedInstaller
from npu_observe.controller.cached.nodes import CachedNode
from npu_observe.controller.cached.owners import CachedOwner
from npu_observe.controller.cached.pods import GroupPod

log = logging.getLogger(__name__)
_Item = TypeVar("_Item")
_LARGE_OBJECTS_PER_PAGE = 50  # a decoded page is the peak of the controller's memory
_OBJECTS_PER_PAGE = 250


class Index(Generic[_Item]):
    """Finds a cache's items by a key that they share. A key with no items takes no memory."""

    def __init__(self, keys: Callable[[_Item], Iterable[Hashable]]) -> None:
        self._keys = keys
        self._items: dict[Hashable, list[_Item]] = {}

    def all(self, key: Hashable) -> list[_Item]:
        return list(self._items.get(key, ()))

    def one(self, key: Hashable) -> _Item | None:
        return self._items[key][-1] if key in self._items else None

    def update(self, before: _Item | None, after: _Item | None) -> None:
        for key in set(self._keys(before)) if before is not None else ():
            self._items[key] = [each for each in self._items[key] if each is not before]
            if not self._items[key]:
                del self._items[key]
        if after is not None:
            for key in set(self._keys(after)):
                self._items.setdefault(key, []).append(after)

    def __len__(self) -> int:
        return len(self._items)


class ClusterCaches:
    """Holds one informer for each kind of object, with indexes. Keys include the namespace."""

    def __init__(self, client: Client, namespace: str = "") -> None:
        """`namespace` is that of our own pods; by default, the client's."""
        self._client = client
        self._listeners: list[Callable[[object], None]] = []
        self._error = "the API server has not answered yet"
        self.informers: dict[str, Informer[Any]] = {}
        self.node = Index[CachedNode](lambda each: [each.name])
        self.npu_node = Index[NpuNode](lambda each: [each.name])
        self.slices_on = Index[CachedSlice](lambda each: [each.node])
        self.claim = Index[CachedClaim](lambda each: [(each.namespace, each.name)])
        self.group = Index[NpuGroup](lambda each: [(each.namespace, each.name)])
        self.pods_of = Index[GroupPod](lambda each: [(each.namespace, each.group)])
        self.pods_on = Index[GroupPod](lambda each: [each.node] if each.node else [])
        self.pods_using = Index[GroupPod](lambda each: [(each.namespace, n) for _, n in each.claims if n])
        self.owner = Index[CachedOwner](lambda each: [(each.namespace, each.ref.kind, each.ref.name)])
        self.children = Index[CachedOwner](
            lambda each: [(each.namespace, p.kind, p.name)] if each.group and (p := each.parent) else []
        )
        self.installers_on = Index[CachedInstaller](lambda each: [each.node])
        watch, large = self._watch, _LARGE_OBJECTS_PER_PAGE
        self.nodes = watch("nodes", f"{CORE_API}/nodes", nodes.parse_node, [self.node], large)
        self.npu_nodes = watch("npunodes", npunode.PATH, nodes.parse_npu_node, [self.npu_node], large)
        self.groups = watch(
            "npugroups", npugroup.collection_path(), npugroup_status.parse, [self.group], large
        )
        by_pod = [self.pods_of, self.pods_on, self.pods_using]
        path = f"{CORE_API}/pods"
        self.group_pods = watch("group-pods", path, pods.parse_group_pod, by_pod, labels=GROUP_LABEL)
        self.other_pods = watch(
            "other-pods", path, pods.parse_load, labels=f"!{GROUP_LABEL}", fields=pods.BOUND
        )
        self.pending_pods = watch("pending-pods", path, waiting.parse_pending, fields=waiting.PENDING)
        self.daemons = watch("daemon-pods", path, daemons.parse_daemon, page_size=large, labels=DAEMON_LABEL)
        path = object_path(CORE_API, "namespaces", namespace or client.namespace) + "/pods"
        self.installers = watch(
            "installer-pods",
            path,
            installers.parse_installer,
            [self.installers_on],
            labels=installers.SELECTOR,
        )
        self._policies = watch("npuclusterpolicies", npuclusterpolicy.COLLECTION_PATH, npuclusterpolicy.parse)
        by_owner = [self.owner, self.children]
        self.jobs = watch("jobs", "/apis/batch/v1/jobs", owners.parse_job, by_owner)
        path = "/apis/apps/v1/statefulsets"
        self.stateful_sets = watch("statefulsets", path, owners.parse_stateful_set, by_owner)
        self.classes = watch("deviceclasses", f"{RESOURCE_API}/deviceclasses", devices.parse_class)
        path = f"{RESOURCE_API}/resourceslices"
        self.slices = watch("resourceslices", path, devices.parse_slice, [self.slices_on], large)
        self.claims = watch(
            "resourceclaims", f"{RESOURCE_API}/resourceclaims", devices.parse_claim, [self.claim]
        )

    @property
    def cluster_policy(self) -> NpuClusterPolicy | None:
        return next((each for each in self._policies.values() if each.name == npuclusterpolicy.NAME), None)

    def subscribe(self, listener: Callable[[object], None]) -> None:
        """The listener gets the old and new versions of a changed item, and None when a watch connects."""
        self._listeners.append(listener)

    @property
    def not_current(self) -> tuple[str, ...]:
        """Says which caches may be out of date. Nothing is decided while any is."""
        if self._error:
            return (self._error,)
        return tuple(
            each.error or f"the {name} are being listed"
            for name, each in self.informers.items()
            if not each.current
        )

    async def start(self, tasks: Tasks) -> None:
        if not await self._has_dra():
            log.info("the API server has no %s, so only device plugins' chips are counted", RESOURCE_API)
            for name in ("deviceclasses", "resourceslices", "resourceclaims"):
                del self.informers[name]
        for name, informer in self.informers.items():
            tasks.keep_running(f"watching {name}", informer.run())

    async def _has_dra(self) -> bool:
        backoff = Backoff()
        while True:
            try:
                found = await self._client.find(f"{RESOURCE_API}/deviceclasses")
            except ApiError as error:
                if self._error != str(error):
                    log.warning("%s; trying again", error)
                self._error = str(error)
                await asyncio.sleep(error.pause(backoff.pause()))
            else:
                self._error = ""
                return found is not None

    def _watch(
        self,
        name: str,
        path: str,
        parse: Callable[[Json], _Item],
        indexes: Iterable[Index[_Item]] = (),
        page_size: int = _OBJECTS_PER_PAGE,
        *,
        labels: str = "",
        fields: str = "",
    ) -> dict[str, _Item]:
        def changed(before: _Item | None, after: _Item, deleted: bool) -> None:
            for index in indexes:
                index.update(before, None if deleted else after)
            if before is not None:
                self._tell(before)
            self._tell(after)

        informer = self.informers[name] = Informer(
            self._client,
            path,
            parse,
            changed,
            label_selector=labels,
            field_selector=fields,
            page_size=page_size,
            on_connect=lambda: self._tell(None),
        )
        return informer.cache

    def _tell(self, item: object) -> None:
        for listener in self._listeners:
            listener(item)
