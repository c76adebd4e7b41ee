"""A client of the Docker Engine API. Its paths have no version, so each engine answers in its own."""

import json
import time
from datetime import datetime
from typing import Any

import aiohttp

from dra.hardware.host import cgroups
from dra.model.container_edits import DeviceNode
from dra.model.containers import (
    ContainerRef,
    ContainerState,
    RunningContainer,
    RuntimeName,
    StoppedContainer,
    StopPhase,
)
from dra.runtimes import base
from dra.runtimes.base import ContainerRuntime, NotRestartableError, RuntimeRefusedError

NAMESPACE = "docker"
_LONGEST_GRACE_SECONDS = 3600  # for --stop-timeout -1, which waits for ever
_STOP_ARRIVES_SECONDS = 0.5
_SIGKILL = "9"
_JOINS = "container:"  # Docker stores an id after it, even if a name was given
_SWARM_LABEL = "com.docker.swarm.task.id"
_Json = dict[str, Any]


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


class Docker(ContainerRuntime):
    """Docker's own stop suspends a restart policy, and its start resumes it."""

    name = RuntimeName.DOCKER

    async def _call(
        self, method: str, path: str, seconds: float = base.CALL_SECONDS, **query: str
    ) -> tuple[int, bytes]:
        connector, timeout = aiohttp.UnixConnector(str(self.socket)), aiohttp.ClientTimeout(seconds)
        try:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
                session.request(
                    method, f"http://localhost{path}", params=query, allow_redirects=False
                ) as response,
            ):
                status, body = response.status, await response.read()
        except TimeoutError as error:
            raise self._down(f"no answer in {seconds:g} s") from error
        except (aiohttp.ClientError, OSError) as error:
            raise self._down(getattr(error, "strerror", None) or type(error).__name__) from error
        if status >= 400 and not (status == 404 and method == "GET"):
            with self._reading():
                raise RuntimeRefusedError(f"docker: {json.loads(body)['message']}")
        return status, body

    async def _inspect(self, container_id: str) -> _Json | None:
        status, body = await self._call("GET", f"/containers/{container_id}/json")
        return None if status == 404 else dict(json.loads(body))

    async def running(self) -> list[RunningContainer]:
        with self._reading():
            listed = json.loads((await self._call("GET", "/containers/json"))[1])
            found = [await self._inspect(each["Id"]) for each in listed]
            return [self._container(each) for each in found if each and each["State"]["Running"]]

    async def cdi_directories(self) -> list[str]:
        with self._reading():
            return list(json.loads((await self._call("GET", "/info"))[1]).get("CDISpecDirs") or ())

    def _container(self, found: _Json) -> RunningContainer:
        state, config, host = found["State"], found["Config"], found["HostConfig"]
        inode = cgroups.mount_namespace(state["Pid"], self._proc)
        requests = (each for each in host.get("DeviceRequests") or () if each.get("Driver") == "cdi")
        modes = (host.get(f"{kind}Mode") or "" for kind in ("Network", "Pid", "Ipc"))
        return RunningContainer(
            ref=ContainerRef(self.name, NAMESPACE, found["Name"].lstrip("/"), found["Id"], inode),
            run=state["StartedAt"],
            started_at=_seconds(state["StartedAt"]),
            cdi_devices=tuple(name for each in requests for name in each.get("DeviceIDs") or ()),
            nodes=tuple(DeviceNode(d["PathInContainer"], d["PathOnHost"]) for d in host.get("Devices") or ()),
            env=base.variables(config.get("Env")),
            kubernetes=base.POD_LABEL in (config.get("Labels") or {}),
            joins=frozenset(each.removeprefix(_JOINS) for each in modes if each.startswith(_JOINS)),
        )

    async def _signals(self, container_id: str, since: float) -> list[tuple[str, float]]:
        """Return the signals sent through Docker, with their times. It keeps only its latest events."""
        filters = json.dumps({"container": [container_id], "event": ["kill"]})
        until = max(time.time() - 0.001, 0)  # with a time in the future, Docker would wait for it
        times = {"since": f"{min(since, until):.9f}", "until": f"{until:.9f}"}
        _, body = await self._call("GET", "/events", base.CALL_SECONDS, filters=filters, **times)
        events = map(json.loads, body.splitlines())
        return [(each["Actor"]["Attributes"]["signal"], each["timeNano"] / 1e9) for each in events]

    async def plan_stop(self, container: RunningContainer) -> StoppedContainer:
        with self._reading():
            found = await self._inspect(container.ref.id)
            if found is None or not found["State"]["Running"]:
                raise NotRestartableError("it has just ended")
            base.refuse_if_opted_out(labels := found["Config"].get("Labels") or {})
            if _SWARM_LABEL in labels:
                raise NotRestartableError("it is a task of Swarm, which would replace it")
            if found["HostConfig"].get("AutoRemove"):
                raise NotRestartableError("it was run with --rm, so a stop would remove it")
            if found["State"]["Paused"]:
                raise NotRestartableError("it is paused")
            grace = found["Config"].get("StopTimeout")
            grace = base.GRACE_SECONDS if grace is None else grace
            grace = _LONGEST_GRACE_SECONDS if grace < 0 else min(grace, _LONGEST_GRACE_SECONDS)
            run = found["State"]["StartedAt"]
            since = max(time.time() - grace - base.LATE_SECONDS, _seconds(run))
            if await self._signals(container.ref.id, since):
                raise NotRestartableError("someone has just sent it a signal, and may be stopping it")
        return StoppedContainer(
            ref=container.ref, run=run, grace_seconds=grace, details={"instance": self._instance()}
        )

    async def stop(self, container: StoppedContainer) -> bool:
        grace = container.grace_seconds
        path = f"/containers/{container.ref.id}/stop"
        status, _ = await self._call("POST", path, grace + base.KILL_SECONDS, t=str(round(grace)))
        return status != 304

    async def state(self, container: StoppedContainer) -> ContainerState:
        with self._reading():
            found = await self._inspect(container.ref.id)
            if found is None or found["State"]["Status"] in ("removing", "dead"):
                return ContainerState.REMOVED
            state = found["State"]
            # A restart policy can begin another run between our look at the container and our stop.
            began = _seconds(state["StartedAt"])
            is_same_run = state["StartedAt"] == container.run or (
                _seconds(container.run) < began < container.signalled_at + _STOP_ARRIVES_SECONDS
            )
            if state["Running"] and (not is_same_run or container.phase is StopPhase.STARTING):
                return ContainerState.STARTED
            if not is_same_run or await self._was_stopped_by_other(container, state):
                return ContainerState.STOPPED_BY_OTHER
            return ContainerState.NOT_STOPPED if state["Running"] else ContainerState.STOPPED

    async def _was_stopped_by_other(self, container: StoppedContainer, state: _Json) -> bool:
        """It may still be running, in the grace period of that other stop."""
        if container.phase is not StopPhase.STOPPING or container.details.get("instance") != self._instance():
            return False
        deadline = container.signalled_at + container.grace_seconds
        signals = await self._signals(container.ref.id, container.signalled_at)
        gentle = [at for number, at in signals if number != _SIGKILL]
        kills = [at for number, at in signals if number == _SIGKILL]
        if len(gentle) > min(container.stops, 1):
            return True
        if gentle and kills and container.stops == 1 and kills[0] < deadline - 1:
            return True
        if container.is_followed or (state["Running"] and not signals):
            return False
        # The daemon may have ended before its stop arrived. Then only someone else's came later.
        first = min((at for _, at in signals), default=_seconds(state["FinishedAt"]))
        return first > (container.signalled_at if signals else deadline) + base.LATE_SECONDS

    async def start(self, container: StoppedContainer) -> None:
        await self._call("POST", f"/containers/{container.ref.id}/start", base.START_SECONDS)

    async def release(self, container: StoppedContainer, *, running: bool) -> None:
        """Docker's next start resumes the policy, whoever asks for it."""
