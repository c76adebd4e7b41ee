"""Clocks that a test moves."""

from dra.util.clock import Clock


class SkippingClock(Clock):
    """Runs with real time, so that background loops go on, and jumps when told to."""

    skipped = stepped = 0.0

    def monotonic(self):
        return super().monotonic() + self.skipped

    def time(self):
        return super().time() + self.skipped + self.stepped

    def skip(self, seconds):
        """That much time passes."""
        self.skipped += seconds

    def step(self, seconds):
        """Someone sets the wall clock."""
        self.stepped += seconds


class ManualClock(Clock):
    """Stands still until it is moved. It starts on a machine that has been up for a day."""

    def __init__(self, unix):
        self.uptime, self.offset, self.boots = 86400.0, unix - 86400.0, 1

    def monotonic(self):
        return self.uptime

    def time(self):
        return self.uptime + self.offset

    def boot_id(self):
        return f"boot-{self.boots}"

    def skip(self, seconds):
        self.uptime += seconds

    def step(self, seconds):
        self.offset += seconds

    def reboot(self):
        self.uptime, self.offset, self.boots = 0.0, self.time(), self.boots + 1
