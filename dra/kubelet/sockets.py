"""Serves and calls gRPC on Unix sockets, with our own message classes."""

import contextlib
import os
import socket
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass

from dra.util.errors import InputError, UserError

Service = tuple[ServiceDescriptor, Mapping[str, Any]]  # with its handlers by method name
Context = grpc.aio.ServicerContext[Any, Any]
PLUGIN_PREFIX = "npu-observe-"  # of our sockets among kubelet's device plugins
_LONGEST_PATH = 107


def is_live(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(0.5)
        try:
            probe.connect(str(path))
        except OSError as error:
            return isinstance(error, TimeoutError | BlockingIOError)  # alive, but not accepting
    return True


def _handler(method: MethodDescriptor, function: Callable[..., Any]) -> Any:
    make = (
        grpc.unary_stream_rpc_method_handler
        if method.server_streaming
        else grpc.unary_unary_rpc_method_handler
    )
    request, response = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
    return make(function, request.FromString, response.SerializeToString)


def caller(channel: grpc.aio.Channel, service: ServiceDescriptor, name: str) -> Any:
    method = service.methods_by_name[name]
    request, response = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
    make = channel.unary_stream if method.server_streaming else channel.unary_unary
    return make(f"/{service.full_name}/{name}", request.SerializeToString, response.FromString)


def dial(path: Path) -> grpc.aio.Channel:
    # Go servers refuse the socket's path as authority. Its own pool keeps an old back-off out of a new dial.
    options = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.aio.insecure_channel(f"unix:{path}", options)


class SocketServer:
    """Runs a gRPC server on one socket path, and never takes or removes another server's socket."""

    def __init__(self, path: Path, services: Sequence[Service]) -> None:
        if len(os.fsencode(path)) > _LONGEST_PATH:
            raise InputError(f"{path} is too long for a socket; use a shorter --kubelet-dir")
        self.path = path
        self._services = services
        self._server: grpc.aio.Server | None = None
        self._made: tuple[int, int] | None = None

    @property
    def is_up(self) -> bool:
        return self._server is not None and self._identity() == self._made

    def _identity(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    async def listen(self) -> None:
        """Listen anew. Binding would silently take over a live socket, so that is refused."""
        await self.stop()
        if is_live(self.path):
            raise UserError(
                f"another driver is serving {self.path}; stop it, or watch beside it with --driver none"
            )
        server = grpc.aio.server()
        for service, functions in self._services:
            handlers = {
                name: _handler(service.methods_by_name[name], each) for name, each in functions.items()
            }
            server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service.full_name, handlers)]
            )
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.unlink(missing_ok=True)
            server.add_insecure_port(f"unix:{self.path}")
        except (OSError, RuntimeError) as error:
            raise UserError(f"cannot listen on {self.path}: {error}; check --kubelet-dir") from error
        await server.start()
        self._server, self._made = server, self._identity()

    async def stop(self, grace: float = 0) -> None:
        if server := self._server:
            self._server = None
            # Stopping unlinks the path, whoever has bound it since.
            theirs = (
                self.path.with_name(f".{self.path.name}.kept")
                if self._identity() not in (None, self._made)
                else None
            )
            with contextlib.suppress(OSError):
                if theirs:
                    os.link(self.path, theirs)
            await server.stop(grace)
            with contextlib.suppress(OSError):
                if theirs:
                    theirs.replace(self.path)
                    theirs.unlink()  # renaming onto another link to the same file leaves both
