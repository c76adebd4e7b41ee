"""Show the whole fleet: what needs attention, why pods wait, and which chips are free.
Reads only the API server, with your own rights."""

import argparse
import asyncio
import time

from npu_observe.cli import kubectl_flags, screen
from npu_observe.cluster.access import Access
from npu_observe.fleet import reading, text
from npu_observe.fleet.model import FleetView, Severity
from npu_observe.fleet.view import fleet_view

_STYLES = {None: screen.PLAIN, Severity.WARNING: screen.YELLOW, Severity.ERROR: screen.RED}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-l", "--selector", help="only the nodes with these labels, such as pool=training")
    parser.add_argument("-n", "--namespace", help="only this namespace's pods, groups and holders")
    parser.add_argument("-A", "--all-namespaces", action="store_true", help="the default; it overrides -n")
    parser.add_argument("--all", action="store_true", help="show every row, and every node")
    parser.add_argument("--json", action="store_true", help="print JSON")
    kubectl_flags.add_arguments(parser)
    parser.epilog = "Exit status: 0 shown, 1 could not read, 2 bad usage."


async def _view(args: argparse.Namespace) -> FleetView:
    namespace = None if args.all_namespaces else args.namespace or None
    async with await kubectl_flags.connect(args) as client:
        access = Access(client)
        selected = await reading.selected_nodes(access, args.selector) if args.selector else None
        objects = await reading.read_objects(access, namespace)
    view = fleet_view(objects, time.time(), namespace, selected)
    if selected is not None and not view.nodes:
        view.notes.append(f"No node with NPUs has the labels {args.selector}.")
    return view


def run(args: argparse.Namespace) -> int:
    view = asyncio.run(_view(args))
    if args.json:
        print(view.as_json(indent=2))
    else:
        screen.print_lines([(line, _STYLES[tone]) for line, tone in text.lines(view, everything=args.all)])
    return 0
