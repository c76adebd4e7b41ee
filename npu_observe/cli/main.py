"""Chooses the command, and turns its errors into one line and an exit status."""

import argparse
import importlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

from dra.util.errors import InputError, UserError
from npu_observe import __version__
from npu_observe.terminal import printable

COMMANDS = {
    "serve": "run the node daemon",
    "controller": "run the controller of multi-node jobs and driver upgrades",
    "install-step": "do one step of a driver upgrade; the controller runs it in a pod",
    "demo": "run a simulated node, or with --nodes a fleet; needs no cluster and no root",
    "status": "show the whole fleet: what needs attention, why pods wait, and which chips are free",
    "devices": "list this node's chips, or those in saved npu-smi output",
    "top": "show chips and their tenants' use against quota",
    "trace": "show a claim's or pod's allocation as a waterfall",
    "history": "show the chips' faults, cordons, evictions and resets, with the pods that were there",
    "explain": "say why a pod or Job is waiting for NPUs",
    "doctor": "check a node and its cluster, and name each fix",
    "cordon": "keep new pods off a chip, or off all of a node's",
    "uncordon": "offer chips again",
    "drain": "cordon chips and evict their pods",
    "reset": "hot-reset idle chips",
    "usage": "report device-hours by namespace from Prometheus",
    "completion": "print the script that completes these commands in bash",
}
_KUBECTL_SWITCHES = ("-A", "--all-namespaces", "--insecure-skip-tls-verify")


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises InputError instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _command_first(argv: Sequence[str]) -> list[str]:
    """As in kubectl, flags may stand before the command."""
    at = 0
    while at < len(argv) and argv[at].startswith("-") and argv[at] not in ("-h", "--help", "--version"):
        is_whole = "=" in argv[at] or argv[at] in _KUBECTL_SWITCHES or re.fullmatch("-[^-].+", argv[at])
        at += 1 if is_whole else 2
    return [argv[at], *argv[:at], *argv[at + 1 :]] if at < len(argv) else list(argv)


def _plain_switches(argv: Sequence[str]) -> Iterator[str]:
    """Scripts give kubectl's switches a value, as in `--insecure-skip-tls-verify=true`."""
    for word in argv:
        flag, _, value = word.partition("=")
        if flag not in _KUBECTL_SWITCHES or value.lower() not in ("true", "t", "1", "false", "f", "0"):
            yield word
        elif value.lower() in ("true", "t", "1"):
            yield flag


def _parsers(chosen: str, prog: str) -> tuple[argparse.ArgumentParser, argparse.ArgumentParser | None]:
    """Returns the whole program's parser, and that of the chosen command."""
    parser = _Parser(prog=prog, description="Share and watch NPUs on Kubernetes.")
    parser.add_argument("--version", action="version", version=f"npu-observe {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, allow_abbrev=False)
        if name == chosen:  # the daemon must not pay for other commands' imports
            module = importlib.import_module(f"npu_observe.cli.{name.replace('-', '_')}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser, commands.choices.get(chosen)


def _complete(words: Sequence[str]) -> int:
    from npu_observe.cli import candidates, kubectl_flags

    *before, typed = words or [""]
    name, *rest = _command_first(before) or [""]
    if command := _parsers(name, "")[1]:
        lines = candidates.complete(command, [*rest, typed])
    elif not name or name.startswith("-"):
        kubectl_flags.add_arguments(shared := argparse.ArgumentParser())
        lines = candidates.complete(shared, [*before, typed], COMMANDS)
    else:
        lines = [candidates.NO_FILES]
    print("\n".join(lines))
    return 0


def _run(argv: Sequence[str], prog: str) -> int:
    if argv and argv[0] == "__complete":
        return _complete(argv[1:])
    argv = _command_first(list(_plain_switches(argv)))
    parser, command = _parsers(argv[0] if argv else "", prog)
    # As in kubectl, a flag may stand between two names.
    args = command.parse_intermixed_args(argv[1:]) if command else parser.parse_args(argv)
    status: int = args.run(args)
    return status


def kubectl_main() -> int:
    """The program kubectl-npu, which kubectl runs for `kubectl npu`."""
    return main(prog="kubectl npu")


def kubectl_complete() -> int:
    """The program kubectl_complete-npu, which kubectl asks for completions."""
    return main(["__complete", *sys.argv[1:]])


def main(argv: Sequence[str] | None = None, prog: str = "npu-observe") -> int:
    try:
        status = _run(sys.argv[1:] if argv is None else argv, prog)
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
