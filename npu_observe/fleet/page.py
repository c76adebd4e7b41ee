"""Serves the fleet page and its JSON from the controller's caches. No view is made while nobody looks."""

import asyncio
import gzip
import math
import time

from aiohttp import hdrs, web

from dra.kube import features
from dra.kube.client import ApiError, Client
from dra.kube.objects.devicetaintrule import DeviceTaintRule
from npu_observe.cluster import snapshot
from npu_observe.cluster.access import Access
from npu_observe.controller.caches import ClusterCaches
from npu_observe.fleet import reading
from npu_observe.fleet.objects import FleetObjects
from npu_observe.fleet.view import fleet_view
from npu_observe.web import assets
from npu_observe.web.server import accepts_gzip

_FILES = (
    "fleet.html",
    "fleet.css",
    "fleet.js",
    "fleet_map.js",
    "page.css",
    "daemon.js",
    "dom.js",
    "icon.svg",
)
_LEAST_SECONDS = 0.5  # for which a view is served again
_REST_FACTOR = 9  # so that viewers, however many, take a tenth of the controller's time at most
_SERVER_FACTS_SECONDS = 30.0


class FleetPage:
    """Makes one view at a time, off the event loop, and shares it among all who ask."""

    def __init__(self, client: Client, caches: ClusterCaches) -> None:
        self._client = client
        self._caches = caches
        self._making: asyncio.Task[bytes] | None = None
        self._good_until = -math.inf
        self._server_facts: tuple[int, list[DeviceTaintRule]] = 0, []
        self._server_facts_until = -math.inf

    def routes(self) -> list[web.RouteDef]:
        return [*assets.routes(_FILES), web.get("/api/v1/fleet", self._fleet)]

    async def _fleet(self, request: web.Request) -> web.Response:
        if reasons := self._caches.not_current:
            return web.json_response({"error": reasons[0]}, status=503, headers=assets.HEADERS)
        if self._making is None or (self._making.done() and time.monotonic() >= self._good_until):
            self._making = asyncio.create_task(self._make())
        try:
            body = await asyncio.shield(self._making)
        except ApiError as error:
            return web.json_response({"error": str(error)}, status=503, headers=assets.HEADERS)
        headers = dict(assets.HEADERS)
        if accepts_gzip(request.headers.get(hdrs.ACCEPT_ENCODING, "")):
            headers[hdrs.CONTENT_ENCODING] = "gzip"
        else:
            body = gzip.decompress(body)
        return web.Response(body=body, content_type="application/json", headers=headers)

    async def _make(self) -> bytes:
        cost = 0.0
        try:
            objects, now = await self._objects(), time.time()
            body, cost = await asyncio.to_thread(_encoded, objects, now)
            return body
        finally:
            self._good_until = time.monotonic() + max(_LEAST_SECONDS, _REST_FACTOR * cost)

    async def _objects(self) -> FleetObjects:
        """Copies the caches, whose items never change, so that another thread may read them."""
        caches, access = self._caches, Access(self._client)
        if time.monotonic() >= self._server_facts_until:
            self._server_facts = (
                await features.minor_version(self._client),
                await snapshot.read_taint_rules(access),
            )
            self._server_facts_until = time.monotonic() + _SERVER_FACTS_SECONDS
        events = await reading.read_events(access, list(filter(None, caches.pending_pods.values())))
        return FleetObjects(
            nodes={each.name: each for each in caches.nodes.values()},
            npu_nodes={each.name: each for each in caches.npu_nodes.values()},
            daemons=list(filter(None, caches.daemons.values())),
            slices=list(caches.slices.values()),
            claims=list(caches.claims.values()),
            classes={each["metadata"]["name"]: each for each in caches.classes.values()},
            pending=list(filter(None, caches.pending_pods.values())),
            groups=list(caches.groups.values()),
            loads=[
                *caches.other_pods.values(),
                *(p.load for p in caches.group_pods.values() if not p.finished),
            ],
            minor=self._server_facts[0],
            rules=self._server_facts[1],
            events=events,
            forbidden=access.forbidden,
        )


def _encoded(objects: FleetObjects, now: float) -> tuple[bytes, float]:
    """Also returns the processor time that it took."""
    began = time.thread_time()
    body = gzip.compress(fleet_view(objects, now).as_json().encode(), compresslevel=1)
    return body, time.thread_time() - began


def routes(client: Client, caches: ClusterCaches) -> list[web.RouteDef]:
    return FleetPage(client, caches).routes()
