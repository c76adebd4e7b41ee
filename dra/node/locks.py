"""Makes sure that only one driver hands out a node's chips."""

import fcntl
import os
from pathlib import Path

from dra.kubelet import dra_plugin, sockets
from dra.kubelet.sockets import PLUGIN_PREFIX
from dra.model.claims import Api
from dra.util.errors import InputError, UserError
from dra.vendors.spec import VendorSpec


def lock(directory: Path, option: str) -> int:
    """Lock the directory until the descriptor is closed, which also happens when the process dies."""
    path = directory / "npu-observe.lock"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # An existing file can be locked on a read-only disk too.
        is_read_only = os.path.exists(path) and not os.access(path, os.W_OK)
        descriptor = os.open(path, os.O_RDONLY if is_read_only else os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise InputError(f"{option}: cannot write in {directory}: {error.strerror}") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        os.close(descriptor)
        raise UserError(f"another npu-observe is using {directory}; stop it first") from error
    return descriptor


def conflicting_driver(kubelet_dir: Path, vendor: VendorSpec, ours: Api | None) -> str:
    """Say which other driver serves these chips, if any. `ours` is the API whose sockets we have made."""
    prefixes = vendor.plugin_sockets + (() if ours is Api.DEVICE_PLUGIN else (PLUGIN_PREFIX,))
    plugins = (kubelet_dir / "device-plugins").glob("*.sock")
    candidates = [path for path in plugins if path.name.lower().startswith(prefixes)]
    own_socket = dra_plugin.socket_path(kubelet_dir, vendor.conventions.driver_name)
    candidates += (
        path for path in own_socket.parent.glob("*.sock") if ours is not Api.DRA or path != own_socket
    )
    return next((f"another driver is serving {path}" for path in candidates if sockets.is_live(path)), "")
