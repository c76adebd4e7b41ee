"""Say why a pod, a workload or a group is waiting for NPUs. Reads the API server with your own rights."""

import argparse
import asyncio
import dataclasses
import gc
import json

from dra.util.errors import InputError
from npu_observe.cli import kubectl_flags
from npu_observe.explain import kinds, render
from npu_observe.explain.result import Explanation, Verdict
from npu_observe.explain.workload import explain

CANNOT_TELL_STATUS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", metavar="|".join(kinds.KINDS), help="or KIND/NAME, as kubectl prints it")
    parser.add_argument("name", metavar="NAME", nargs="?", help="or NAMESPACE/NAME, as `status` prints it")
    parser.add_argument("-n", "--namespace", help="else the context's")
    parser.add_argument("--all", action="store_true", help="show every node and holder")
    parser.add_argument("--json", action="store_true", help="print JSON")
    kubectl_flags.add_arguments(parser)
    parser.epilog = (
        f"Exit status: 0 explained, 1 could not read, 2 bad usage, {CANNOT_TELL_STATUS} cannot tell."
    )


def _target(args: argparse.Namespace) -> tuple[str, str | None, str]:
    """Returns the kind, the namespace if one is given, and the name."""
    word, *path = "/".join(filter(None, (args.kind, args.name))).split("/")
    if (kind := kinds.canonical(word)) not in kinds.KINDS:
        raise InputError(f"{word!r} is not a kind that can be explained; use {', '.join(kinds.KINDS)}")
    if len(path) not in (1, 2) or not all(path):
        raise InputError(f"give the {kind}'s name, as NAME or NAMESPACE/NAME")
    namespace = path[0] if len(path) == 2 else args.namespace
    if args.namespace and args.namespace != namespace:
        raise InputError(f"{'/'.join(path)} is not in the namespace {args.namespace}; leave out -n")
    return kind, namespace, path[-1]


async def _explain(args: argparse.Namespace) -> Explanation:
    kind, namespace, name = _target(args)
    async with await kubectl_flags.connect(args) as client:
        return await explain(client, kind, namespace or client.namespace, name)


def run(args: argparse.Namespace) -> int:
    gc.disable()  # a large fleet's objects all stay in use, and searching them for garbage is slow
    try:
        explanation = asyncio.run(_explain(args))
    finally:
        gc.enable()
    if args.json:
        print(json.dumps(dataclasses.asdict(explanation), indent=2))
    else:
        print(render.as_text(explanation, everything=args.all))
    return CANNOT_TELL_STATUS if explanation.verdict is Verdict.CANNOT_TELL else 0
