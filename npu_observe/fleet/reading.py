"""Lists the fleet's objects once, with the user's rights, and holds no more than a page of them whole."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from dra.kube import features
from dra.kube.client import CORE_API, RESOURCE_API, ApiError, Json, object_path
from dra.kube.objects import npugroup, npugroup_status, npunode, resourceslice
from dra.kube.objects.meta import reading
from dra.util.errors import InputError, UserError
from npu_observe.api.pod_proxy import DAEMON_LABEL
from npu_observe.cluster import snapshot
from npu_observe.cluster.access import Access
from npu_observe.controller.cached import daemons, devices, nodes, pods, waiting
from npu_observe.controller.cached.waiting import PendingPod
from npu_observe.fleet.objects import FleetObjects

_Item = TypeVar("_Item")
_LARGE_PAGE, _SMALL_PAGE = 500, 100
_MOST_EVENT_LISTS = 20
_USUAL_START_SECONDS = 5


class _Lists:
    """Lists one kind at a time, and notes what it had to leave out."""

    def __init__(self, access: Access, namespace: str) -> None:
        self._access = access
        self._namespace = namespace
        self.notes: list[str] = []

    async def all(
        self,
        path: str,
        what: str,
        parse: Callable[[Json], _Item | None],
        page: int = _SMALL_PAGE,
        **query: str,
    ) -> list[_Item] | None:
        """A kind that the server does not have is an empty list."""

        def keep(found: Json) -> _Item | None:
            try:
                with reading(path.rpartition("/")[2].removesuffix("s"), found):
                    return parse(found)
            except ApiError as error:  # one object must not cost the others their place
                self.notes.append(f"Left out: {error}")
                return None

        try:
            with self._access.if_allowed(f"list {what}"):
                return await self._access.reduced(path, keep, page, **query)
        except ApiError as error:
            if error.status != 404:
                raise
            return []
        return None

    async def in_namespace(
        self, api: str, resource: str, parse: Callable[[Json], _Item | None], **query: str
    ) -> list[_Item] | None:
        path = f"{object_path(api, 'namespaces', self._namespace)}/{resource}"
        return await self.all(path, f"{resource} in {self._namespace}", parse, _SMALL_PAGE, **query)

    async def widest(
        self, api: str, resource: str, parse: Callable[[Json], _Item | None], page: int, **query: str
    ) -> tuple[list[_Item] | None, bool]:
        """Lists all namespaces, else the user's own, and tells whether it was all."""
        found = await self.all(f"{api}/{resource}", f"{resource} in all namespaces", parse, page, **query)
        if found is not None:
            return found, True
        return await self.in_namespace(api, resource, parse, **query), False


async def read_objects(access: Access, namespace: str | None) -> FleetObjects:
    """With a namespace, other namespaces' waiting pods and groups are not read."""
    lists = _Lists(access, namespace or access.client.namespace)

    async def scoped(
        api: str, resource: str, parse: Callable[[Json], _Item | None], **query: str
    ) -> list[_Item] | None:
        if namespace:
            return await lists.in_namespace(api, resource, parse, **query)
        found, is_all = await lists.widest(api, resource, parse, _SMALL_PAGE, **query)
        if found is not None and not is_all:
            lists.notes.append(f"Only the {resource} of the namespace {access.client.namespace} are shown.")
        return found

    minor = await features.minor_version(access.client)  # alone, so that a bad server gives one error
    pods_path = f"{CORE_API}/pods"
    (
        (claims, has_all_claims),
        found_nodes,
        npu_nodes,
        slices,
        daemon_pods,
        (classes, pending, groups),
    ) = await asyncio.gather(
        lists.widest(RESOURCE_API, "resourceclaims", devices.parse_claim, _LARGE_PAGE),
        lists.all(f"{CORE_API}/nodes", "nodes", nodes.parse_node),
        lists.all(npunode.PATH, "npunodes", nodes.parse_npu_node),
        lists.all(resourceslice.PATH, "resourceslices", devices.parse_slice, _SMALL_PAGE // 2),
        lists.all(pods_path, "pods in all namespaces", daemons.parse_daemon, labelSelector=DAEMON_LABEL),
        asyncio.gather(
            lists.all(f"{RESOURCE_API}/deviceclasses", "deviceclasses", devices.parse_class),
            scoped(CORE_API, "pods", waiting.parse_pending, fieldSelector=waiting.PENDING),
            scoped(npugroup.API, npugroup.RESOURCE, npugroup_status.parse),
        ),
    )
    if found_nodes is None and npu_nodes is None and slices is None and pending is None:
        raise UserError(
            f"you may not {', or '.join(sorted(access.forbidden))}; ask for the role npu-observe-fleet-viewer"
        )
    objects = FleetObjects(
        nodes=None if found_nodes is None else {each.name: each for each in found_nodes},
        npu_nodes=None if npu_nodes is None else {each.name: each for each in npu_nodes},
        daemons=daemon_pods,
        slices=slices,
        claims=claims,
        classes=None if classes is None else {each["metadata"]["name"]: each for each in classes},
        pending=pending,
        groups=groups,
        has_all_claims=has_all_claims,
        minor=minor,
    )
    unplaced = [each for each in pending or () if not (each.node or each.gates)]
    if unplaced:
        objects.rules = await snapshot.read_taint_rules(access)
    asked = {name for each in unplaced for name, _ in each.extended}
    if any(not asked.isdisjoint(each.capacity) for each in found_nodes or ()):
        objects.loads = await lists.all(
            pods_path, "pods in all namespaces", pods.parse_load, _LARGE_PAGE, fieldSelector=pods.BOUND
        )
    is_empty = not (pending or groups or any(each.namespace == namespace for each in claims or ()))
    if namespace and is_empty and await _is_missing(access, namespace):
        lists.notes.append(f"There is no namespace {namespace}.")
    objects.events = await read_events(access, pending or ())
    objects.forbidden, objects.notes = sorted(access.forbidden), sorted(lists.notes)
    return objects


async def _is_missing(access: Access, namespace: str) -> bool:
    """A list in a namespace that does not exist is empty, and no error."""
    with access.if_allowed(f"get the namespace {namespace}"):
        return await access.client.find(object_path(CORE_API, "namespaces", namespace)) is None
    return False


async def read_events(access: Access, pending: Sequence[PendingPod]) -> dict[str, list[Json]]:
    """Only Events say why kubelet cannot prepare a claim. They are read for the pods that waited longest."""
    due = time.time() - _USUAL_START_SECONDS
    stuck = [
        each
        for each in pending
        if each.node
        and not (each.has_begun or each.failures or each.deleted)
        and (each.created_at or 0) < due
    ]
    stuck = sorted(stuck, key=lambda each: each.created_at or 0)[:_MOST_EVENT_LISTS]
    about = ({"metadata": {"namespace": each.namespace, "uid": each.uid}} for each in stuck)
    found = await asyncio.gather(*map(access.events, about))
    return (
        {}
        if "list events" in access.forbidden
        else dict(zip((each.uid for each in stuck), found, strict=True))
    )


async def selected_nodes(access: Access, selector: str) -> set[str]:
    """The API server reads the selector, so it means what it means to kubectl."""
    try:
        return set(await access.client.names(f"{CORE_API}/nodes", labelSelector=selector))
    except ApiError as error:
        if error.status == 400:
            raise InputError(f"--selector is not a label selector: {error}") from error
        if error.status == 403:
            raise UserError("--selector needs the right to list nodes") from error
        raise
