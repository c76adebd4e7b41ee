"""Run the node daemon: hand out this node's NPUs, and export their metrics and traces."""

import argparse
import asyncio

from dra.util import memory
from dra.util.tasks import run_until_signalled
from npu_observe import logging_setup
from npu_observe.cli import options
from npu_observe.settings import Settings

_TRIM_SECONDS = 10.0
add_arguments = options.add_daemon_options


def run(args: argparse.Namespace) -> int:
    settings = options.settings(args)
    logging_setup.configure(settings.log_format, settings.log_level)
    memory.tune_allocator()
    memory.shrink_tls_buffers()
    from npu_observe.daemon import main  # a second of imports that `--help` and a bad option are spared

    async def serve(settings: Settings) -> None:
        async with main.running(settings):
            memory.settle()
            while True:
                await asyncio.sleep(_TRIM_SECONDS)
                memory.trim()

    run_until_signalled(serve(settings))
    return 0
