"""Asks kubelet which container holds which device of a device plugin."""

import os
from collections.abc import Container
from pathlib import Path

import grpc

from dra.kubelet import sockets
from dra.kubelet.protos import pod_resources_pb2 as pb
from dra.model.holders import Holder
from dra.util.errors import UserError

_SERVICE = pb.DESCRIPTOR.services_by_name["PodResourcesLister"]


class PodResources:
    """Calls kubelet's PodResources service."""

    def __init__(self, kubelet_dir: Path) -> None:
        self.path = kubelet_dir / "pod-resources" / "kubelet.sock"

    def is_there(self) -> bool:
        return os.path.exists(self.path)  # unlike Path.exists, also False where we may not look

    async def holders(self, domains: Container[str]) -> list[Holder]:
        """List the holders of the resources in these domains, such as `example.com`."""
        if not self.is_there():
            raise UserError(f"cannot list pods' devices: {self.path} is missing, or this user may not see it")
        try:
            async with sockets.dial(self.path) as channel:
                response = await sockets.caller(channel, _SERVICE, "List")(pb.ListRequest(), timeout=5)
        except grpc.aio.AioRpcError as error:
            raise UserError(f"cannot list pods' devices at {self.path}: {error.code().name}") from error
        held: dict[tuple[str, str, str, str], set[str]] = {}
        for pod in response.pod_resources:
            for container in pod.containers:
                for entry in container.devices:  # one for each NUMA node
                    if entry.resource_name.partition("/")[0] in domains:
                        key = (pod.namespace, pod.name, container.name, entry.resource_name)
                        held.setdefault(key, set()).update(entry.device_ids)
        return [Holder(*key, frozenset(ids)) for key, ids in held.items()]
