"""Carries fault events from the workers to the event loop."""

import asyncio
import logging
import pickle
import socket
from collections.abc import Callable

from dra.model.health import FaultEvent
from dra.util.errors import HardwareError, NoAnswerError

log = logging.getLogger(__name__)


class FaultChannel:
    """A datagram socket that all workers share, so that an event never waits for a call to end."""

    def __init__(self, on_event: Callable[[FaultEvent], None]) -> None:
        self._on_event = on_event
        self._ours, self._theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self._ours.setblocking(False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._ours, self._receive)
        self._problem = ""
        self.descriptor = self._theirs.fileno()
        self.is_safe = True  # False once subscribing has hung or crashed a worker

    def note_subscription(self, error: HardwareError | None) -> None:
        self.is_safe &= not isinstance(error, NoAnswerError)
        if error and str(error) != self._problem:
            log.info("no fault events, so faults show only in samples: %s", error)
        self._problem = str(error or "")

    def _receive(self) -> None:
        try:
            event = pickle.loads(self._ours.recv(4096))
        except Exception:  # also garbage, from a library that wrote to a descriptor not its own
            return
        if isinstance(event, FaultEvent):
            self._on_event(event)

    def close(self) -> None:
        self._loop.remove_reader(self._ours)
        self._ours.close()
        self._theirs.close()
