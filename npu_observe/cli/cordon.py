"""Keep new pods off some chips of a node, or off all. Running pods are not touched."""

import argparse

from npu_observe.cli import maintenance
from npu_observe.maintenance.cordon import cordon


def add_arguments(parser: argparse.ArgumentParser) -> None:
    maintenance.add_arguments(parser, timeout="30s", needs_reason=True)


def run(args: argparse.Namespace) -> int:
    return maintenance.run(args, cordon)
