"""Serves enough of the Kubernetes API from memory for the demo and the tests.

It has the real server's awkward habits. One contract test runs against both to keep it so.
"""

import asyncio
import contextlib
import copy
import json
import re
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Middleware

from dra.kube.client import Json
from npu_observe.demo import api_rules

_HISTORY = 256  # changes that a watch can still resume from; Events are kept no longer either
_PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+)(?=/))?/?([^/]*)/?([^/]*)/?([^/]*)")


def _status(code: int, message: str) -> Json:
    return {"kind": "Status", "status": "Failure", "code": code, "message": message}


def refusal(status: int, message: str) -> web.Response:
    return web.json_response(_status(status, message), status=status)


def _line(change: str, item: Json, **more: object) -> bytes:
    return json.dumps({"type": change, "object": item, **more}).encode() + b"\n"


def _is_selected(item: Json | None, namespace: str, query: Mapping[str, str]) -> bool:
    if item is None or namespace not in ("", item["metadata"].get("namespace")):
        return False
    return api_rules.is_selected(item, query.get("fieldSelector", ""), query.get("labelSelector", ""))


class FakeApiServer:
    """Holds objects of any resource as they were written, and lists, watches and changes them."""

    def __init__(self, middlewares: Sequence[Middleware] = ()) -> None:
        self.objects: defaultdict[str, dict[tuple[str, str], Json]] = defaultdict(dict)
        self.version = {"major": "1", "minor": "35"}
        self._revision = 1
        self._compacted = 0  # no watch or list can go on from before this revision
        self._history: deque[tuple[int, str, bytes]] = deque()
        self._watchers: dict[asyncio.Queue[bytes], tuple[str, str, Mapping[str, str]]] = {}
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
        """Sends the line as it is, whatever the selectors. An empty line ends the watch."""
        for queue, (watched, _, _) in self._watchers.items():
            if resource in (None, watched):
                queue.put_nowait(line)

    def compact(self) -> None:
        """Forgets past changes, as etcd does every few minutes."""
        self._revision = self._compacted = self._revision + 1
        self._history.clear()

    def put(self, resource: str, item: Json) -> Json:
        item = copy.deepcopy(item)
        metadata = item["metadata"]
        metadata.setdefault("name", metadata.get("generateName", "") + uuid.uuid4().hex[:8])
        stored, key = self.objects[resource], (metadata.get("namespace", ""), metadata["name"])
        before = stored.get(key)
        metadata.setdefault("uid", before["metadata"]["uid"] if before else str(uuid.uuid4()))
        metadata.setdefault("creationTimestamp", time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()))
        if before and before["metadata"]["uid"] != metadata["uid"]:  # another object has taken the name
            self.delete(resource, key[1], key[0])
        if resource in ("npunodes", "npuclusterpolicies"):
            old = stored.get(key, {"metadata": {"generation": 0}, "spec": 0})
            metadata["generation"] = old["metadata"]["generation"] + (item.get("spec") != old.get("spec"))
        self._announce("MODIFIED", resource, item, stored.get(key))
        stored[key] = item
        if resource == "events" and len(stored) > _HISTORY:
            del stored[next(iter(stored))]
        return item

    def delete(self, resource: str, name: str, namespace: str = "") -> None:
        if item := self.objects[resource].pop((namespace, name), None):
            self._announce("DELETED", resource, item, item)

    def _announce(self, change: str, resource: str, item: Json, before: Json | None) -> None:
        self._revision += 1
        item["metadata"]["resourceVersion"] = str(self._revision)
        record = _line(change, api_rules.as_served(resource, item), before=before)
        self._history.append((self._revision, resource, record))
        if len(self._history) > _HISTORY:
            self._compacted = self._history.popleft()[0]
        for queue, (watched, _, _) in self._watchers.items():
            if watched == resource:
                self._deliver(record, queue)

    def _deliver(self, record: bytes, queue: asyncio.Queue[bytes]) -> None:
        """To a watch, an object that comes to match its selectors is added, and the reverse."""
        change, (_, namespace, query) = json.loads(record), self._watchers[queue]
        was_selected = _is_selected(change["before"], namespace, query)
        if change["type"] != "DELETED" and _is_selected(change["object"], namespace, query):
            queue.put_nowait(_line("MODIFIED" if was_selected else "ADDED", change["object"]))
        elif was_selected:
            version = {"metadata": {"resourceVersion": change["object"]["metadata"]["resourceVersion"]}}
            last = change["object"] if change["type"] == "DELETED" else change["before"]
            queue.put_nowait(_line("DELETED", api_rules.merge_patch(last, version)))

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if request.path == "/version":
            return web.json_response(self.version)
        if not (match := _PATH.fullmatch(request.path)):
            return refusal(404, "the server could not find the requested resource")
        namespace, resource, name, subresource = match.groups("")
        if resource == "selfsubjectreviews":
            return web.json_response({"status": {"userInfo": {"username": "demo"}}}, status=201)
        if not name and request.method == "POST":
            return self._create(request, resource, namespace, await request.json())
        if not name and "watch" in request.query:
            return await self._watch(request, resource, namespace)
        if not name:
            return self._list(request.query, resource, namespace)
        body = await request.json() if request.can_read_body else {}
        item = self.objects[resource].get((namespace, name))
        if item is None:
            return refusal(404, f'{resource} "{name}" not found')
        is_update = request.method in ("PUT", "PATCH")
        expected = body.get("metadata" if is_update else "preconditions", {})
        expected = body.get("deleteOptions", {}).get("preconditions", expected)
        if any(expected.get(key) not in (None, item["metadata"][key]) for key in ("uid", "resourceVersion")):
            return refusal(409, f'Operation cannot be fulfilled on {resource} "{name}": it has been modified')
        if is_update:
            new = api_rules.merge_patch(item, body) if request.method == "PATCH" else body
            rest, status = (item, new) if subresource == "status" else (new, item)
            if resource == "pods":  # a write of a pod's status may change its metadata too
                rest = rest | {"metadata": new["metadata"]}
            new = api_rules.merge_patch(rest, {"status": None})
            return self._write(
                request, resource, new | {key: status[key] for key in {"status"} & status.keys()}
            )
        if request.method != "GET" and "dryRun" not in request.query:  # a deletion or an eviction
            self.delete(resource, name, namespace)
        return web.json_response(api_rules.as_served(resource, item))

    def _create(self, request: web.Request, resource: str, namespace: str, item: Json) -> web.Response:
        if (namespace, name := item["metadata"].get("name")) in self.objects[resource]:
            return refusal(409, f'{resource} "{name}" already exists')
        defaults = {"metadata": {"namespace": namespace or None}, "status": None}
        return self._write(request, resource, api_rules.merge_patch(item, defaults))

    def _write(self, request: web.Request, resource: str, item: Json) -> web.Response:
        if violation := api_rules.violation(resource, item, int(self.version["minor"].rstrip("+"))):
            return refusal(422, violation)
        stored = item if "dryRun" in request.query else self.put(resource, item)
        status = 201 if request.method == "POST" else 200
        return web.json_response(api_rules.as_served(resource, stored), status=status)

    def _list(self, query: Mapping[str, str], resource: str, namespace: str) -> web.Response:
        """Later pages keep the first one's version, but show objects as they are now."""
        revision, *after = json.loads(query["continue"]) if "continue" in query else [self._revision]
        if revision < self._compacted:
            return refusal(410, "the provided continue parameter is too old")
        stored = self.objects[resource]
        keys = [
            key
            for key in sorted(stored)
            if key > tuple(after) and _is_selected(stored[key], namespace, query)
        ]
        page = keys[: int(query.get("limit", 0)) or None]
        metadata = {"resourceVersion": str(revision)}
        if len(page) < len(keys):
            metadata["continue"] = json.dumps([revision, *page[-1]])
        items = [api_rules.as_served(resource, stored[key]) for key in page]
        return web.json_response({"metadata": metadata, "items": items})

    async def _watch(self, request: web.Request, resource: str, namespace: str) -> web.StreamResponse:
        queue: asyncio.Queue[bytes] = asyncio.Queue()
        self._watchers[queue] = (resource, namespace, request.query)
        since = int(request.query.get("resourceVersion") or 0)
        if not since:
            for item in self.objects[resource].values():
                self._deliver(_line("ADDED", api_rules.as_served(resource, item), before=None), queue)
        elif since < self._compacted:  # the answer is still 200
            queue.put_nowait(_line("ERROR", _status(410, f"too old resource version: {since}")))
            queue.put_nowait(b"")
        else:
            for revision, changed, record in self._history:
                if changed == resource and revision > since:
                    self._deliver(record, queue)

        began_at = self._revision

        def end() -> None:
            if "allowWatchBookmarks" in request.query and self._revision > began_at:
                queue.put_nowait(_line("BOOKMARK", {"metadata": {"resourceVersion": str(self._revision)}}))
            queue.put_nowait(b"")

        timer = asyncio.get_running_loop().call_later(int(request.query.get("timeoutSeconds", 300)), end)
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                while line := await queue.get():
                    await response.write(line)
        finally:
            timer.cancel()
            del self._watchers[queue]
        return response
