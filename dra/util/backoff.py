"""Spaces out the retries of a loop."""

import random


class Backoff:
    """Gives pauses that grow, with jitter so that nodes do not all retry at once."""

    def __init__(self, first: float = 0.25, longest: float = 8.0) -> None:
        self._first = self._next = first
        self._longest = longest

    def reset(self) -> None:
        self._next = self._first

    def pause(self) -> float:
        seconds, self._next = self._next, min(self._next * 2, self._longest)
        return seconds * random.uniform(0.7, 1.0)
