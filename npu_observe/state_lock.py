"""Decides which daemon writes the chargeback and trace files in the state directory.

A daemon keeps those files through a change of `--driver`. But a daemon that only observes may also run
beside a driver of ours, on the same directory, and must then leave the files to the driver.
"""

import contextlib
import fcntl
import os

from dra.model.options import DriverMode, NodeOptions


class StateLock:
    """Locks the directory itself: trying the driver's lock file could make a starting driver give up."""

    def __init__(self, options: NodeOptions) -> None:
        self._directory = options.state_dir
        self._is_driver = options.driver != DriverMode.OBSERVE_ONLY
        self._descriptor: int | None = None
        self._yielded = False

    def take(self) -> None:
        if self._is_driver:
            with contextlib.suppress(OSError):  # a write reports it
                self._descriptor = os.open(self._directory, os.O_RDONLY | os.O_DIRECTORY)
                fcntl.flock(self._descriptor, fcntl.LOCK_SH)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def is_ours(self) -> bool:
        """Say whether we may write. After a driver was seen we never may, as our copy is out of date."""
        if not self._is_driver and not self._yielded:
            with contextlib.suppress(OSError):
                descriptor = os.open(self._directory, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    self._yielded = True
                finally:
                    os.close(descriptor)
        return not self._yielded
