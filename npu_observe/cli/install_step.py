"""Do one step of a driver upgrade on this node. The controller runs this in a pod; see docs/upgrades.md."""

import argparse
import signal
from pathlib import Path

from dra.util.errors import InputError
from dra.vendors import registry
from npu_observe.cli.values import add_option, add_switch, path
from npu_observe.installer.messages import Request
from npu_observe.installer.steps import InstallerOptions, NodeInstaller


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 0 whenever a result was written, also if the result is a failure."
    group = parser.add_argument_group("step")
    add_option(group, "--request", "JSON", str, None, "what to do, as the controller writes it")
    group.add_argument("--host-root", type=path, required=True, help="where the host's files are seen")
    group.add_argument("--state-dir", type=path, required=True, help="at the same path as on the host")
    group.add_argument("--result-file", type=path, required=True, help="the pod's termination message")
    add_switch(group, "--enter-host", "run programs in the namespaces of process 1")
    group.add_argument("reboot_command", nargs="*", help="an absolute path on the host, and its arguments")


def run(args: argparse.Namespace) -> int:
    if not args.request:
        raise InputError("there is no --request; only the controller should start this command")
    request = Request.decode(args.request)
    options = InstallerOptions(
        host_root=args.host_root,
        state_dir=args.state_dir,
        enter_host=args.enter_host,
        reboot_command=args.reboot_command,
    )
    vendors = [each.installer(options.host_root) for each in registry.VENDORS if each.installer]
    vendor = next((each for each in vendors if each.installation().pci_devices), vendors[0])
    result = NodeInstaller(options, vendor, _outlast_deletion).run(request)
    print(f"{request.kind}: {result.outcome} {result.message}".rstrip())
    Path(args.result_file).write_bytes(result.encode().encode(errors="replace"))
    return 0


def _outlast_deletion() -> None:
    """A handler, because the installer's own programs would inherit an ignored signal."""
    signal.signal(signal.SIGTERM, lambda *_: None)
