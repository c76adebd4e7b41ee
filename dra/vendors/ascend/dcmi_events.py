"""Subscribes to DCMI's fault events."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any

from dra.model.health import FaultChange, FaultEvent
from dra.model.readings import Health
from dra.vendors.ascend import abi
from dra.vendors.ascend.libdcmi import Library

_EVERY_CHIP = (-1, -1)
_FAULT_EVENT = 0
_SEVERITIES = {0: Health.OK, 1: Health.WARNING, 2: Health.ALARM, 3: Health.CRITICAL}
_CHANGES = {0: FaultChange.CLEARED, 1: FaultChange.RAISED, 2: FaultChange.ONCE}
_Callback = ctypes.CFUNCTYPE(None, ctypes.POINTER(abi.DcmiEvent))
_callbacks: list[object] = []  # DCMI cannot unsubscribe, so a callback must live as long as the process


def subscribe(library: Library, names: Mapping[int, str], send: Callable[[FaultEvent], None]) -> None:
    """`names` are the chips by logic id. A process can subscribe once, and hears only of later events."""

    def on_event(pointer: Any) -> None:
        # This runs in the library's own thread, which reuses the structure. It must not call the library.
        event = pointer.contents
        fault = event.fault
        if event.kind == _FAULT_EVENT and fault.logic_id in names and fault.assertion in _CHANGES:
            severity = _SEVERITIES.get(fault.severity, Health.CRITICAL)
            send(FaultEvent(names[fault.logic_id], fault.code, severity, _CHANGES[fault.assertion]))

    _callbacks.append(_Callback(on_event))
    library.call("subscribe_fault_event", *_EVERY_CHIP, abi.EventFilter(), _callbacks[-1])
