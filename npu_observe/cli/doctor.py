"""Check this node and its cluster, and name each fix. Takes the daemon's options; in its pod, it has them."""

import argparse
import asyncio
import dataclasses
import json
import os
import socket
from collections import Counter
from collections.abc import Sequence

from dra.kube import kubeconfig
from dra.model.checks import Check, Status
from dra.model.options import DriverMode
from npu_observe.cli import options
from npu_observe.doctor.run import examine
from npu_observe.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--strict", action="store_true", help="count warnings as failures")
    options.add_daemon_options(parser)
    parser.epilog = "Exit status: 0 nothing failed, 1 a check failed, 2 bad usage."


def run(args: argparse.Namespace) -> int:
    # Unlike the daemon, it is of use on a machine that is in no cluster yet.
    args.node_name = args.node_name or os.environ.get("NODE_NAME") or socket.gethostname().lower()
    settings = options.settings(args)
    is_wanted = settings.node.use_api or args.driver in (DriverMode.DRA, DriverMode.DEVICE_PLUGIN)
    use_api = is_wanted and kubeconfig.is_available(args.kubeconfig)
    settings = dataclasses.replace(settings, node=dataclasses.replace(settings.node, use_api=use_api))
    checks = asyncio.run(examine(settings))
    print(json.dumps(list(map(dataclasses.asdict, checks)), indent=2) if args.json else _text(checks))
    failing = (Status.FAIL, Status.WARN) if args.strict else (Status.FAIL,)
    return int(any(check.status in failing for check in checks))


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
