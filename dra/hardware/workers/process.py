"""Starts a worker process, exchanges messages with it, and kills it."""

import asyncio
import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dra.hardware.workers.main import HEADER, frame
from dra.util.errors import HardwareError

Answer = tuple[Any, HardwareError | None, list[str]]  # result, error, warnings

# -S skips site's imports, so the search path is handed over. The arguments also name the process in `ps`.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[4:]; from dra.hardware.workers.main import main; "
    "main(int(sys.argv[2]), int(sys.argv[3]))"
)


class WorkerProcess:
    """One worker. `inherited` maps environment variables to descriptors that it shares with us."""

    def __init__(self, backend: str, environment: Mapping[str, str], inherited: Mapping[str, int]) -> None:
        search_path = dict.fromkeys([*filter(None, sys.path), str(Path(__file__).parents[3])])
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            self._channel, far_channel = socket.socketpair()
            ours.enter_context(self._channel)
            theirs.enter_context(far_channel)
            far_lifeline, lifeline = os.pipe()
            ours.callback(os.close, lifeline)
            theirs.callback(os.close, far_lifeline)
            descriptors = (far_channel.fileno(), far_lifeline)
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-c", _PROGRAM, backend, *map(str, descriptors), *search_path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,  # vendor libraries print there
                pass_fds=(*descriptors, *inherited.values()),
                env={**os.environ, **environment, **{name: str(fd) for name, fd in inherited.items()}},
                start_new_session=True,
            )
            self._resources = ours.pop_all()
        self._channel.setblocking(False)
        self.pid = self._process.pid

    async def exchange(self, message: object) -> Answer:
        """Raises EOFError if the worker died. After that, or a cancellation, it must be killed."""
        loop = asyncio.get_running_loop()
        data = b""
        try:
            await loop.sock_sendall(self._channel, frame(message))
            while len(data) < HEADER.size or len(data) < HEADER.size + HEADER.unpack_from(data)[0]:
                chunk = await loop.sock_recv(self._channel, 65536)
                if not chunk:
                    raise EOFError
                data += chunk
            answer: Answer = pickle.loads(data[HEADER.size :])
        except Exception as error:  # also garbage, from a library that wrote to a descriptor not its own
            raise EOFError from error
        return answer

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    @property
    def cause_of_death(self) -> str:
        status = self._process.returncode
        if status is None:
            return "closed its channel"
        return f"exited with status {status}" if status >= 0 else f"died: {signal.strsignal(-status)}"

    def kill(self) -> None:
        if self._process.returncode is None:  # once reaped, the id may be another's
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self._resources.close()

    async def wait(self, seconds: float) -> None:
        """Give up after `seconds`: a process inside a hung driver ignores even SIGKILL."""
        pause = 0.002
        while not self.ended and seconds > 0:
            await asyncio.sleep(pause)
            seconds -= pause
            pause = min(pause * 2, 0.1)
