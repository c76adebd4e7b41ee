"""This module is the program of a worker, which serves one backend. It imports as little as it can."""

import contextlib
import fcntl
import os
import pickle
import signal
import struct
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from dra.hardware.backend import Backend
from dra.hardware.host import cgroups
from dra.model.readings import Reading
from dra.util import memory
from dra.util.errors import HardwareError, UserError

HEADER = struct.Struct("!I")


def frame(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(data)) + data


def _receive(channel: BinaryIO) -> Any:
    header = channel.read(HEADER.size)
    if len(header) < HEADER.size:
        raise EOFError
    return pickle.loads(channel.read(HEADER.unpack(header)[0]))


def _die_with_daemon(lifeline: int) -> None:
    """Have the kernel kill our process group, with any tool that we run, once the pipe's other end closes."""
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)


def _attempt(action: Callable[[], Any]) -> tuple[Any, HardwareError | None]:
    try:
        return action(), None
    except HardwareError as error:
        # The daemon must not have to import a backend to unpickle its error.
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == HardwareError.__module__)
        return None, kind(str(error))
    except UserError as error:
        return None, HardwareError(str(error))
    except Exception as error:
        import traceback

        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(place.filename)}:{place.lineno}"
        return None, HardwareError(f"unexpected {type(error).__name__} at {where}: {error}")


def _send_event(descriptor: int, event: object) -> None:
    with contextlib.suppress(OSError):  # the daemon is stopping
        os.write(descriptor, pickle.dumps(event, pickle.HIGHEST_PROTOCOL))


def _call(backend: Backend, method: str, arguments: tuple[Any, ...], proc: Path) -> Any:
    if method == "watch_faults":
        return backend.watch_faults(partial(_send_event, *arguments))
    result = getattr(backend, method)(*arguments)
    if isinstance(result, Reading) and result.processes:
        return replace(result, processes=tuple(cgroups.attribute(each, proc) for each in result.processes))
    return result


def main(channel: int, lifeline: int) -> None:
    """Receive (source, options), then (method, arguments). Answer each with (result, error, warnings)."""
    _die_with_daemon(lifeline)
    for descriptor in (channel, lifeline):
        os.set_inheritable(descriptor, False)  # a tool that outlived us would hide our death
    notes: list[str] = []
    warnings.showwarning = lambda message, *_, **__: notes.append(str(message))
    incoming, outgoing = os.fdopen(channel, "rb"), os.fdopen(os.dup(channel), "wb")

    def answer(result: object, error: HardwareError | None) -> None:
        outgoing.write(frame((result, error, notes)))
        outgoing.flush()
        notes.clear()

    try:
        source, options = _receive(incoming)
        proc = cgroups.proc_directory(options.host_root)
        backend, error = _attempt(partial(source.build, options))
        answer(None, error)
        memory.settle()
        while backend is not None:
            method, arguments = _receive(incoming)
            answer(*_attempt(partial(_call, backend, method, arguments, proc)))
    except (EOFError, ConnectionError):
        pass
    os._exit(0)  # a vendor library's exit handlers can hang
