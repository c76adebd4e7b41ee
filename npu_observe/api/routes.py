"""Defines the HTTP routes of the page and its API. All are GETs that change nothing."""

import functools
import json
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from dra.model.node import NodeState
from npu_observe.api import allocations
from npu_observe.api.history import history_document, known_devices, named_device
from npu_observe.api.node import node_document
from npu_observe.attribution.snapshot import SnapshotCache
from npu_observe.history.observer import HistoryObserver
from npu_observe.tracing.observer import TraceObserver
from npu_observe.tracing.spans import is_reportable

_ASSETS = {
    "index.html": "text/html",
    "page.css": "text/css",
    "page.js": "text/javascript",
    "dom.js": "text/javascript",
    "daemon.js": "text/javascript",
    "filter.js": "text/javascript",
    "chips.js": "text/javascript",
    "history.js": "text/javascript",
    "allocations.js": "text/javascript",
    "waterfalls.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_HEADERS = {
    # Trusted Types makes the browser itself refuse to parse a string as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@functools.cache
def _asset(name: str) -> bytes:
    return (Path(__file__).parents[1] / "web/static" / name).read_bytes()


def _known(value: object) -> object:
    """The value with null for each NaN, infinity or huge number: one would make a browser refuse it all."""
    if isinstance(value, dict):
        return {key: _known(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_known(each) for each in value]
    return None if isinstance(value, int | float) and not is_reportable(value) else value


def _json(document: object, status: int = 200) -> web.Response:
    text = json.dumps(_known(document), separators=(",", ":"))
    return web.json_response(text=text, status=status, headers=_HEADERS)


def _limit(request: web.Request) -> int | None:
    limit = request.query.get("limit")
    if limit is not None and not (limit.isascii() and limit.isdigit() and len(limit) < 10):
        text = json.dumps({"error": "limit must be a whole number"})
        raise web.HTTPBadRequest(text=text, content_type="application/json", headers=_HEADERS)
    return None if limit is None else int(limit)


def routes(
    state: Callable[[], NodeState], tracer: TraceObserver, history: HistoryObserver, snapshots: SnapshotCache
) -> list[web.RouteDef]:
    async def asset(request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in _ASSETS:
            raise web.HTTPNotFound
        return web.Response(body=_asset(name), content_type=_ASSETS[name], charset="utf-8", headers=_HEADERS)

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
        web.get("/", asset),
        web.get("/assets/{name}", asset),
        web.get("/api/v1/node", node),
        web.get("/api/v1/history", entries),
        web.get("/api/v1/allocations", recent),
        web.get("/api/v1/allocations/{trace_id}", allocation),
    ]
