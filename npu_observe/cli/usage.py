"""Report device-hours allocated and used by namespace and model, and the idlest allocations."""

import argparse
import asyncio
import sys
import time
from pathlib import Path

from dra.util.errors import InputError
from npu_observe.billing import formats, prometheus
from npu_observe.billing.period import DEFAULT_LENGTH, parse_period
from npu_observe.billing.report import Report, build_report
from npu_observe.cli.values import add_option
from npu_observe.terminal import printable
from npu_observe.web.credentials import read_token

_MOST_IDLEST = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_option(
        parser, "--prometheus", "URL", str, "http://localhost:9090", "the server that scrapes the nodes"
    )
    parser.add_argument("--token-file", metavar="FILE", type=Path, help="a bearer token for it")
    parser.add_argument("--ca-file", metavar="FILE", type=Path, help="the authority of its certificate")
    parser.add_argument("--since", metavar="LENGTH", help=f"such as 12h or 30d (default: {DEFAULT_LENGTH})")
    parser.add_argument("--from", dest="start", metavar="TIME", help="such as 2026-11-01; UTC unless it says")
    parser.add_argument(
        "--to", dest="end", metavar="TIME", help="a date means its first moment (default: now)"
    )
    parser.add_argument("-n", "--namespace", help="only this one")
    parser.add_argument("--idlest", metavar="N", type=int, default=10, help="claims to list (default: 10)")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print JSON")
    output.add_argument(
        "--csv", nargs="?", const="namespaces", choices=("namespaces", "idlest"), help="print CSV"
    )


async def _report(args: argparse.Namespace) -> Report:
    if not 0 <= args.idlest <= _MOST_IDLEST:
        raise InputError(f"--idlest: give a number from 0 to {_MOST_IDLEST}")
    period = parse_period(args.since, args.start, args.end, time.time())
    token = read_token(args.token_file).decode() if args.token_file else None
    async with prometheus.connect(args.prometheus, token, args.ca_file) as server:
        return await build_report(
            server, period, args.namespace, 0 if args.csv == "namespaces" else args.idlest
        )


def run(args: argparse.Namespace) -> int:
    report = asyncio.run(_report(args))
    for note in report.notes:
        print(f"npu-observe: note: {printable(note)}", file=sys.stderr)
    if args.csv:
        sys.stdout.write(formats.as_csv(report, args.csv))
    else:
        sys.stdout.write(formats.as_json(report) if args.json else formats.as_table(report))
    return 0
