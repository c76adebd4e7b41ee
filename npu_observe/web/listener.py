"""Accepts connections, and bounds their number and their life.

asyncio's own server counts a connection only after its TLS handshake, and keeps one TLS context for
good. Accepting here covers stalled handshakes too, and gives each connection the current certificate.
"""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass

from dra.util.errors import InputError
from dra.util.tasks import Tasks

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 64
RESERVED_CONNECTIONS = 32  # of those, for probes and other clients that have not authenticated yet
FIRST_REQUEST_SECONDS = 10.0
IDLE_SECONDS = 150.0  # longer than any usual scrape interval
SWEEP_SECONDS = 2.0


@dataclass(slots=True)
class _Connection:
    """An accepted socket, and the monotonic time at which it is closed."""

    sock: socket.socket
    deadline: float
    authenticated: bool = False


def _bind(host: str, port: int) -> socket.socket:
    try:
        if not host and socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        found = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        known = isinstance(error, OSError) and not isinstance(error, socket.gaierror)
        cause = os.strerror(error.errno) if isinstance(error, OSError) and known and error.errno else error
        raise InputError(f"cannot listen on {host}:{port}: {cause}; choose another with --listen") from error


class Listener:
    """A listening socket that hands each connection to the HTTP server."""

    def __init__(
        self,
        address: tuple[str, int],
        protocol: Callable[[], asyncio.Protocol],
        tls: Callable[[], ssl.SSLContext] | None,
        tasks: Tasks,
    ) -> None:
        self._socket = _bind(*address)
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self._protocol = protocol
        self._tls = tls
        self._connections: dict[int, _Connection] = {}  # by descriptor
        self._tasks = tasks

    def start(self) -> None:
        self._tasks.keep_running("accepting HTTP connections", self._accept())
        self._tasks.keep_running("closing idle HTTP connections", self._sweep())

    def keep(self, transport: asyncio.BaseTransport | None) -> None:
        """Give a connection the longer idle timeout, after it made an authenticated request."""
        sock = transport.get_extra_info("socket") if transport else None
        if sock is not None and (connection := self._connections.get(sock.fileno())):
            connection.deadline = time.monotonic() + IDLE_SECONDS
            connection.authenticated = True

    async def close(self) -> None:
        await self._tasks.close()
        self._socket.close()

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                sock, _ = await loop.sock_accept(self._socket)
            except ConnectionError:
                continue
            except OSError as error:
                logger.warning("cannot accept a connection: %s", error)
                await asyncio.sleep(SWEEP_SECONDS)
                continue
            if len(self._connections) >= MAX_CONNECTIONS:
                self._drop_finished()
            if len(self._connections) >= MAX_CONNECTIONS:
                self._make_room()
            self._connections[sock.fileno()] = _Connection(sock, time.monotonic() + FIRST_REQUEST_SECONDS)
            self._tasks.spawn("opening an HTTP connection", self._serve(sock))
            await asyncio.sleep(0)  # sock_accept does not yield while connections are waiting

    def _make_room(self) -> None:
        """Close an old connection: refusing the new one would let idle clients fail the liveness probe.

        Up to the reserve, new clients displace idle authenticated ones. Beyond it they displace each other,
        so clients without credentials cannot close every scraper's connection.
        """
        connections = self._connections
        new = [key for key, connection in connections.items() if not connection.authenticated]
        candidates = new if len(new) >= RESERVED_CONNECTIONS else connections.keys() - new
        self._drop(min(candidates, key=lambda key: connections[key].deadline))

    async def _serve(self, sock: socket.socket) -> None:
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            context = self._tls() if self._tls else None
            await asyncio.get_running_loop().connect_accepted_socket(self._protocol, sock, ssl=context)
        except OSError as error:
            logger.debug("connection failed before its first request: %r", error)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self._drop_finished()

    def _drop_finished(self) -> None:
        now = time.monotonic()
        for key, connection in list(self._connections.items()):
            if connection.sock.fileno() < 0 or connection.deadline < now:
                self._drop(key)

    def _drop(self, key: int) -> None:
        # Its transport then sees the end of the stream, in whatever state it is, and closes the socket.
        with contextlib.suppress(OSError):
            self._connections.pop(key).sock.shutdown(socket.SHUT_RDWR)
