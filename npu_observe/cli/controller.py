"""Run the controller: place multi-node jobs, restart them after a fault, and upgrade the nodes' drivers."""

import argparse
import asyncio
import re

from dra.util.tasks import run_until_signalled
from npu_observe import logging_setup
from npu_observe.cli import values
from npu_observe.cli.values import add_choice, add_option, add_switch, path, seconds, whole_number
from npu_observe.controller.options import ControllerOptions, GroupOptions
from npu_observe.web_options import WebOptions

_DEFAULT = ControllerOptions()


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a Kubernetes name; use a to z, digits and dashes")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Every option is also a variable: --bind-timeout is NPU_OBSERVE_BIND_TIMEOUT."
    group = parser.add_argument_group("cluster")
    add_option(
        group, "--kubeconfig", "FILE", path, None, "else KUBECONFIG, ~/.kube/config, or the pod's account"
    )
    add_option(
        group, "--lease-namespace", "NAME", _name, None, "of the Lease; else the pod's or the context's"
    )
    add_option(group, "--lease-name", "NAME", _name, _DEFAULT.lease_name, "the Lease that elects the leader")
    duration = _DEFAULT.lease_duration
    add_option(group, "--lease-duration", "SECONDS", whole_number(2, 3600), duration, "until a standby leads")
    group, limits, span = parser.add_argument_group("groups"), _DEFAULT.groups, seconds(0, 86400)
    for flag, default, meaning in (
        ("--bind-timeout", limits.bind_timeout, "place a group again if a pod stays unschedulable this long"),
        ("--shrink-after", limits.shrink_after, "an elastic Job waits this long for its full size"),
        ("--node-lost-after", limits.node_lost_after, "a node is lost once it is not ready for this long"),
        ("--breaker-window", limits.breaker_window, "the time over which restarts are counted"),
    ):
        add_option(
            group, flag, "SECONDS", seconds(1, 86400) if flag == "--bind-timeout" else span, default, meaning
        )
    most = limits.breaker_restarts
    add_option(group, "--breaker-restarts", "N", whole_number(0, 100_000), most, "most restarts in a window")
    add_switch(group, "--keep-lost-pods", "never force the deletion of a pod on a lost node")
    group = parser.add_argument_group("upgrades")
    add_option(
        group, "--installer-template", "NAME", _name, None, "the PodTemplate of installers; else none is run"
    )
    group = parser.add_argument_group("watching")
    add_option(group, "--listen", "HOST:PORT", values.address, ":9483", "metrics, probes and the fleet page")
    add_option(group, "--otlp-endpoint", "ENDPOINT", str, None, "send traces: host:port, or an https URL")
    add_choice(group, "--log-format", ("text", "json"), "text", "format of the log")
    add_choice(group, "--log-level", ("debug", "info", "warning", "error"), "info", "least level logged")
    values.add_http_security(parser.add_argument_group("HTTP security"))


def run(args: argparse.Namespace) -> int:
    options = ControllerOptions(
        web=WebOptions(**values.fields_of(WebOptions, args)),
        groups=GroupOptions(**values.fields_of(GroupOptions, args)),
        **values.fields_of(ControllerOptions, args),
    )
    logging_setup.configure(args.log_format, args.log_level)
    from npu_observe.controller import main  # imports that `--help` and a bad option are spared
    from npu_observe.fleet import page

    async def serve() -> None:
        async with main.running(options, routes=page.routes):
            await asyncio.Event().wait()

    run_until_signalled(serve())
    return 0
