"""Changes a share flag in spite of the two ways in which the driver refuses it."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from dra.hardware.host import cgroups
from dra.util.errors import BusyError, HardwareError, NoAnswerError

_RETRY_PAUSES = (0.0, 0.5, 1.0)


def change(
    write: Callable[[bool], None], shared: bool, host_root: Path, read_first_die: Callable[[], bool] | None
) -> None:
    """Change the flag wholly or not at all. `read_first_die` is for a 910C, where one write sets two dies."""
    before = read_first_die() if read_first_die else shared
    try:
        _write_patiently(write, shared, host_root)
    except NoAnswerError:
        raise
    except HardwareError:
        if before != shared:  # the driver sets the first die, and does not undo that if the second refuses
            with suppress(HardwareError):
                write(before)
        raise


def _write_patiently(write: Callable[[bool], None], shared: bool, host_root: Path) -> None:
    for pause in _RETRY_PAUSES:
        with suppress(BusyError):
            return write(shared)
        time.sleep(pause)
        # The kernel driver counts a container that has ended as a user of the chip until this file is read.
        with suppress(OSError):
            (cgroups.proc_directory(host_root) / "uda/namespace_node").read_bytes()
    return write(shared)
