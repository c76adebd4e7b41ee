"""The source of time for every rule that waits or expires, so that tests can move it."""

import time

from dra.util import files


class Clock:
    """The system's clocks, in seconds."""

    def monotonic(self) -> float:
        """For durations within one process: it never steps."""
        return time.monotonic()

    def boot_id(self) -> str:
        """Processes with the same id share one monotonic clock. Empty where the system has none."""
        return files.boot_id()

    def time(self) -> float:
        """Unix time, for what is shown or stored: it can step either way."""
        return time.time()
