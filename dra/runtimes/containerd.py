"""A client of containerd's API, for the containers of nerdctl, ctr and other clients."""

import asyncio
import contextlib
import json
import os
import signal
import stat
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from dra.hardware.host import cgroups
from dra.kubelet import sockets
from dra.model.container_edits import DeviceNode
from dra.model.containers import (
    ContainerRef,
    ContainerState,
    RunningContainer,
    RuntimeName,
    StoppedContainer,
    StopPhase,
)
from dra.runtimes import base, task_io
from dra.runtimes.base import ContainerRuntime, NotRestartableError, RuntimeRefusedError
from dra.runtimes.protos import containers_pb2, namespaces_pb2, snapshots_pb2, tasks_pb2
from dra.util.errors import UserError

_NAMESPACES = namespaces_pb2.DESCRIPTOR.services_by_name["Namespaces"]
_CONTAINERS = containers_pb2.DESCRIPTOR.services_by_name["Containers"]
_SNAPSHOTS = snapshots_pb2.DESCRIPTOR.services_by_name["Snapshots"]
_TASKS = tasks_pb2.DESCRIPTOR.services_by_name["Tasks"]
_DOCKERS_NAMESPACES = ("moby", "plugins.moby")  # with user namespaces, `moby-UID.GID`
_KUBERNETES_NAMESPACE = "k8s.io"
_WANTED_STATUS = "containerd.io/restart.status"  # the restart monitor ignores a container without it
_EXPLICITLY_STOPPED = "containerd.io/restart.explicitly-stopped"
_STOP_SIGNAL = "io.containerd.image.config.stop-signal"
_CTR_NETWORK = "ctr.cni-containerd.metadata"
_ALIVE = (tasks_pb2.RUNNING, tasks_pb2.PAUSED, tasks_pb2.PAUSING)
_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)
_STREAMS = ("stdin", "stdout", "stderr")
_KILLED = 128 + signal.SIGKILL
_POLL_SECONDS = 0.1
_Json = dict[str, Any]


class _NotFoundError(RuntimeRefusedError):
    """There is no such container or task."""


def _stop_signal(text: str) -> int:
    name = text.strip().upper().removeprefix("SIG")
    if name.startswith("RTMIN+") and name[6:].isdecimal():
        return 34 + int(name[6:])
    return int(name) if name.isdecimal() else signal.Signals.__members__.get(f"SIG{name}", signal.SIGTERM)


def _is_privileged(spec: _Json) -> bool:
    rules = (spec.get("linux", {}).get("resources") or {}).get("devices") or ()
    return any(r["allow"] and r.get("type", "a") in ("", "a") and r.get("major") in (None, -1) for r in rules)


def _joined(spec: _Json) -> set[str]:
    """Return `/proc/PID/ns` of each process whose namespaces the container runs in."""
    paths = (each.get("path", "") for each in spec.get("linux", {}).get("namespaces") or ())
    return {os.path.dirname(each) for each in paths if each.startswith("/proc/")}


