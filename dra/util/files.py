"""Writes files so that a reader sees them whole or not at all."""

import contextlib
import os
from pathlib import Path

PARTIAL_SUFFIX = ".partial"
_PROBE_BYTES = 64 * 1024  # more than the files of one claim


def write_atomically(
    path: Path, data: bytes, *, durable: bool = False, mode: int = 0o644, owner: tuple[int, int] | None = None
) -> None:
    """Replace `path`, making its directory if needed. A durable write also survives a power cut."""
    partial = f"{path}{PARTIAL_SUFFIX}"
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    try:
        descriptor = os.open(partial, flags, mode)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        if durable:
            sync_directory(path.parent.parent)
        descriptor = os.open(partial, flags, mode)
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)  # whatever the umask: containers read these as any user
            if owner:
                os.fchown(descriptor, *owner)
            file.write(data)
            if durable:
                file.flush()
                os.fsync(descriptor)
        os.replace(partial, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
    if durable:
        sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def why_unwritable(directory: Path) -> str:
    """Try a write that leaves nothing behind. Return its error, or nothing if it worked."""
    import tempfile  # workers import this module, and are kept small

    existing = next(path for path in (directory, *directory.absolute().parents) if os.path.exists(path))
    try:
        with tempfile.TemporaryFile(dir=existing) as file:
            file.write(bytes(_PROBE_BYTES))
    except OSError as error:
        return f"cannot write in {directory}: {error.strerror}"
    return ""


def boot_id() -> str:
    """Tells a file written in this boot from an older one. Empty where the system has none."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""
