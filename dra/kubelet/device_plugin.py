"""Serves kubelet's device plugin API for one resource name."""

import logging
import uuid
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import grpc

from dra.kubelet import sockets
from dra.kubelet.protos import device_plugin_pb2 as pb
from dra.kubelet.rpc import Broadcast, RpcRunner
from dra.kubelet.sockets import PLUGIN_PREFIX, Context, SocketServer
from dra.model.allocations import PreparedDevice
from dra.model.claims import ClaimRef
from dra.model.reports import Operation, OperationKind, RpcCall, Step
from dra.util.errors import UserError

log = logging.getLogger(__name__)
_PLUGIN = pb.DESCRIPTOR.services_by_name["DevicePlugin"]
_REGISTRATION = pb.DESCRIPTOR.services_by_name["Registration"]
# Kubelet replays a saved answer after a reboot, so only this hook lets us rebuild what the answer names.
_OPTIONS = pb.Options(pre_start_required=True, get_preferred_allocation_available=True)


@dataclass(frozen=True, slots=True)
class PluginDevice:
    """One device as it is listed to kubelet."""

    id: str
    healthy: bool
    numa_node: int | None


class DevicePluginHandler(Protocol):
    """The driver's side of kubelet's device plugin calls."""

    def prefer(self, available: Sequence[str], required: Sequence[str], size: int) -> list[str]: ...

    async def allocate(
        self, resource: str, ids: Sequence[str], trace_id: str, operation: Operation
    ) -> list[PreparedDevice]: ...

    async def restore(self, resource: str, ids: Sequence[str], operation: Operation) -> bool:
        """Whether the claim had to be made anew."""

    async def reason_to_start_again(self, resource: str, ids: Sequence[str]) -> str:
        """Why kubelet must give up this start of the container, and make another. Usually empty."""


def claim_uid(resource: str, ids: Sequence[str] | frozenset[str]) -> str:
    """No call names a pod, so a claim is known by its devices."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{resource}={','.join(sorted(ids))}"))


class DevicePlugin:
    """Listens on the socket of one resource, and keeps it registered with kubelet."""

    def __init__(
        self, kubelet_dir: Path, resource: str, handler: DevicePluginHandler, calls: RpcRunner
    ) -> None:
        self._resource = resource
        self._handler = handler
        self._calls = calls
        self._kubelet = kubelet_dir / "device-plugins" / "kubelet.sock"
        self._registered_with: tuple[int, int] | None = None
        self._devices: Sequence[PluginDevice] = ()
        self._feed = Broadcast()
        functions = {
            "GetDevicePluginOptions": self._options,
            "ListAndWatch": self._list_and_watch,
            "GetPreferredAllocation": self._prefer,
            "Allocate": self._allocate,
            "PreStartContainer": self._pre_start,
        }
        name = f"{PLUGIN_PREFIX}{resource.rpartition('/')[2]}.sock"
        self._listener = SocketServer(self._kubelet.with_name(name), [(_PLUGIN, functions)])
        self.problem = f"kubelet has not registered {resource} yet"

    def show(self, devices: Sequence[PluginDevice]) -> None:
        self._devices = devices
        self._feed.set(devices)

    async def keep(self) -> None:
        """A starting kubelet deletes our socket and makes its own anew: then listen and register again."""
        if not self._listener.is_up:
            self._registered_with = None
            await self._listener.listen()
        try:
            status = self._kubelet.stat()
            if self._registered_with != (status.st_ino, status.st_ctime_ns):
                await self._register()
                self._registered_with, self.problem = (status.st_ino, status.st_ctime_ns), ""
                log.info("kubelet registered %s", self._resource)
        except (OSError, grpc.aio.AioRpcError) as error:
            cause = error.strerror if isinstance(error, OSError) else error.details()
            problem = f"cannot register {self._resource} at {self._kubelet}: {cause}"
            if problem != self.problem:
                log.warning("%s", problem)
            self._registered_with, self.problem = None, problem

    async def stop(self) -> None:
        await self._listener.stop()

    async def _register(self) -> None:
        request = pb.RegisterRequest(
            version="v1beta1",
            endpoint=self._listener.path.name,
            resource_name=self._resource,
            options=_OPTIONS,
        )
        async with sockets.dial(self._kubelet) as channel:
            await sockets.caller(channel, _REGISTRATION, "Register")(request, timeout=15)

    async def _options(self, request: pb.Empty, context: Context) -> pb.Options:
        return _OPTIONS

    async def _list_and_watch(self, request: pb.Empty, context: Context) -> AsyncIterator[pb.DeviceList]:
        async for _ in self._feed.changes():
            response = pb.DeviceList()
            for device in self._devices:
                entry = response.devices.add(
                    id=device.id, health="Healthy" if device.healthy else "Unhealthy"
                )
                if device.numa_node is not None:
                    entry.topology.nodes.add(id=device.numa_node)
            yield response

    async def _prefer(self, request: pb.PreferenceRequest, context: Context) -> pb.PreferenceResponse:
        choices = (
            self._handler.prefer(each.available, each.required, each.size) for each in request.containers
        )
        return pb.PreferenceResponse(containers=[pb.DeviceIds(ids=ids) for ids in choices])

    async def _allocate(self, request: pb.AllocateRequest, context: Context) -> pb.AllocateResponse:
        ids = {claim_uid(self._resource, each.ids): list(each.ids) for each in request.containers}
        trace_id = uuid.uuid4().hex

        async def allocate(ref: ClaimRef, operation: Operation) -> list[PreparedDevice]:
            return await self._handler.allocate(self._resource, ids[ref.uid], trace_id, operation)

        call = RpcCall(f"{_PLUGIN.full_name}/Allocate", Step("Allocate"))
        operations = [
            Operation(OperationKind.ALLOCATE, Step("allocate"), ClaimRef("", "", uid)) for uid in ids
        ]
        answers = dict(zip(ids, await self._calls.run(call, operations, allocate, context), strict=True))
        response = pb.AllocateResponse()
        for container in request.containers:
            prepared = answers[claim_uid(self._resource, container.ids)]
            if isinstance(prepared, UserError):
                call.status = "INVALID_ARGUMENT"
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(prepared))
            names = dict.fromkeys(name for device in prepared for name in device.cdi_ids)
            response.containers.add(cdi_devices=[pb.CdiDevice(name=name) for name in names])
        return response

    async def _pre_start(self, request: pb.DeviceIds, context: Context) -> pb.Empty:
        async def restore(ref: ClaimRef, operation: Operation) -> bool:
            return await self._handler.restore(self._resource, list(request.ids), operation)

        call = RpcCall(f"{_PLUGIN.full_name}/PreStartContainer", Step("PreStartContainer"))
        operation = Operation(
            OperationKind.ALLOCATE, Step("allocate"), ClaimRef("", "", claim_uid(self._resource, request.ids))
        )
        (answer,) = await self._calls.run(call, [operation], restore, context)
        if isinstance(answer, UserError):
            call.status = "FAILED_PRECONDITION"
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(answer))
        if not answer:
            call.operations.clear()  # it was all in place, which is no news
        if reason := await self._handler.reason_to_start_again(self._resource, list(request.ids)):
            await context.abort(grpc.StatusCode.UNAVAILABLE, reason)
        return pb.Empty()
