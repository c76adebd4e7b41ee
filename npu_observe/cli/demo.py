"""Run the real daemon on a simulated node with whole, soft-shared and partitioned chips, while
tenants come and go through its gRPC sockets. With --nodes, run the real controller and its
fleet page on made-up nodes instead. Needs no cluster and no root, and leaves nothing behind."""

import argparse
import dataclasses

from dra.hardware.backend import HardwareOptions
from dra.model.options import NodeOptions
from dra.util.errors import InputError
from dra.util.tasks import run_until_signalled
from npu_observe import logging_setup
from npu_observe.cli import options, values
from npu_observe.settings import Settings, WebOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    values.add_option(parser, "--duration", "SECONDS", values.seconds(0.1, 1e7), None, "stop after this long")
    size = values.whole_number(1, 2000)
    values.add_option(parser, "--nodes", "N", size, None, "show a fleet of this many nodes")
    options.add_watching_options(parser, "127.0.0.1:9482", 2.0)


def run(args: argparse.Namespace) -> int:
    logging_setup.configure(args.log_format, args.log_level)
    return _fleet(args) if args.nodes else _node(args)


def _fleet(args: argparse.Namespace) -> int:
    if args.compat:
        raise InputError("--compat is for one node's metrics; leave out --nodes")
    from npu_observe.controller.options import ControllerOptions
    from npu_observe.demo import run_fleet

    chosen = ControllerOptions(web=WebOptions(listen=args.listen), otlp_endpoint=args.otlp_endpoint)
    run_until_signalled(run_fleet.run_demo(args.nodes, chosen, args.duration))
    return 0


def _node(args: argparse.Namespace) -> int:
    from npu_observe.demo import run

    def settings_for(node: NodeOptions, hardware: HardwareOptions) -> Settings:
        return Settings(
            node=dataclasses.replace(node, interval=args.interval),
            hardware=hardware,
            web=WebOptions(listen=args.listen),
            otlp_endpoint=args.otlp_endpoint,
            compat=args.compat,
        )

    run_until_signalled(run.run_demo(settings_for, args.duration))
    return 0
