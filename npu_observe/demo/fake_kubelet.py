"""Plays kubelet's side of the DRA sockets, for the demo and the tests."""

from pathlib import Path

import grpc

from dra.kube.client import Json
from dra.kubelet import sockets
from dra.kubelet.protos import dra_pb2, registration_pb2

_DRA = dra_pb2.DESCRIPTOR.services_by_name["DRAPlugin"]
_REGISTRATION = registration_pb2.DESCRIPTOR.services_by_name["Registration"]
_DEADLINE_SECONDS = 45


class FakeKubelet:
    """Registers a driver, and asks it to prepare and unprepare claims."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.channel = channel
        self._prepare = sockets.caller(channel, _DRA, "NodePrepareResources")
        self._unprepare = sockets.caller(channel, _DRA, "NodeUnprepareResources")

    @classmethod
    async def register(cls, kubelet_dir: Path, driver: str) -> "FakeKubelet":
        async with sockets.dial(kubelet_dir / "plugins_registry" / f"{driver}-reg.sock") as channel:
            info = await sockets.caller(channel, _REGISTRATION, "GetInfo")(
                registration_pb2.InfoRequest(), timeout=10
            )
            status = registration_pb2.RegistrationStatus(plugin_registered=True)
            await sockets.caller(channel, _REGISTRATION, "NotifyRegistrationStatus")(status, timeout=10)
        return cls(sockets.dial(Path(info.endpoint)))

    async def prepare(self, *claims: Json) -> list[dra_pb2.PrepareResult]:
        response = await self._prepare(_request(claims), timeout=_DEADLINE_SECONDS)
        answers = dict(response.claims)  # a protobuf map would invent a missing answer
        return [answers[claim["metadata"]["uid"]] for claim in claims]

    async def unprepare(self, *claims: Json) -> list[str]:
        """Each claim's error, empty if there is none."""
        answers = dict((await self._unprepare(_request(claims), timeout=_DEADLINE_SECONDS)).claims)
        return [answers[claim["metadata"]["uid"]].error for claim in claims]


def _request(claims: tuple[Json, ...]) -> dra_pb2.ClaimsRequest:
    fields = ({key: claim["metadata"][key] for key in ("namespace", "name", "uid")} for claim in claims)
    return dra_pb2.ClaimsRequest(claims=[dra_pb2.Claim(**each) for each in fields])
