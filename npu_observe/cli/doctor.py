"""Check a node and its cluster, and name each fix. With --node, it runs in that node's daemon pod.
Without, it checks this node, and takes the daemon's options."""

import argparse
import asyncio
import dataclasses
import json
import os
import socket
from collections import Counter
from collections.abc import Callable, Sequence

from dra.kube import kubeconfig
from dra.model.checks import Check, Status
from dra.model.options import DriverMode
from dra.util.errors import InputError, UserError
from npu_observe.api.pod_exec import run_in_daemon
from npu_observe.cli import connection, kubectl_flags, options
from npu_observe.cli.values import node_name
from npu_observe.doctor.run import examine
from npu_observe.terminal import printable

# With --node no token of the daemon is needed, but a script may give one to every command.
_FOR_BOTH = ("kubeconfig", "token_file")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--strict", action="store_true", help="count warnings as failures")
    parser.add_argument("--node", type=node_name, help="check that node, through the API server")
    connection.add_daemon_namespace(parser)
    options.add_daemon_options(parser)
    kubectl_flags.add_arguments(parser, "kubectl's flags, for --node")
    parser.epilog = "Exit status: 0 nothing failed, 1 a check failed, 2 bad usage."


def run(args: argparse.Namespace) -> int:
    checks = asyncio.run(_of_node(args) if args.node else _of_this_node(args))
    print(json.dumps(list(map(dataclasses.asdict, checks)), indent=2) if args.json else _text(checks))
    failing = (Status.FAIL, Status.WARN) if args.strict else (Status.FAIL,)
    return int(any(check.status in failing for check in checks))


def _refuse(args: argparse.Namespace, add: Callable[[argparse.ArgumentParser], None], problem: str) -> None:
    """An option that would have no effect must not seem to have had one."""
    add(parser := argparse.ArgumentParser())
    defaults = vars(parser.parse_args([]))
    for each in parser._actions:
        if vars(args).get(each.dest) != defaults.get(each.dest) and each.dest not in _FOR_BOTH:
            raise InputError(f"{each.option_strings[-1]} {problem}")


async def _of_node(args: argparse.Namespace) -> list[Check]:
    _refuse(args, options.add_daemon_options, "does not go with --node, which uses that daemon's options")
    async with await kubectl_flags.connect(args) as client:
        report = await run_in_daemon(client, args.node, args.daemon_namespace, "doctor", "--json")
    try:
        return [Check(each["check"], Status(each["status"]), each["message"], each["fix"]) for each in report]
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"cannot read the report of {args.node}; is its daemon a newer release?") from error


async def _of_this_node(args: argparse.Namespace) -> list[Check]:
    _refuse(args, kubectl_flags.add_arguments, "needs --node")
    del args.node  # Settings has another field of this name
    # Unlike the daemon, it is of use on a machine that is in no cluster yet.
    args.node_name = args.node_name or os.environ.get("NODE_NAME") or socket.gethostname().lower()
    settings = options.settings(args)
    is_wanted = settings.node.use_api or args.driver in (DriverMode.DRA, DriverMode.DEVICE_PLUGIN)
    use_api = is_wanted and kubeconfig.is_available(args.kubeconfig)
    settings = dataclasses.replace(settings, node=dataclasses.replace(settings.node, use_api=use_api))
    return await examine(settings)


def _text(checks: Sequence[Check]) -> str:
    width = max(len(check.check) for check in checks)
    lines = []
    for check in checks:
        status = check.status.upper() if check.status in (Status.WARN, Status.FAIL) else check.status
        lines.append(f"{status:4}  {check.check:{width}}  {check.message}")
        if check.fix:
            lines.append(f"{'':{width + 8}}fix: {check.fix}")
    counts = Counter(check.status for check in checks)
    lines += ("", ", ".join(f"{counts[status]} {status}" for status in Status))
    return "\n".join(map(printable, lines))
