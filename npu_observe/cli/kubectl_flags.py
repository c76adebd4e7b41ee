"""Takes kubectl's flags for choosing a cluster and a user, and connects with them."""

import argparse
from typing import TYPE_CHECKING

from dra.util.errors import InputError
from npu_observe.cli.values import add_option, duration, path

if TYPE_CHECKING:
    from dra.kube.client import Client

# Each sets the kubeconfig's field of the same name.
_OF_CLUSTER = {
    "server": ("URL", "the API server's address"),
    "certificate-authority": ("FILE", "the authority of its certificate"),
}
_OF_USER = {
    "as": ("USER", "act as this user"),
    "as-uid": ("UID", "with this UID"),
    "token": ("TOKEN", "a bearer token for the API server"),
    "client-certificate": ("FILE", "a client certificate for the API server"),
    "client-key": ("FILE", "its private key"),
}


def add_arguments(parser: argparse.ArgumentParser, title: str = "kubectl's flags") -> None:
    """Add these last: a flag that the command has already keeps its own meaning."""
    group, taken = parser.add_argument_group(title), parser._option_string_actions
    if "--kubeconfig" not in taken:
        where = "else KUBECONFIG, ~/.kube/config, or the pod's account"
        add_option(group, "--kubeconfig", "FILE", path, None, where)
    group.add_argument("--context", metavar="NAME", help="of the kubeconfig; else its current one")
    group.add_argument("--cluster", metavar="NAME", help="of the kubeconfig; else the context's")
    group.add_argument("--user", metavar="NAME", help="of the kubeconfig; else the context's")
    for name, (metavar, meaning) in (_OF_CLUSTER | _OF_USER).items():
        flags = ["-s"] * (name == "server") + [f"--{name}"]
        group.add_argument(*flags, metavar=metavar, type=path if metavar == "FILE" else str, help=meaning)
    group.add_argument("--as-group", metavar="GROUP", action="append", help="with --as; may be repeated")
    if "--tls-server-name" not in taken:
        meaning = "the name in the server's certificate"
        group.add_argument("--tls-server-name", metavar="NAME", dest="api_server_name", help=meaning)
    group.add_argument("--insecure-skip-tls-verify", action="store_true", help="trust any API server")
    group.add_argument("--request-timeout", metavar="DURATION", type=duration, help="(default: 10s)")
    if "--namespace" not in taken:  # kubectl also ignores it for what is in no namespace
        group.add_argument("-n", "--namespace", help=argparse.SUPPRESS)
    if "--json" in taken and "--output" not in taken:
        parser.add_argument("-o", "--output", choices=("json",), dest="json", help="the same as --json")


def chooses_cluster(args: argparse.Namespace) -> bool:
    return bool(args.context or args.cluster or args.server)


async def connect(args: argparse.Namespace) -> "Client":
    from dra.kube.client import Client  # aiohttp is slow to import, and `top --url` does without
    from dra.kube.kubeconfig import Overrides

    def given(*names: str) -> dict[str, object]:
        values = {name: vars(args)[name.replace("-", "_")] for name in names}
        return {name: value if value is True else str(value) for name, value in values.items() if value}

    user = given(*_OF_USER) | ({"as-groups": args.as_group} if args.as_group else {})
    if "as" not in user and user.keys() & {"as-groups", "as-uid"}:
        raise InputError("--as-group and --as-uid need --as")
    cluster = given(*_OF_CLUSTER, "insecure-skip-tls-verify")
    if name := vars(args).get("api_server_name"):
        cluster["tls-server-name"] = name
    overrides = Overrides(cluster_name=args.cluster, user_name=args.user, cluster=cluster, user=user)
    client = await Client.connect(args.kubeconfig, args.context, overrides=overrides)
    if args.request_timeout is not None:
        client.request_seconds = args.request_timeout  # 0 is no limit, to aiohttp as to kubectl
    return client
