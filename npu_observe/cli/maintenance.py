"""The arguments and the connection that `cordon`, `uncordon`, `drain` and `reset` share."""

import argparse
import asyncio
from collections.abc import Awaitable, Callable, Sequence

from dra.kube.objects.npunode import LONGEST_REASON
from dra.model.maintenance import Action
from npu_observe.cli import kubectl_flags
from npu_observe.cli.values import duration, node_name
from npu_observe.maintenance.target import MaintenanceTarget
from npu_observe.terminal import encodable, printable

Verb = Callable[[MaintenanceTarget, Sequence[str], Action], Awaitable[object]]


def _reason(text: str) -> str:
    words = encodable(" ".join(text.split()))
    if not 0 < len(words) <= LONGEST_REASON:
        raise argparse.ArgumentTypeError(f"give 1 to {LONGEST_REASON} characters, not {len(words)}")
    return words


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
        type=duration,
        default=timeout,
        help=f"0 is none (default: {timeout})",
    )
    kubectl_flags.add_arguments(parser)
    parser.epilog = "Exit status: 0 done, 1 refused, failed or not done in time, 2 bad usage."


def _say(line: str) -> None:
    print(printable(line), flush=True)


def run(args: argparse.Namespace, verb: Verb) -> int:
    async def connected() -> None:
        async with await kubectl_flags.connect(args) as client:
            target = MaintenanceTarget(client, args.node, _say, dry_run=args.dry_run, timeout=args.timeout)
            await verb(target, args.devices, await target.action(args.reason or ""))

    asyncio.run(connected())
    return 0
