"""Registers the DRA socket with kubelet."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from dra.kubelet.protos import registration_pb2 as pb
from dra.kubelet.sockets import Context, SocketServer

log = logging.getLogger(__name__)
_RETRY_SECONDS = 30.0


class Registration:
    """Serves the socket in plugins_registry through which kubelet finds the driver."""

    def __init__(self, kubelet_dir: Path, driver: str, endpoint: Path, versions: Sequence[str]) -> None:
        self._info = pb.PluginInfo(
            type="DRAPlugin", name=driver, endpoint=str(endpoint), supported_versions=versions
        )
        functions = {"GetInfo": self._get_info, "NotifyRegistrationStatus": self._notify}
        service = pb.DESCRIPTOR.services_by_name["Registration"]
        self._listener = SocketServer(
            kubelet_dir / "plugins_registry" / f"{driver}-reg.sock", [(service, functions)]
        )
        self._offered_at = 0.0
        self.problem = "kubelet has not registered the driver yet"

    async def keep(self, *, anew: bool = False) -> None:
        """Kubelet does not retry a failed registration, but a new socket starts one."""
        is_overdue = self.problem and time.monotonic() - self._offered_at > _RETRY_SECONDS
        if anew or is_overdue or not self._listener.is_up:
            self._offered_at = time.monotonic()
            self.problem = self.problem or "kubelet has not registered the driver again yet"
            await self._listener.listen()

    async def stop(self) -> None:
        await self._listener.stop()

    async def _get_info(self, request: pb.InfoRequest, context: Context) -> pb.PluginInfo:
        return self._info

    async def _notify(self, status: pb.RegistrationStatus, context: Context) -> pb.RegistrationStatusResponse:
        if status.plugin_registered:
            self.problem = ""
            log.info("kubelet registered %s", self._info.name)
        else:
            self.problem = f"kubelet refused the driver: {status.error}"
            log.warning("%s", self.problem)
        return pb.RegistrationStatusResponse()
