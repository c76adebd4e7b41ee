"""The arguments and the connection that `cordon`, `uncordon`, `drain` and `reset` share."""

import argparse
import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence

from dra.kube.client import Client
from dra.kube.objects.npunode import LONGEST_REASON
from dra.model.maintenance import Action
from npu_observe.cli.values import add_option, node_name, path
from npu_observe.maintenance.target import MaintenanceTarget
from npu_observe.terminal import encodable, printable

Verb = Callable[[MaintenanceTarget, Sequence[str], Action], Awaitable[object]]
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


def _reason(text: str) -> str:
    words = encodable(" ".join(text.split()))
    if not 0 < len(words) <= LONGEST_REASON:
        raise argparse.ArgumentTypeError(f"give 1 to {LONGEST_REASON} characters, not {len(words)}")
    return words


def _duration(text: str) -> float:
    part = r"([0-9]{1,9}(?:\.[0-9]+)?)([smh]|$)"
    if not re.fullmatch(f"(?:{part})+", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration; write 90s, 5m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, text.strip()))


def add_arguments(parser: argparse.ArgumentParser, *, timeout: str, needs_reason: bool = False) -> None:
    parser.add_argument("node", metavar="NODE", type=node_name)
    parser.add_argument(
        "devices", metavar="DEVICE", nargs="*", default=(), help="such as npu-3; else all of the node's chips"
    )
    parser.add_argument(
        "--reason", metavar="TEXT", type=_reason, required=needs_reason, help="recorded with your name"
    )
    parser.add_argument("--dry-run", action="store_true", help="check and show it, but change nothing")
    parser.add_argument(
        "--timeout",
        metavar="DURATION",
        type=_duration,
        default=timeout,
        help=f"0 is none (default: {timeout})",
    )
    add_option(
        parser, "--kubeconfig", "FILE", path, None, "else KUBECONFIG, ~/.kube/config, or the pod's account"
    )
    parser.add_argument("--context", help="of the kubeconfig; else its current one")
    parser.epilog = "Exit status: 0 done, 1 refused, failed or not done in time, 2 bad usage."


def _say(line: str) -> None:
    print(printable(line), flush=True)


def run(args: argparse.Namespace, verb: Verb) -> int:
    async def connected() -> None:
        async with await Client.connect(args.kubeconfig, args.context) as client:
            target = MaintenanceTarget(client, args.node, _say, dry_run=args.dry_run, timeout=args.timeout)
            await verb(target, args.devices, await target.action(args.reason or ""))

    asyncio.run(connected())
    return 0
