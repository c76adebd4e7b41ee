"""Gives commands, which are synchronous, a daemon's API through the API server."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any

from dra.kube.client import Client
from npu_observe.api.client import parse_answer
from npu_observe.api.group_client import GroupClient
from npu_observe.api.pod_proxy import PodProxy

Connect = Callable[[], Coroutine[Any, Any, Client]]


class ProxiedClient:
    """A client of one node's daemon, over one connection to the API server."""

    def __init__(self, runner: asyncio.Runner, proxy: PodProxy, node: str) -> None:
        self._runner = runner
        self._proxy = proxy
        self._node = node

    def get(self, route: str, key: str) -> dict[str, Any]:
        status, body = self._runner.run(self._proxy.get(f"/api/v1/{route}"))
        return parse_answer(f"the daemon of {self._node}", status, body, key, "is it of an older release?")


@contextlib.contextmanager
def proxied_client(
    node: str,
    *,
    connect: Connect,
    daemon_namespace: str | None,
    token_file: Path | None,
) -> Iterator[ProxiedClient]:
    with _connected(connect) as (runner, client):
        yield ProxiedClient(runner, PodProxy(client, node, daemon_namespace, token_file), node)


@contextlib.contextmanager
def group_client(
    namespace: str | None,
    name: str,
    *,
    connect: Connect,
    daemon_namespace: str | None,
    token_file: Path | None,
) -> Iterator[Callable[[], dict[str, Any]]]:
    with _connected(connect) as (runner, client):
        proxy = functools.partial(PodProxy, client, namespace=daemon_namespace, token_file=token_file)
        group = GroupClient(client, namespace or client.namespace, name, proxy)
        yield lambda: runner.run(group.get())


@contextlib.contextmanager
def _connected(connect: Connect) -> Iterator[tuple[asyncio.Runner, Client]]:
    with asyncio.Runner() as runner:
        client = runner.run(connect())
        try:
            yield runner, client
        finally:
            runner.run(client.close())
