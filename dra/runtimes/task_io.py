"""Gives a containerd task the input and output that the container's last task had."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from dra.hardware.host.paths import under_root


def is_fifo(target: str) -> bool:
    """Anything else is empty, or a URI such as file:///log or binary:///usr/bin/nerdctl."""
    return target.startswith("/")


def attached_program(fifo: str, proc: Path) -> str:
    """Name the client that holds a task's FIFO open. It would end, and may remove the container."""
    for process in proc.glob("[0-9]*"):
        with contextlib.suppress(OSError):
            name = (process / "comm").read_text(errors="replace").strip()
            if not name.startswith("containerd-shim") and fifo in _open_files(process):
                return f"{name} (pid {process.name})"
    return ""


def _open_files(process: Path) -> Iterator[str]:
    for number in os.listdir(process / "fd"):
        with contextlib.suppress(OSError):
            yield os.readlink(f"{process}/fd/{number}")


@contextlib.contextmanager
def readers(targets: Iterable[str], host_root: Path) -> Iterator[None]:
    """The shim waits until each FIFO has a reader. A reboot removes them, so they are made again."""
    with contextlib.ExitStack() as stack:
        for target in filter(is_fifo, targets):
            path = under_root(host_root, target)
            if not path.is_fifo():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                os.mkfifo(path, 0o700)
            stack.callback(os.close, os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        yield
