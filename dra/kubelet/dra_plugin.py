"""Serves kubelet's DRA calls and its stream of device health."""

import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Protocol

from dra.kubelet.protos import dra_pb2, health_pb2, health_v1_pb2
from dra.kubelet.registration import Registration
from dra.kubelet.rpc import Broadcast, RpcRunner
from dra.kubelet.sockets import Context, SocketServer
from dra.model.allocations import PreparedDevice
from dra.model.claims import ClaimRef
from dra.model.reports import Operation, OperationKind, RpcCall, Step
from dra.util.errors import UserError

_DRA = dra_pb2.DESCRIPTOR.services_by_name["DRAPlugin"]
_HEALTH = [each.DESCRIPTOR.services_by_name["DRAResourceHealth"] for each in (health_v1_pb2, health_pb2)]
_STATUS = {True: health_pb2.HEALTHY, False: health_pb2.UNHEALTHY, None: health_pb2.UNKNOWN}
_RESEND_SECONDS = 10.0  # kubelet forgets health after 30


class Preparer(Protocol):
    """The driver's side of kubelet's prepare and unprepare calls."""

    async def prepare(self, ref: ClaimRef, operation: Operation) -> list[PreparedDevice]: ...

    async def unprepare(self, ref: ClaimRef, operation: Operation) -> None: ...


def socket_path(kubelet_dir: Path, driver: str) -> Path:
    return kubelet_dir / "plugins" / driver / "dra.sock"


class DraPlugin:
    """Listens on the DRA socket, and keeps it registered with kubelet."""

    def __init__(
        self, kubelet_dir: Path, driver: str, pool: str, preparer: Preparer, calls: RpcRunner
    ) -> None:
        self._pool = pool
        self._preparer = preparer
        self._calls = calls
        self._health: Mapping[str, tuple[bool | None, str]] = {}
        self._feed = Broadcast()
        self._listener = SocketServer(
            socket_path(kubelet_dir, driver),
            [
                (_DRA, {"NodePrepareResources": self._prepare, "NodeUnprepareResources": self._unprepare}),
                *((service, {"NodeWatchResources": self._watch_health}) for service in _HEALTH),
            ],
        )
        versions = ["v1.DRAPlugin", *(service.full_name for service in _HEALTH)]
        self.registration = Registration(kubelet_dir, driver, self._listener.path, versions)

    async def keep(self) -> None:
        """Start, or put back what was deleted."""
        was_down = not self._listener.is_up
        if was_down:
            await self._listener.listen()
        await self.registration.keep(anew=was_down)

    async def stop(self) -> None:
        await self.registration.stop()
        await self._listener.stop(grace=0.5)

    def show_health(self, health: Mapping[str, tuple[bool | None, str]]) -> None:
        self._health = health
        self._feed.set(health)

    async def _prepare(self, request: dra_pb2.ClaimsRequest, context: Context) -> dra_pb2.PrepareResponse:
        call, refs = _begin("NodePrepareResources", request)
        operations = [Operation(OperationKind.PREPARE, Step("prepare"), ref) for ref in refs]
        answers = await self._calls.run(call, operations, self._preparer.prepare, context)
        response = dra_pb2.PrepareResponse()
        for ref, answer in zip(refs, answers, strict=True):
            result = response.claims[ref.uid]
            if isinstance(answer, UserError):
                result.error = str(answer)
                continue
            for device in answer:
                result.devices.add(
                    request_names=[device.request],
                    pool_name=self._pool,
                    device_name=device.device,
                    cdi_device_ids=device.cdi_ids,
                    share_id=device.share_id,
                )
        return response

    async def _unprepare(self, request: dra_pb2.ClaimsRequest, context: Context) -> dra_pb2.UnprepareResponse:
        call, refs = _begin("NodeUnprepareResources", request)
        operations = [Operation(OperationKind.UNPREPARE, Step("unprepare"), ref) for ref in refs]
        answers = await self._calls.run(call, operations, self._preparer.unprepare, context)
        results = (dra_pb2.UnprepareResult(error=str(answer or "")) for answer in answers)
        return dra_pb2.UnprepareResponse(
            claims={ref.uid: result for ref, result in zip(refs, results, strict=True)}
        )

    async def _watch_health(
        self, request: health_pb2.WatchRequest, context: Context
    ) -> AsyncIterator[health_pb2.WatchResponse]:
        async for _ in self._feed.changes(_RESEND_SECONDS):
            response = health_pb2.WatchResponse()
            for name, (healthy, reason) in self._health.items():
                response.devices.add(
                    device=health_pb2.DeviceIdentifier(pool_name=self._pool, device_name=name),
                    health=_STATUS[healthy],
                    last_updated_time=int(time.time()),
                    message=reason,
                )
            yield response


def _begin(method: str, request: dra_pb2.ClaimsRequest) -> tuple[RpcCall, list[ClaimRef]]:
    refs = {claim.uid: ClaimRef(claim.namespace, claim.name, claim.uid) for claim in request.claims}
    return RpcCall(f"{_DRA.full_name}/{method}", Step(method)), list(refs.values())
