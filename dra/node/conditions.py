"""Collects the conditions that the parts of the agent report."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from dra.model.conditions import ConditionType
from dra.util.errors import UserError

log = logging.getLogger(__name__)


class Conditions:
    """Keeps a message for each condition that does not hold, and calls `on_change` after each change."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._messages: dict[str, dict[ConditionType, str]] = {"": {}}  # by chip; "" is the node

    def set(self, kind: ConditionType, message: str, device: str = "") -> None:
        """An empty message says that the condition holds."""
        messages = self._messages.setdefault(device, {})
        if message != messages.pop(kind, ""):
            self._on_change()
        if message:
            messages[kind] = message

    def of(self, device: str = "") -> dict[ConditionType, str]:
        """Return the node's failing conditions, together with those of one chip."""
        return self._messages[""] | self._messages.get(device, {})

    @contextlib.contextmanager
    def attempt(self, kind: ConditionType) -> Iterator[None]:
        """Set the condition by the outcome of the block. An error is logged only when it is new."""
        try:
            yield
        except UserError as error:
            if str(error) != self.of().get(kind):
                log.warning("%s", error)
            self.set(kind, str(error))
        else:
            self.set(kind, "")
