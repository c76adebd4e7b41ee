"""Report device-hours and their cost by namespace and model, and quotas that are too large."""

import argparse
import asyncio
import sys
import time
from pathlib import Path

from dra.util.errors import InputError
from npu_observe.billing import formats, groups, prices, prometheus
from npu_observe.billing.period import DEFAULT_LENGTH, parse_period
from npu_observe.billing.report import Report, build_report
from npu_observe.cli import kubectl_flags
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
    parser.add_argument("--group-by", metavar="LABEL", help="sum the namespaces by this label, such as team")
    price = "of a device-hour; repeat it for each model, or leave out MODEL= for all others"
    parser.add_argument("--price", metavar="MODEL=PRICE", action="append", default=[], help=price)
    most = "workloads, claims and pieces of advice to list (default: 10)"
    parser.add_argument("--idlest", metavar="N", type=int, default=10, help=most)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print JSON")
    part = "print one table as CSV; by default the first"
    output.add_argument("--csv", nargs="?", const=True, choices=formats.PARTS, help=part)
    kubectl_flags.add_arguments(
        parser, "reaching the API server, if Prometheus lacks the label of --group-by"
    )


async def _namespace_labels(args: argparse.Namespace) -> dict[str, dict[str, str]]:
    async with await kubectl_flags.connect(args) as client:
        listed = [each["metadata"] for each in await client.items("/api/v1/namespaces")]
    return {each["name"]: each.get("labels") or {} for each in listed}


async def _report(args: argparse.Namespace) -> Report:
    if not 0 <= args.idlest <= _MOST_IDLEST:
        raise InputError(f"--idlest: give a number from 0 to {_MOST_IDLEST}")
    label = None if args.group_by is None else groups.check_label(args.group_by)
    if args.csv == "groups" and not label:
        raise InputError("--csv groups needs --group-by")
    given_prices = prices.parse_prices(args.price)
    period = parse_period(args.since, args.start, args.end, time.time())
    token = read_token(args.token_file).decode() if args.token_file else None
    most = 0 if args.csv in ("namespaces", "groups") else args.idlest
    async with prometheus.connect(args.prometheus, token, args.ca_file) as server:
        report = await build_report(server, period, args.namespace, most)
        if given_prices:
            report = prices.priced(report, given_prices)
        return (
            await groups.grouped(report, label, server, lambda: _namespace_labels(args)) if label else report
        )


def run(args: argparse.Namespace) -> int:
    if args.csv is True:
        args.csv = "groups" if args.group_by else "namespaces"
    report = asyncio.run(_report(args))
    for note in report.notes:
        print(f"npu-observe: note: {printable(note)}", file=sys.stderr)
    if args.csv:
        sys.stdout.write(formats.as_csv(report, args.csv))
    else:
        sys.stdout.write(formats.as_json(report) if args.json else formats.as_table(report))
    return 0
