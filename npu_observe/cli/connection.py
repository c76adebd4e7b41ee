"""Connects a command to a daemon: at an address, or on a node through the API server."""

import argparse
import asyncio
import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from dra.util.errors import InputError, UserError
from npu_observe.api.client import ClientOptions, DaemonApi, DaemonClient
from npu_observe.cli import kubectl_flags
from npu_observe.cli.values import add_option, node_name, path

DEFAULT_URL = "http://127.0.0.1:9482"
_LOOKUP_SECONDS = 3.0  # the local daemon must stay of use while the API server is down
_POD = re.compile(r"(?!(?:resource)?claim/)(?:(?:pods?|po)/|([a-z0-9][-a-z0-9]*)/)?([a-z0-9][-a-z0-9.]*)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reaching the daemon (--url is also NPU_OBSERVE_URL, and so on)")
    where = group.add_mutually_exclusive_group()
    add_option(where, "--url", "URL", str, None, f"the daemon (default: {DEFAULT_URL})")
    where.add_argument("--node", type=node_name, help="that node's daemon, through the API server")
    add_option(group, "--token-file", "FILE", path, None, "the daemon's token; with --node, else its Secret")
    add_option(group, "--tls-ca", "FILE", path, None, "trust this CA, instead of the system's")
    add_option(group, "--tls-server-name", "NAME", str, None, "the name in the daemon's certificate")
    add_option(group, "--tls-client-cert", "FILE", path, None, "present this certificate")
    add_option(group, "--tls-client-key", "FILE", path, None, "its private key")
    add_daemon_namespace(group)
    kubectl_flags.add_arguments(parser, "kubectl's flags, for --node")


def add_daemon_namespace(group: argparse._ActionsContainer) -> None:
    add_option(
        group, "--daemon-namespace", "NAME", str, None, "the daemon's namespace; else all are searched"
    )


@contextlib.contextmanager
def daemon_api(args: argparse.Namespace, pod: str = "", namespace: str | None = None) -> Iterator[DaemonApi]:
    """With neither --url nor --node, `pod` leads to its own node."""
    named = None if args.node or args.url is not None else _POD.fullmatch(pod)
    target = args.node or (named and _elsewhere(args, named[1] or namespace, named[2]))
    if not target:
        yield _direct(args)
        return
    from npu_observe.api.proxied_client import proxied_client  # aiohttp is slow to import

    with proxied_client(
        target,
        connect=lambda: kubectl_flags.connect(args),
        daemon_namespace=args.daemon_namespace,
        token_file=args.token_file,
    ) as daemon:
        yield daemon


@contextlib.contextmanager
def group_api(args: argparse.Namespace) -> Iterator[Callable[[], dict[str, Any]]]:
    """Yields a function that reads the group `args.group` from all its nodes."""
    if args.node:
        raise InputError("--group reads all of the group's nodes; leave out --node")
    from npu_observe.api.proxied_client import group_client

    with group_client(
        args.namespace,
        args.group,
        connect=lambda: kubectl_flags.connect(args),
        daemon_namespace=args.daemon_namespace,
        token_file=args.token_file,
    ) as fetch:
        yield fetch


def _direct(args: argparse.Namespace) -> DaemonClient:
    given = ClientOptions(*(getattr(args, name) for name in ClientOptions._fields))
    return DaemonClient(given._replace(url=DEFAULT_URL) if args.url is None else given)


def _elsewhere(args: argparse.Namespace, namespace: str | None, pod: str) -> str | None:
    """Returns the pod's node, or None if the local daemon is the one to ask."""
    from dra.kube import kubeconfig

    if kubectl_flags.chooses_cluster(args):
        return asyncio.run(_node_of(args, namespace, pod))
    if not kubeconfig.is_available(args.kubeconfig):
        return None
    try:
        local = _direct(args).get("node", "chips")
    except InputError:
        raise
    except UserError:
        return asyncio.run(_node_of(args, namespace, pod))
    tenants = (each for chip in local["chips"] for each in chip["tenants"])
    if any(
        pod in (*each["pods"], each["claim"]) and namespace in (None, each["namespace"]) for each in tenants
    ):
        return None
    with contextlib.suppress(UserError, TimeoutError):  # the name may also be a claim's, or an id
        node = asyncio.run(asyncio.wait_for(_node_of(args, namespace, pod), _LOOKUP_SECONDS))
        return None if node == local["node"] else node
    return None


async def _node_of(args: argparse.Namespace, namespace: str | None, pod: str) -> str:
    from npu_observe.api.pod_proxy import node_of_pod

    async with await kubectl_flags.connect(args) as client:
        return await node_of_pod(client, pod, namespace)
