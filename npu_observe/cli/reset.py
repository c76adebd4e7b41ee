"""Hot-reset chips, with the others of their reset groups. It is refused while any of them is in use."""

import argparse
import functools

from npu_observe.cli import maintenance
from npu_observe.maintenance.reset import reset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    maintenance.add_arguments(parser, timeout="15m")
    parser.add_argument(
        "--force", action="store_true", help="go on where use is unknown, and destroy vNPUs that nothing uses"
    )


def run(args: argparse.Namespace) -> int:
    return maintenance.run(args, functools.partial(reset, force=args.force))
