"""The options with which `top` and `trace` reach a daemon."""

import argparse

from npu_observe.api.client import ClientOptions, DaemonClient
from npu_observe.cli.values import add_option, path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reaching the daemon (each also a variable: --url is NPU_OBSERVE_URL)")
    add_option(group, "--url", "URL", str, "http://127.0.0.1:9482", "the daemon")
    add_option(group, "--token-file", "FILE", path, None, "send this bearer token")
    add_option(group, "--tls-ca", "FILE", path, None, "trust this CA, instead of the system's")
    add_option(group, "--tls-server-name", "NAME", str, None, "the name in the daemon's certificate")
    add_option(group, "--tls-client-cert", "FILE", path, None, "present this certificate")
    add_option(group, "--tls-client-key", "FILE", path, None, "its private key")


def daemon_client(args: argparse.Namespace) -> DaemonClient:
    return DaemonClient(ClientOptions(*(getattr(args, name) for name in ClientOptions._fields)))
