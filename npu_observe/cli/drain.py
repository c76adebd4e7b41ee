"""Cordon chips, evict their pods within their disruption budgets, and wait until the chips are free."""

import argparse
import functools

from npu_observe.cli import maintenance
from npu_observe.maintenance.drain import drain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    maintenance.add_arguments(parser, timeout="0")
    parser.add_argument("--force", action="store_true", help="also evict pods that no controller replaces")


def run(args: argparse.Namespace) -> int:
    return maintenance.run(args, functools.partial(drain, force=args.force))
