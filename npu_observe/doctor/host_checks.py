"""Checks kubelet's directories, the container runtime, and the way to the trace collector."""

import contextlib
import os
import re
import socket
import ssl
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dra.hardware.host import cgroups, paths
from dra.kubelet import sockets
from dra.kubelet.device_plugin import SOCKET_PREFIX
from dra.kubelet.dra_plugin import socket_path
from dra.model.checks import Check, fail, ok, skip, warn
from dra.model.options import DriverMode
from dra.util.errors import InputError
from npu_observe.doctor.context import CheckContext
from npu_observe.settings import Settings
from npu_observe.tracing.otlp_config import CLEARTEXT_FIX, find_otlp_config, otlp_variable
from npu_observe.tracing.sampling import read_sampler

CONNECT_SECONDS = 3.0
_USUAL_CONFIG = "/etc/containerd/config.toml"
_USUAL_CDI_DIRS = ("/etc/cdi", "/var/run/cdi")
_CRI_PLUGINS = ("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime", "cri")
_KUBELET_DIRS = {
    DriverMode.DRA: ("plugins", "plugins_registry"),
    DriverMode.DEVICE_PLUGIN: ("device-plugins", "pod-resources"),
}


def check_kubelet(context: CheckContext) -> Iterator[Check]:
    options, driver = context.settings.node, context.vendor.driver_name
    if options.driver == DriverMode.OBSERVE_ONLY:
        return
    directories = [options.kubelet_dir / name for name in _KUBELET_DIRS[options.driver]]
    if missing := [str(path) for path in directories if not os.path.isdir(path)]:
        fix = "set --kubelet-dir to kubelet's --root-dir, and mount it at the same path"
        yield fail("kubelet", f"there is no {' or '.join(missing)}", fix)
        return
    if options.driver == DriverMode.DRA:
        paths = [socket_path(options.kubelet_dir, driver), directories[1] / f"{driver}-reg.sock"]
    else:
        paths = list(directories[0].glob(f"{SOCKET_PREFIX}*.sock")) or [
            directories[0] / f"{SOCKET_PREFIX}*.sock"
        ]
    if os.geteuid() and not all(os.access(path.parent, os.W_OK) for path in paths):
        yield skip("kubelet", "this user may not try the driver's sockets", "run as root")
    elif dead := [str(path) for path in paths if not sockets.is_live(path)]:
        yield fail(
            "kubelet", f"nothing listens on {' or '.join(dead)}", "start `npu-observe serve`, or read its log"
        )
    else:
        yield ok("kubelet", f"a driver listens in {options.kubelet_dir}")


def _containerd_config(host_root: Path) -> tuple[Path, str] | None:
    """The root that containerd sees, and its config file there. None if there is no sign of containerd."""
    for comm in sorted(cgroups.proc_directory(host_root).glob("[0-9]*/comm")):
        with contextlib.suppress(OSError):
            if comm.read_text(errors="replace").strip() != "containerd":
                continue
            command = (comm.parent / "cmdline").read_text(errors="replace")
            given = re.search("\0(?:-c|--?config)[\0=]([^\0]+)", command)
            path = given[1] if given else _USUAL_CONFIG
            if "/docker/" in path:  # Docker's own copy serves no kubelet
                continue
            if not path.startswith("/"):
                path = os.path.join(os.readlink(comm.parent / "cwd"), path)
            return (comm.parent / "root" if os.path.isdir(comm.parent / "root") else host_root), path
    return (host_root, _USUAL_CONFIG) if paths.find_file(host_root, [_USUAL_CONFIG]) else None


def _cri_settings(root: Path, path: str, depth: int = 0) -> dict[str, Any]:
    """Its CRI settings and `version`. Imported files override the one that imports them."""
    try:
        config = tomllib.loads(paths.under_root(root, path).read_text(errors="replace"))
    except FileNotFoundError:
        return {}
    settings = {"version": config.get("version", 1)}
    for plugin in _CRI_PLUGINS:
        settings |= config.get("plugins", {}).get(plugin, {})
    for pattern in config.get("imports", ()) if depth < 4 else ():
        directory, name = os.path.split(os.path.join(os.path.dirname(path), pattern))
        for found in sorted(paths.under_root(root, directory).glob(name)):
            settings |= _cri_settings(root, f"{directory}/{found.name}", depth + 1) | {
                "version": settings["version"]
            }
    return settings


