"""Offer cordoned chips again, and release those that are kept out for their past faults."""

import argparse

from npu_observe.cli import maintenance
from npu_observe.maintenance.cordon import uncordon


def add_arguments(parser: argparse.ArgumentParser) -> None:
    maintenance.add_arguments(parser, timeout="30s")


def run(args: argparse.Namespace) -> int:
    return maintenance.run(args, uncordon)
