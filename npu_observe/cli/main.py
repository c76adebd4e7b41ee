"""Chooses the command, and turns its errors into one line and an exit status."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from dra.util.errors import InputError, UserError
from npu_observe import __version__
from npu_observe.terminal import printable

COMMANDS = {
    "serve": "run the node daemon",
    "controller": "run the controller of multi-node jobs",
    "demo": "run the daemon on a simulated node with tenants; needs no cluster and no root",
    "devices": "list this node's chips, or those in saved npu-smi output",
    "top": "show chips and their tenants' use against quota",
    "trace": "show a claim's or pod's allocation as a waterfall",
    "history": "show the chips' faults, cordons, evictions and resets, with the pods that were there",
    "explain": "say why a pod or Job is waiting for NPUs",
    "doctor": "check this node and its cluster, and name each fix",
    "cordon": "keep new pods off a chip, or off all of a node's",
    "uncordon": "offer chips again",
    "drain": "cordon chips and evict their pods",
    "reset": "hot-reset idle chips",
    "usage": "report device-hours by namespace from Prometheus",
}


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises InputError instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="npu-observe", description="Share and watch NPUs on Kubernetes.")
    parser.add_argument("--version", action="version", version=f"npu-observe {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, allow_abbrev=False)
        if argv and argv[0] == name:  # the daemon must not pay for other commands' imports
            module = importlib.import_module(f"npu_observe.cli.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        status: int = args.run(args)
        sys.stdout.flush()
    except UserError as error:
        print(f"npu-observe: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit would flush again
        return 141
    return status
