"""Just enough of an API server for one node's daemon: objects in memory, with lists and watches."""

import asyncio
import contextlib
import copy
import itertools
import json
import uuid
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Middleware

from dra.kube.client import Json

_HISTORY = 256  # changes that a watch can still resume from; Events are kept no longer either


def refusal(status: int, message: str) -> web.Response:
    return web.json_response({"kind": "Status", "code": status, "message": message}, status=status)


class FakeApiServer:
    def __init__(self, middlewares: Sequence[Middleware] = ()) -> None:
        self.objects: defaultdict[str, dict[tuple[str, str], Json]] = defaultdict(dict)
        self.version = {"major": "1", "minor": "35"}
        self._versions = itertools.count(1)
        self._history: deque[tuple[int, str, bytes]] = deque(maxlen=_HISTORY)
        self._watchers: dict[asyncio.Queue[bytes], str] = {}
        app = web.Application(middlewares=middlewares)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)

    async def start(self, kubeconfig: Path) -> None:
        """Listen on loopback, and write a kubeconfig that leads here."""
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        config = {
            "clusters": [
                {"name": "demo", "cluster": {"server": f"http://127.0.0.1:{self._runner.addresses[0][1]}"}}
            ],
            "users": [{"name": "demo", "user": {}}],
            "contexts": [{"name": "demo", "context": {"cluster": "demo", "user": "demo"}}],
            "current-context": "demo",
        }
        kubeconfig.write_text(json.dumps(config))

    async def stop(self) -> None:
        self.tell_watchers(b"")
        await self._runner.cleanup()

    def tell_watchers(self, line: bytes, resource: str | None = None) -> None:
        """An empty line ends the watch."""
        for queue, watched in self._watchers.items():
            if resource in (None, watched):
                queue.put_nowait(line)

    def put(self, resource: str, item: Json) -> Json:
        item = copy.deepcopy(item)
        metadata = item["metadata"]
        metadata.setdefault("uid", str(uuid.uuid4()))
        metadata.setdefault("name", metadata.get("generateName", "") + metadata["uid"][:5])
        stored, key = self.objects[resource], (metadata.get("namespace", ""), metadata["name"])
        self._announce("MODIFIED" if key in stored else "ADDED", resource, item)
        stored[key] = item
        if resource == "events" and len(stored) > _HISTORY:
            del stored[next(iter(stored))]
        return item

    def delete(self, resource: str, name: str, namespace: str = "") -> None:
        if item := self.objects[resource].pop((namespace, name), None):
            self._announce("DELETED", resource, item)

    def _announce(self, change: str, resource: str, item: Json) -> None:
        version = next(self._versions)
        item["metadata"]["resourceVersion"] = str(version)
        line = json.dumps({"type": change, "object": item}).encode() + b"\n"
        self._history.append((version, resource, line))
        self.tell_watchers(line, resource)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if request.path == "/version":
            return web.json_response(self.version)
        parts = request.path.partition("/v1/")[2].split("/")
        namespace, parts = (parts[1], parts[2:]) if parts[0] == "namespaces" else ("", parts)
        resource, name = parts[0], parts[1] if len(parts) > 1 else ""
        if not name and request.method == "POST":
            body = await request.json()
            return web.json_response(
                body if "dryRun" in request.query else self.put(resource, body), status=201
            )
        if not name and "watch" in request.query:
            return await self._watch(request, resource)
        if not name:
            listing = {"items": list(self.objects[resource].values())}
            return web.json_response({**listing, "metadata": {"resourceVersion": str(next(self._versions))}})
        item = self.objects[resource].get((namespace, name))
        if item is None:
            return refusal(404, f'{resource} "{name}" not found')
        if request.method == "PUT":
            item = self.put(resource, await request.json())
        elif request.method == "PATCH":
            item["metadata"].setdefault("labels", {}).update((await request.json())["metadata"]["labels"])
            item = self.put(resource, item)
        elif request.method != "GET":  # a deletion or an eviction
            self.delete(resource, name, namespace)
        return web.json_response(item)

    async def _watch(self, request: web.Request, resource: str) -> web.StreamResponse:
        queue: asyncio.Queue[bytes] = asyncio.Queue()
        since = int(request.query.get("resourceVersion") or 0)
        if len(self._history) == _HISTORY and since < self._history[0][0]:
            return refusal(410, "too old resource version")
        for version, changed, line in self._history:
            if changed == resource and version > since:
                queue.put_nowait(line)
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        self._watchers[queue] = resource
        try:
            with contextlib.suppress(TimeoutError, ConnectionError):
                async with asyncio.timeout(int(request.query.get("timeoutSeconds", 300))):
                    await response.prepare(request)
                    while line := await queue.get():
                        await response.write(line)
        finally:
            del self._watchers[queue]
        return response
