"""Defines the HTTP routes of the page and its API. All are GETs that change nothing."""

import json
from collections.abc import Callable

from aiohttp import web

from dra.model.node import NodeState
from npu_observe.api import allocations
from npu_observe.api.history import history_document, known_devices, named_device
from npu_observe.api.node import node_document
from npu_observe.attribution.snapshot import SnapshotCache
from npu_observe.history.observer import HistoryObserver
from npu_observe.tracing.observer import TraceObserver
from npu_observe.tracing.spans import is_reportable
from npu_observe.web import assets

_FILES = (
    "index.html",
    "page.css",
    "page.js",
    "dom.js",
    "daemon.js",
    "filter.js",
    "chips.js",
    "history.js",
    "allocations.js",
    "waterfalls.js",
    "icon.svg",
)


def _known(value: object) -> object:
    """The value with null for each NaN, infinity or huge number: one would make a browser refuse it all."""
    if isinstance(value, dict):
        return {key: _known(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_known(each) for each in value]
    return None if isinstance(value, int | float) and not is_reportable(value) else value


def _json(document: object, status: int = 200) -> web.Response:
    text = json.dumps(_known(document), separators=(",", ":"))
    return web.json_response(text=text, status=status, headers=assets.HEADERS)


def _limit(request: web.Request) -> int | None:
    limit = request.query.get("limit")
    if limit is not None and not (limit.isascii() and limit.isdigit() and len(limit) < 10):
        text = json.dumps({"error": "limit must be a whole number"})
        raise web.HTTPBadRequest(text=text, content_type="application/json", headers=assets.HEADERS)
    return None if limit is None else int(limit)


def routes(
    state: Callable[[], NodeState], tracer: TraceObserver, history: HistoryObserver, snapshots: SnapshotCache
) -> list[web.RouteDef]:
    async def node(request: web.Request) -> web.Response:
        return _json(node_document(snapshots.between_rounds(state())))

    async def recent(request: web.Request) -> web.Response:
        listed = tracer.recent(_limit(request))
        return _json({"allocations": [allocations.summary(each, tracer) for each in listed]})

    async def allocation(request: web.Request) -> web.Response:
        found = tracer.find(request.match_info["trace_id"].lower())
        if found is None:
            return _json({"error": "no recent allocation has that trace id"}, 404)
        return _json(allocations.summary(found, tracer) | {"waterfalls": allocations.waterfalls(found)})

    async def entries(request: web.Request) -> web.Response:
        given, device, now = request.query.get("device"), None, state()
        if given is not None and not (device := named_device(given, known := known_devices(history, now))):
            problem = f"no chip is named {given[:64]}; {now.name} has {', '.join(known) or 'none'}"
            return _json({"error": problem}, 404)
        return _json(history_document(history, now, device, _limit(request)))

    return [
        *assets.routes(_FILES),
        web.get("/api/v1/node", node),
        web.get("/api/v1/history", entries),
        web.get("/api/v1/allocations", recent),
        web.get("/api/v1/allocations/{trace_id}", allocation),
    ]