class Containerd(ContainerRuntime):
    """containerd has no stop or start of its own: a client signals the task, and later makes a new one."""

    name = RuntimeName.CONTAINERD

    def __init__(self, socket: Path, host_root: Path) -> None:
        super().__init__(socket, host_root)
        self._known: dict[tuple[str, str, int], RunningContainer] = {}  # by namespace, id and pid

    @contextlib.asynccontextmanager
    async def _dial(self) -> AsyncIterator[grpc.aio.Channel]:
        async with sockets.dial(self.socket) as channel:
            with self._reading():
                yield channel

    async def _call(
        self,
        channel: grpc.aio.Channel,
        namespace: str,
        service: ServiceDescriptor,
        method: str,
        request: Message,
    ) -> Any:
        seconds = base.START_SECONDS if method in ("Create", "Start") else base.CALL_SECONDS
        metadata = [("containerd-namespace", namespace)] if namespace else []
        try:
            return await sockets.caller(channel, service, method)(request, timeout=seconds, metadata=metadata)
        except grpc.aio.AioRpcError as error:
            if error.code() in _NO_ANSWER:
                raise self._down(error.code().name) from error
            kind = _NotFoundError if error.code() is grpc.StatusCode.NOT_FOUND else RuntimeRefusedError
            raise kind(f"containerd: {error.details()}") from error

    async def _record(self, channel: grpc.aio.Channel, namespace: str, container_id: str) -> Any:
        request = containers_pb2.GetRequest(id=container_id)
        with contextlib.suppress(_NotFoundError):
            return (await self._call(channel, namespace, _CONTAINERS, "Get", request)).container
        return None

    async def _on_task(self, channel: grpc.aio.Channel, ref: ContainerRef, method: str) -> Any:
        return await self._call(
            channel, ref.namespace, _TASKS, method, tasks_pb2.TaskRequest(container_id=ref.id)
        )

    async def _task(self, channel: grpc.aio.Channel, ref: ContainerRef) -> Any:
        with contextlib.suppress(_NotFoundError):
            return (await self._on_task(channel, ref, "Get")).process
        return None

    async def running(self) -> list[RunningContainer]:
        found = {}
        async with self._dial() as channel:
            listed = await self._call(channel, "", _NAMESPACES, "List", namespaces_pb2.ListRequest())
            for namespace in (each.name for each in listed.namespaces):
                if namespace.partition("-")[0] in _DOCKERS_NAMESPACES:
                    continue
                tasks = await self._call(channel, namespace, _TASKS, "List", tasks_pb2.ListRequest())
                ids = {f"/proc/{each.pid}/ns": each.id for each in tasks.tasks}
                for task in (each for each in tasks.tasks if each.status in _ALIVE):
                    key = (namespace, task.id, task.pid)
                    if key in self._known:
                        found[key] = self._known[key]
                    elif record := await self._record(channel, namespace, task.id):
                        found[key] = self._container(namespace, record, task.pid, ids)
        self._known = found
        return list(found.values())

    def _container(self, namespace: str, record: Any, pid: int, ids: Mapping[str, str]) -> RunningContainer:
        """A client applies CDI before containerd sees the container, so only its results are here."""
        spec = json.loads(record.spec.value)
        devices = () if _is_privileged(spec) else spec.get("linux", {}).get("devices") or ()
        on_host = self._host_nodes() if devices else {}
        name = record.labels.get("nerdctl/name") or record.id
        return RunningContainer(
            ref=ContainerRef(self.name, namespace, name, record.id, cgroups.mount_namespace(pid, self._proc)),
            run=f"{record.created_at.ToNanoseconds()}/{pid}",
            started_at=cgroups.started_at(pid, self._proc),
            nodes=tuple(
                DeviceNode(each["path"], on_host.get((each.get("major"), each.get("minor")), ""))
                for each in devices
                if each.get("type") in ("c", "u")
            ),
            env=base.variables(spec.get("process", {}).get("env")),
            kubernetes=namespace == _KUBERNETES_NAMESPACE or base.POD_LABEL in record.labels,
            joins=frozenset(ids[each] for each in _joined(spec) if each in ids),
        )

    def _host_nodes(self) -> dict[tuple[int, int], str]:
        """A node can have another name in the container, so its numbers tell which it is."""
        found = {}
        for path in (self._host_root / "dev").glob("*"):
            with contextlib.suppress(OSError):
                if stat.S_ISCHR((status := path.lstat()).st_mode):
                    found[os.major(status.st_rdev), os.minor(status.st_rdev)] = f"/dev/{path.name}"
        return found

    async def plan_stop(self, container: RunningContainer) -> StoppedContainer:
        ref = container.ref
        async with self._dial() as channel:
            record, task = await self._record(channel, ref.namespace, ref.id), await self._task(channel, ref)
            if not (record and task and task.status in _ALIVE):
                raise NotRestartableError("it has just ended")
            labels = record.labels
            base.refuse_if_opted_out(labels)
            if reason := await self._why_not_restartable(record, task):
                raise NotRestartableError(reason)
            details = {name: getattr(task, name) for name in _STREAMS}
            if task_io.is_fifo(task.stdout) and (log := labels.get("nerdctl/log-uri", "")).startswith(
                "binary"
            ):
                details = {"stdin": "", "stdout": log, "stderr": log}  # nerdctl has detached from it
            details |= {"instance": self._instance(), "wanted_status": labels.get(_WANTED_STATUS, "")}
            grace = labels.get("nerdctl/stop-timeout", "")
            return StoppedContainer(
                ref=ref,
                run=f"{record.created_at.ToNanoseconds()}/{task.pid}",
                grace_seconds=int(grace) if grace.isdecimal() else base.GRACE_SECONDS,
                details=details,
            )

    async def _why_not_restartable(self, record: Any, task: Any) -> str:
        if record.labels.get("nerdctl/auto-remove") == "true":
            return "it was run with --rm, so a stop would remove it"
        if task.status != tasks_pb2.RUNNING:
            return "it is paused"
        if record.labels.get(_EXPLICITLY_STOPPED) == "true" or record.labels.get(_WANTED_STATUS) == "stopped":
            return "someone has asked for it to stop"
        if _CTR_NETWORK in record.extensions:
            return "ctr made its network, and only ctr can make it again"
        if _joined(json.loads(record.spec.value)):
            return "it shares a namespace with another process, and only its client can find that again"
        if task_io.is_fifo(task.stdout):
            program = await asyncio.to_thread(task_io.attached_program, task.stdout, self._proc)
            return program and f"{program} is attached to it, and may remove it when it stops"
        return ""

    async def _set_wanted_status(self, channel: grpc.aio.Channel, ref: ContainerRef, status: str) -> None:
        """An empty value removes the label. With `stopped`, the monitor would kill it without grace."""
        request = containers_pb2.UpdateRequest(
            container=containers_pb2.Container(id=ref.id, labels={_WANTED_STATUS: status}),
            update_mask=FieldMask(paths=[f"labels.{_WANTED_STATUS}"]),
        )
        await self._call(channel, ref.namespace, _CONTAINERS, "Update", request)

    async def stop(self, container: StoppedContainer) -> bool:
        ref = container.ref
        async with self._dial() as channel:
            if not (record := await self._record(channel, ref.namespace, ref.id)):
                return False
            if container.details.get("wanted_status"):
                await self._set_wanted_status(channel, ref, "")
            if not (task := await self._task(channel, ref)) or task.status not in _ALIVE:
                return False
            gentle = tasks_pb2.KillRequest(signal=_stop_signal(record.labels.get(_STOP_SIGNAL, "")))
            if not await self._signal(channel, ref, gentle, container.grace_seconds):
                kill = tasks_pb2.KillRequest(signal=signal.SIGKILL, all=True)
                await self._signal(channel, ref, kill, base.KILL_SECONDS)
        return True

    async def _signal(
        self, channel: grpc.aio.Channel, ref: ContainerRef, request: tasks_pb2.KillRequest, seconds: float
    ) -> bool:
        """Tell whether the task ended in time."""
        request.container_id = ref.id
        with contextlib.suppress(_NotFoundError):
            await self._call(channel, ref.namespace, _TASKS, "Kill", request)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (task := await self._task(channel, ref)) and task.status in _ALIVE:
                    await asyncio.sleep(_POLL_SECONDS)
                return True
        return False

    async def state(self, container: StoppedContainer) -> ContainerState:
        """We leave the stopped task in place, so a task that is gone or new shows someone else's hand."""
        ref, (created, _, pid) = container.ref, container.run.partition("/")
        async with self._dial() as channel:
            record, task = await self._record(channel, ref.namespace, ref.id), await self._task(channel, ref)
        if not record or str(record.created_at.ToNanoseconds()) != created:
            return ContainerState.REMOVED
        # containerd drops stopped tasks when it restarts.
        is_same_instance = container.details.get("instance") == self._instance()
        is_same_run, is_starting = task and str(task.pid) == pid, container.phase is StopPhase.STARTING
        if task and task.status in _ALIVE:
            return ContainerState.NOT_STOPPED if is_same_run and not is_starting else ContainerState.STARTED
        if record.labels.get(_EXPLICITLY_STOPPED) == "true":
            is_ours = False
        elif not task:
            is_ours = is_starting or not is_same_instance
        elif not is_same_run:
            is_ours = is_starting and task.status == tasks_pb2.CREATED
        else:
            deadline = container.signalled_at + container.grace_seconds + base.LATE_SECONDS
            was_killed_later = task.exit_status == _KILLED and task.exited_at.ToSeconds() > deadline
            is_ours = container.is_followed or not (
                container.phase is StopPhase.STOPPING and was_killed_later
            )
        return ContainerState.STOPPED if is_ours else ContainerState.STOPPED_BY_OTHER

    async def start(self, container: StoppedContainer) -> None:
        ref, streams = container.ref, {name: container.details.get(name, "") for name in _STREAMS}
        async with self._dial() as channel:
            if not (record := await self._record(channel, ref.namespace, ref.id)):
                raise RuntimeRefusedError("containerd: the container is gone")
            spec = json.loads(record.spec.value)
            request = tasks_pb2.CreateRequest(
                container_id=ref.id,
                rootfs=await self._root_mounts(channel, ref, record, spec),
                terminal=bool(spec.get("process", {}).get("terminal")),
                **streams,
            )
            await self._delete_task(channel, ref)
            try:
                with task_io.readers(streams.values(), self._host_root):
                    await self._call(channel, ref.namespace, _TASKS, "Create", request)
            except OSError as error:
                raise RuntimeRefusedError(f"cannot open {error.filename}: {error.strerror}") from error
            try:
                await self._on_task(channel, ref, "Start")
            except RuntimeRefusedError:
                with contextlib.suppress(UserError):  # or it would look like a run that someone else ended
                    await self._delete_task(channel, ref)
                raise

    async def _delete_task(self, channel: grpc.aio.Channel, ref: ContainerRef) -> None:
        """containerd refuses this while the task runs."""
        with contextlib.suppress(_NotFoundError):
            await self._on_task(channel, ref, "Delete")

    async def _root_mounts(
        self, channel: grpc.aio.Channel, ref: ContainerRef, record: Any, spec: _Json
    ) -> list[snapshots_pb2.Mount]:
        if not record.snapshot_key:
            return []  # its root is a directory of the host
        request = snapshots_pb2.MountsRequest(snapshotter=record.snapshotter, key=record.snapshot_key)
        mounts = list((await self._call(channel, ref.namespace, _SNAPSHOTS, "Mounts", request)).mounts)
        if label := spec.get("linux", {}).get("mountLabel"):
            for mount in mounts:
                mount.options.append(f'context="{label}"')
        return mounts

    async def release(self, container: StoppedContainer, *, running: bool) -> None:
        ref, wanted = container.ref, container.details.get("wanted_status")
        if wanted:
            async with self._dial() as channel:
                record = await self._record(channel, ref.namespace, ref.id)
                is_same = record and container.run.startswith(f"{record.created_at.ToNanoseconds()}/")
                if is_same and _WANTED_STATUS not in record.labels:
                    await self._set_wanted_status(channel, ref, wanted if running else "stopped")
