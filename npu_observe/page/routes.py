"""HTTP routes of the page and its API. All are GETs that read memory."""

from collections.abc import Callable

from aiohttp import web

from dra.model.node import NodeState
from npu_observe.tracing.tracer import Tracer


def routes(state: Callable[[], NodeState], tracer: Tracer) -> list[web.RouteDef]:
    async def allocations(request: web.Request) -> web.Response:
        recent = [{"trace_id": entry.trace_id, "state": entry.state} for entry in tracer.recent()]
        return web.json_response({"node": state().name, "allocations": recent})

    return [web.get("/api/v1/allocations", allocations)]
