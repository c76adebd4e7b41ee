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
