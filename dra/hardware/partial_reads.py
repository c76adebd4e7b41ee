"""Wraps vendor calls so that a failure costs one value, not the whole answer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from dra.util.errors import HardwareError, NotAttemptedError, UnsupportedError

_T = TypeVar("_T")


def optional(call: Callable[..., _T], *arguments: Any) -> _T | None:
    try:
        return call(*arguments)
    except HardwareError:
        return None


@contextmanager
def before_the_chip() -> Iterator[None]:
    """Wrap the reads that prepare a change: if one fails, the change was not attempted."""
    try:
        yield
    except NotAttemptedError:
        raise
    except HardwareError as error:
        raise NotAttemptedError(str(error)) from error


class PartialRead:
    """Makes calls and notes those that fail. An unsupported call is no failure."""

    def __init__(self, excused: tuple[type[HardwareError], ...] = (UnsupportedError,)) -> None:
        self.failures: dict[str, HardwareError] = {}
        self.answered = False
        self._excused = excused

    def __call__(self, label: str, call: Callable[..., _T], *arguments: Any) -> _T | None:
        try:
            result = call(*arguments)
        except self._excused:
            return None
        except HardwareError as error:
            self.failures.setdefault(label, error)
            return None
        self.answered = True
        return result

    def require_an_answer(self) -> None:
        if not self.answered:
            raise HardwareError(f"nothing could be read: {next(iter(self.failures.values()), 'unsupported')}")
