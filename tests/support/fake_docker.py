"""A stand-in for the Docker Engine API, for what is slow or rare on the real one of tests/e2e."""

import asyncio
import json
import time
from datetime import UTC, datetime

from aiohttp import web

from tests.support.snapshots import digest

NEVER = "0001-01-01T00:00:00Z"


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


class FakeDocker:
    def __init__(self, socket):
        self.socket = socket
        self.containers, self.calls, self._kills = {}, [], []
        self.refused_starts = 0
        self.before_stop = lambda name: None  # what happens while a stop waits for a busy engine
        self.may_end = asyncio.Event()  # clear it, and containers take their time to stop
        self.may_end.set()

    async def start(self):
        app = web.Application()
        app.router.add_get("/containers/json", self._list)
        app.router.add_get("/events", self._events)
        app.router.add_get("/info", self._info)
        app.router.add_route("*", "/containers/{id}/{verb}", self._one)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01)
        await self._runner.setup()
        self.socket.parent.mkdir(parents=True, exist_ok=True)
        await web.UnixSite(self._runner, str(self.socket)).start()
        return self

    async def stop(self):
        await self._runner.cleanup()

    def run(self, name, *cdi, env=None, labels=None, nodes=(), **host):
        """Docker writes null for an empty list."""
        requests = [{"Driver": "cdi", "DeviceIDs": [f"npu.huawei.com/npu={each}"]} for each in cdi]
        devices = [{"PathOnHost": path, "PathInContainer": path} for path in nodes]
        self.containers[digest(name)] = {
            "Id": digest(name),
            "Name": f"/{name}",
            "State": {"Pid": 0, "Paused": False, "FinishedAt": NEVER},
            "Config": {"Env": env, "Labels": labels},
            "HostConfig": {"DeviceRequests": requests or None, "Devices": devices or None, **host},
        }
        self.begin(name)

    def state(self, name):
        return self.containers[digest(name)]["State"]

    def begin(self, name):
        self.state(name).update(Running=True, Status="running", StartedAt=_now())

    def signal(self, name):
        actor = {"ID": digest(name), "Attributes": {"signal": "15"}}
        self._kills.append({"Actor": actor, "timeNano": time.time_ns()})

    def end(self, name):
        self.state(name).update(Running=False, Status="exited", FinishedAt=_now())

    def remove(self, name):
        del self.containers[digest(name)]

    def _can_join(self, mode):
        kind, _, owner = mode.partition(":")
        return kind != "container" or self.containers[owner]["State"]["Running"]

    async def _info(self, request):
        return web.json_response({"CDISpecDirs": []})

    async def _list(self, request):
        running = [{"Id": key} for key, each in self.containers.items() if each["State"]["Running"]]
        return web.json_response(running)

    async def _events(self, request):
        [wanted], since = json.loads(request.query["filters"])["container"], float(request.query["since"])
        events = [e for e in self._kills if e["Actor"]["ID"] == wanted and e["timeNano"] / 1e9 >= since]
        return web.Response(text="".join(json.dumps(each) + "\n" for each in events))

    async def _one(self, request):
        found, verb = self.containers.get(request.match_info["id"]), request.match_info["verb"]
        if found is None:
            return web.json_response({"message": "No such container"}, status=404)
        if verb == "json":
            return web.json_response(found)
        name = found["Name"][1:]
        self.calls.append(f"{verb} {name}")
        if verb == "stop":
            self.before_stop(name)
        if found["State"]["Running"] == (verb == "start"):
            return web.Response(status=304)
        if verb == "stop":
            self.signal(name)
            await self.may_end.wait()
            self.end(name)
        elif not self._can_join(found["HostConfig"].get("NetworkMode", "")):
            return web.json_response(
                {"message": "cannot join network of a non running container"}, status=409
            )
        elif self.refused_starts:
            self.refused_starts -= 1
            return web.json_response({"message": "port is already allocated"}, status=500)
        else:
            self.begin(name)
        return web.Response(status=204)
