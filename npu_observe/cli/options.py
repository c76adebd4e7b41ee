"""The options of the daemon, and of the commands that look at its hardware."""

import argparse
import os
import re
import socket
from pathlib import Path
from typing import Any

from dra.hardware.backend import HardwareOptions
from dra.kube import kubeconfig
from dra.model.options import DriverMode, NodeOptions
from dra.util.errors import InputError
from dra.vendors import registry
from dra.vendors.spec import Flag
from npu_observe.cli import values
from npu_observe.cli.values import add_choice, add_option, add_switch, path, seconds
from npu_observe.settings import Settings, WebOptions

_HARDWARE = HardwareOptions()
_NODE = NodeOptions(node_name="")
_LASTING_CDI_DIR = Path("/etc/cdi")  # Docker starts containers at boot before we could fill /var/run/cdi
# The name is part of a socket's path, which must stay short.
_RESOURCE = re.compile(r"[A-Za-z0-9]([-\w.]{0,46}[A-Za-z0-9])?", re.ASCII)
_CONTAINER_FLAGS = ("docker_socket", "containerd_socket", "recover_containers", "recover_reset_group")


def _socket(text: str) -> Path:
    """Take a socket's path, also as DOCKER_HOST writes it."""
    if "://" in text.removeprefix("unix://"):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a Unix socket; the runtime must be on this machine"
        )
    return path(text.removeprefix("unix://"))


def _resource_names(text: str) -> tuple[tuple[str, str], ...]:
    domains = [each.conventions.resource_domain for each in registry.VENDORS]
    names: dict[str, str] = {}
    for part in filter(str.strip, text.split(",")):
        chips, _, name = (each.strip() for each in part.partition("="))
        domain, _, rest = name.partition("/")
        if not chips or domain not in domains or not _RESOURCE.fullmatch(rest):
            raise argparse.ArgumentTypeError(
                f"{part[:80]!r} is not MODEL=NAME or USUAL-NAME=NAME, "
                f"with a name of at most 48 characters after {'/ or '.join(domains)}/"
            )
        if names.setdefault(chips, name) != name:
            raise argparse.ArgumentTypeError(f"{chips} has two names; keep one")
    return tuple(names.items())


def _vendor_flags() -> list[Flag]:
    return [flag for vendor in registry.VENDORS for flag in vendor.flags]


def add_hardware_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("hardware")
    backends = tuple(registry.backend_choices())
    add_choice(group, "--backend", backends, "auto", "how to reach the chips; auto never simulates")
    add_option(group, "--simulate", "MODEL:COUNT|FILE", str, None, "simulate chips: 910B4:8, or a scenario")
    for flag in _vendor_flags():
        add_option(
            group, f"--{flag.name}", flag.metavar, path if flag.metavar == "PATH" else str, None, flag.help
        )
    add_option(group, "--host-root", "DIR", path, _HARDWARE.host_root, "where the host's files are seen")
    add_option(group, "--state-dir", "DIR", path, _HARDWARE.state_dir, "checkpoint, counters, claims' files")


def add_watching_options(parser: argparse.ArgumentParser, listen: str, interval: float) -> None:
    group = parser.add_argument_group("watching")
    add_option(group, "--listen", "HOST:PORT", values.address, listen, "metrics, probes and the page")
    add_option(group, "--interval", "SECONDS", seconds(0.05, 300), interval, "time between samples")
    add_option(group, "--otlp-endpoint", "ENDPOINT", str, None, "send traces: host:port, or an https URL")
    add_choice(group, "--compat", ("npu-exporter",), None, "also export that exporter's metric names")
    add_choice(group, "--log-format", ("text", "json"), "text", "format of the log")
    add_choice(group, "--log-level", ("debug", "info", "warning", "error"), "info", "least level logged")


