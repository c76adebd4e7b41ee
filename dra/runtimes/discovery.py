"""Finds the container runtimes of a node, and lists their containers together."""

import asyncio
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from dra.hardware.host.paths import under_root
from dra.model.containers import RunningContainer, RuntimeName
from dra.model.options import NodeOptions
from dra.runtimes.base import ContainerRuntime, RuntimeDownError
from dra.runtimes.containerd import Containerd
from dra.runtimes.docker import Docker
from dra.util.errors import UserError

_USUAL_SOCKETS: dict[type[ContainerRuntime], tuple[str, ...]] = {
    Docker: ("/run/docker.sock", "/var/run/docker.sock"),
    Containerd: ("/run/containerd/containerd.sock",),
}


@dataclass(frozen=True, slots=True)
class ContainerListing:
    """The answers of one round. Where a runtime gave none, its containers are those of its last answer."""

    containers: tuple[RunningContainer, ...] = ()
    problems: tuple[str, ...] = ()


class Runtimes:
    """Uses the sockets that the options name. If they name none, it looks under the host's root."""

    def __init__(self, options: NodeOptions, host_root: Path) -> None:
        given = {Docker: options.docker_socket, Containerd: options.containerd_socket}
        self._host_root = host_root
        self._searches = not any(given.values())
        # A runtime stays here once it was seen: Docker removes its socket while its containers live on.
        self.found: dict[RuntimeName, ContainerRuntime] = {
            kind.name: kind(socket, host_root) for kind, socket in given.items() if socket
        }
        self._last: dict[RuntimeName, list[RunningContainer]] = {}

    def _search(self) -> None:
        for kind, paths in _USUAL_SOCKETS.items() if self._searches else ():
            sockets: Iterable[Path] = (under_root(self._host_root, path) for path in paths)
            if kind.name not in self.found and (socket := next(filter(os.path.exists, sockets), None)):
                self.found[kind.name] = kind(socket, self._host_root)

    def get(self, name: RuntimeName) -> ContainerRuntime:
        self._search()
        if name not in self.found:
            raise RuntimeDownError(f"the socket of {name} was not found; give --{name}-socket")
        return self.found[name]

    async def list_containers(self) -> ContainerListing:
        self._search()
        problems = await asyncio.gather(*map(self._ask, tuple(self.found.values())))
        if not self.found:
            problems = [
                f"there is no socket of Docker or containerd in {self._host_root / 'run'}; "
                "give --docker-socket or --containerd-socket"
            ]
        containers = (each for name in sorted(self._last) for each in self._last[name])
        return ContainerListing(tuple(containers), tuple(filter(None, problems)))

    async def _ask(self, runtime: ContainerRuntime) -> str:
        try:
            self._last[runtime.name] = await runtime.running()
        except UserError as error:
            return str(error)
        return ""