def check_cdi(settings: Settings, runtime: str | None) -> Iterator[Check]:
    """`runtime` is as the Node reports it, such as containerd://2.0.4."""
    if settings.node.driver == DriverMode.OBSERVE_ONLY:
        return
    name, _, version_text = (runtime or "containerd").partition("://")
    if name != "containerd":
        yield skip("cdi", f"only containerd's settings are known here, and the runtime is {name}")
        return
    version = tuple(map(int, re.findall(r"\d+", version_text)[:3]))
    if version and version < (1, 7, 2):
        yield fail(
            "cdi", f"containerd {version_text} ignores kubelet's CDI devices", "upgrade it to 1.7.2 or later"
        )
        return
    place = _containerd_config(settings.hardware.host_root)
    if place is None:
        yield skip("cdi", "containerd was not found", "run on the node, or give --host-root")
        return
    try:
        yield _judge_cdi(_cri_settings(*place), place[1], version, settings.node.cdi_dir)
    except (OSError, ValueError, TypeError, AttributeError) as error:
        yield skip("cdi", f"cannot read {place[1]}: {error}")


def _judge_cdi(settings: dict[str, Any], path: str, version: tuple[int, ...], cdi_dir: Path) -> Check:
    is_recent = version >= (2,) or settings.get("version", 1) >= 3
    enabled = settings.get("enable_cdi", is_recent or (False if version else None))
    fix = f"set enable_cdi = true in the CRI section of {path}, and restart containerd"
    if enabled is None:
        return warn("cdi", f"{path} does not enable CDI, which is off by default before containerd 2", fix)
    if not enabled:
        return fail("cdi", "containerd has CDI off, so pods start without their chips", fix)
    directories = settings.get("cdi_spec_dirs", _USUAL_CDI_DIRS)
    same = {os.path.normpath(each).removeprefix("/var") for each in directories if "/run/" in each}
    if cdi_dir not in map(Path, directories) and str(cdi_dir).removeprefix("/var") not in same:
        message = f"containerd reads CDI files in {', '.join(directories)}, not in {cdi_dir}"
        return fail("cdi", message, f"change --cdi-dir, or cdi_spec_dirs in {path}")
    return ok("cdi", f"{path} has CDI on, for {cdi_dir}")


def check_otlp(context: CheckContext) -> Iterator[Check]:
    try:
        config = find_otlp_config(context.settings.otlp_endpoint)
        if config is None:
            yield ok("otlp", "export is off")
            return
    except InputError as error:
        yield fail("otlp", str(error), "correct the setting")
        return
    if ignored := read_sampler(os.environ)[1]:
        yield warn("otlp", ignored, "correct the setting")
    try:
        with socket.create_connection((config.host, config.port), CONNECT_SECONDS) as connection:
            if config.tls:
                _tls_context().wrap_socket(connection, server_hostname=config.host).close()
    except ssl.SSLError as error:
        fix = "give its CA in OTEL_EXPORTER_OTLP_CERTIFICATE, or use http:// if it has no TLS"
        yield fail("otlp", f"no TLS session with {config.url}: {error}", fix)
    except (OSError, UnicodeError) as error:
        yield fail(
            "otlp", f"cannot reach {config.url}: {error}", "start the collector, or correct the endpoint"
        )
    else:
        if config.cleartext_warning:
            yield warn("otlp", config.cleartext_warning, CLEARTEXT_FIX)
        else:
            yield ok("otlp", f"{config.url} accepts connections; no span was sent")


def _tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=otlp_variable("CERTIFICATE", os.environ) or None)
    context.set_alpn_protocols(["h2", "http/1.1"])
    if certificate := otlp_variable("CLIENT_CERTIFICATE", os.environ):
        context.load_cert_chain(certificate, otlp_variable("CLIENT_KEY", os.environ) or None)
    return context
