"""One driver for a node's chips."""

import fcntl
import os
from collections.abc import Iterable
from pathlib import Path

from dra.errors import InputError, UserError
from dra.kubelet import sockets
from dra.kubelet.device_plugin import SOCKET_PREFIX

# How the sockets of device plugins for these chips begin, in lower case.
_PLUGIN_SOCKETS = {"npu.huawei.com": ("ascend",), "npu.rebellions.ai": ("rbln", "rebellions")}


def lock(directory: Path, option: str) -> int:
    """Held until the descriptor closes, which the kernel sees to however we end."""
    path = directory / "npu-observe.lock"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise InputError(f"{option}: cannot write in {directory}: {error.strerror}") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        os.close(descriptor)
        raise UserError(f"another npu-observe is using {directory}; stop it first") from error
    return descriptor


def refuse_other_drivers(kubelet_dir: Path, driver: str) -> None:
    """Through either API: a chip that two of them offer goes to two pods."""
    prefixes = (SOCKET_PREFIX, *_PLUGIN_SOCKETS.get(driver, ()))
    plugins = (
        p for p in (kubelet_dir / "device-plugins").glob("*.sock") if p.name.lower().startswith(prefixes)
    )
    candidates: Iterable[Path] = (*(kubelet_dir / "plugins" / driver).glob("*.sock"), *plugins)
    for path in candidates:
        if sockets.is_live(path):
            raise UserError(
                f"another driver is serving {path}; stop it, or watch beside it with --driver none"
            )