def add_daemon_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Every option is also a variable: --share-count is NPU_OBSERVE_SHARE_COUNT."
    group = parser.add_argument_group("driver")
    add_choice(group, "--driver", tuple(map(str, DriverMode)), "dra", "none only observes")
    add_option(group, "--node-name", "NAME", values.node_name, None, "this node; else NODE_NAME")
    add_option(
        group, "--kubeconfig", "FILE", path, None, "else KUBECONFIG, ~/.kube/config, or the pod's account"
    )
    add_option(group, "--config", "FILE", path, None, "modes by chip, soft-share mounts, fault levels")
    add_option(group, "--templates", "FILE", path, None, "vNPU templates; else the chip's, else built in")
    add_option(group, "--share-count", "N", values.whole_number(1, 63), _NODE.share_count, "shares a chip")
    add_option(group, "--kubelet-dir", "DIR", path, _NODE.kubelet_dir, "kubelet's root directory")
    add_option(
        group,
        "--cdi-dir",
        "DIR",
        path,
        None,
        f"CDI files; {_NODE.cdi_dir}, or {_LASTING_CDI_DIR} for containers",
    )
    add_choice(group, "--placeholders", ("auto", "on", "off"), "auto", "work around the 1.34 scheduler")
    add_choice(group, "--vnpu-creator", ("driver", "runtime"), "driver", "who creates hard vNPUs")
    add_switch(group, "--evict-from-failed", "evict pods from a failed chip")
    add_switch(group, "--reset-failed", "hot-reset a chip with a curable fault once its group is idle")
    add_switch(group, "--label-node", "set the node labels that vendor tooling selects on")
    add_switch(group, "--annotate-pods", "as a device plugin, list a pod's chips in the vendor's annotations")
    add_option(
        group,
        "--resource-names",
        "CHIPS=NAME,...",
        _resource_names,
        None,
        "rename a model or a usual resource",
    )
    group = parser.add_argument_group("with --driver containers")
    add_option(group, "--docker-socket", "PATH", _socket, None, "with neither socket given, both are sought")
    add_option(group, "--containerd-socket", "PATH", _socket, None, "for containers of nerdctl and ctr")
    add_switch(group, "--recover-containers", "stop a failed chip's containers, reset it, and start them")
    add_switch(
        group, "--recover-reset-group", "also stop the containers of the other chips that a reset hits"
    )
    add_hardware_options(parser)
    add_watching_options(parser, ":9482", _NODE.interval)
    group = parser.add_argument_group("links and HTTP security")
    add_option(group, "--link-interval", "SECONDS", seconds(0, 86400), _NODE.link_interval, "0 is never")
    values.add_http_security(group)


def hardware_options(args: argparse.Namespace) -> HardwareOptions:
    given = {flag.name: vars(args).get(flag.name.replace("-", "_")) for flag in _vendor_flags()}
    flags = {name: str(value) for name, value in given.items() if value}
    options = HardwareOptions(**values.fields_of(HardwareOptions, args), vendor_flags=flags)
    if not options.host_root.is_dir():
        raise InputError(f"--host-root: {options.host_root} is not a directory")
    registry.chosen_backends(options)  # refuses options that contradict each other
    return options


def _check_container_flags(args: argparse.Namespace) -> None:
    is_containers = args.driver == DriverMode.CONTAINERS
    for flag in ("kubeconfig", "evict_from_failed", "label_node") if is_containers else _CONTAINER_FLAGS:
        if vars(args)[flag]:
            cause = "is for Kubernetes, not for" if is_containers else "needs"
            raise InputError(f"--{flag.replace('_', '-')} {cause} --driver containers")
    if args.recover_reset_group and not args.recover_containers:
        raise InputError("--recover-reset-group needs --recover-containers")


def _node_options(args: argparse.Namespace) -> NodeOptions:
    try:
        name = args.node_name or (os.environ.get("NODE_NAME") and values.node_name(os.environ["NODE_NAME"]))
    except argparse.ArgumentTypeError as error:
        raise InputError(f"NODE_NAME: {error}") from error
    _check_container_flags(args)
    is_containers = args.driver == DriverMode.CONTAINERS
    # A kubeconfig in the home directory alone does not make an observer or a device plugin use a cluster.
    is_given = not is_containers and (bool(os.environ.get("KUBECONFIG")) or kubeconfig.in_pod())
    use_api = args.driver == DriverMode.DRA or args.kubeconfig is not None or (is_given and bool(name))
    if use_api and not name:
        alone = "leave out --kubeconfig" if args.driver != DriverMode.DRA else "use --driver none"
        raise InputError(f"give --node-name or NODE_NAME; without Kubernetes, {alone}")
    for flag in ("evict_from_failed", "reset_failed", "label_node"):
        if vars(args)[flag] and args.driver == DriverMode.OBSERVE_ONLY:
            raise InputError(f"--{flag.replace('_', '-')} changes the node, which --driver none never does")
        if vars(args)[flag] and not use_api and flag != "reset_failed":
            raise InputError(f"--{flag.replace('_', '-')} needs an API server; give --kubeconfig")
    if args.annotate_pods and not (use_api and args.driver == DriverMode.DEVICE_PLUGIN):
        raise InputError("--annotate-pods needs --driver device-plugin and an API server")
    derived: dict[str, Any] = {"node_name": name or socket.gethostname().lower()}
    derived["resource_names"] = args.resource_names or ()
    derived["driver"] = DriverMode(args.driver)
    lasting = args.host_root / _LASTING_CDI_DIR.relative_to("/")
    derived["cdi_dir"] = args.cdi_dir or (lasting if is_containers else _NODE.cdi_dir)
    return NodeOptions(**values.fields_of(NodeOptions, args) | derived, use_api=use_api)


def settings(args: argparse.Namespace) -> Settings:
    return Settings(
        hardware=hardware_options(args),
        node=_node_options(args),
        web=WebOptions(**values.fields_of(WebOptions, args)),
        **values.fields_of(Settings, args),
    )
