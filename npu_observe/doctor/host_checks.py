"""Checks kubelet's directories, the container runtime, and the way to the trace collector."""

import os
import socket
import ssl
from collections.abc import Iterator

from dra.hardware.host import containerd
from dra.kubelet import sockets
from dra.kubelet.dra_plugin import socket_path
from dra.kubelet.sockets import PLUGIN_PREFIX
from dra.model.checks import Check, fail, ok, skip, warn
from dra.model.options import DriverMode
from dra.util.errors import InputError
from npu_observe.doctor.context import CheckContext
from npu_observe.settings import Settings
from npu_observe.tracing.otlp_config import CLEARTEXT_FIX, find_otlp_config, otlp_variable
from npu_observe.tracing.sampling import read_sampler

CONNECT_SECONDS = 3.0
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
        paths = list(directories[0].glob(f"{PLUGIN_PREFIX}*.sock")) or [
            directories[0] / f"{PLUGIN_PREFIX}*.sock"
        ]
    if os.geteuid() and not all(os.access(path.parent, os.W_OK) for path in paths):
        yield skip("kubelet", "this user may not try the driver's sockets", "run as root")
    elif dead := [str(path) for path in paths if not sockets.is_live(path)]:
        yield fail(
            "kubelet", f"nothing listens on {' or '.join(dead)}", "start `npu-observe serve`, or read its log"
        )
    else:
        yield ok("kubelet", f"a driver listens in {options.kubelet_dir}")


def check_cdi(settings: Settings, runtime: str | None) -> Iterator[Check]:
    if settings.node.driver != DriverMode.OBSERVE_ONLY:
        yield containerd.check_cdi(settings.hardware.host_root, settings.node.cdi_dir, runtime)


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
