"""Finds and runs the vendors' command-line tools."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from dra.hardware.host.paths import find_file, given_file
from dra.util.errors import HardwareError, NoAnswerError, NotAttemptedError

SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


class ToolError(HardwareError):
    """The tool ended by itself, with a failing status."""

    def __init__(self, command: str, status: int, output: str) -> None:
        super().__init__(f"`{command}` failed with status {status}: {excerpt(output)}")
        self.status = status
        self.output = output


def find_tool(name: str, given: Path | None, root: Path, usual: Sequence[str]) -> Path:
    if given is not None:
        found = given_file(root, given)
        if found is None:
            raise HardwareError(f"--{name}: there is no file {given}")
        return found
    found = find_file(root, usual) or find_file(Path("/"), (f"{each}/{name}" for each in os.get_exec_path()))
    if found is None:
        places = ", ".join(str(root / path.lstrip("/")) for path in usual)
        raise HardwareError(f"{name} is not at {places} or on PATH; give --{name} or --host-root")
    return found


def excerpt(output: str) -> str:
    return " ".join(output.split())[:300] or "no output"


def run(
    tool: Path,
    arguments: Sequence[object],
    seconds: float,
    *,
    environment: Mapping[str, str] | None = None,
    typed: str = "",
    with_errors: bool = True,
) -> str:
    """Return what the tool printed. `typed` answers its questions."""
    words = [str(argument) for argument in arguments]
    command = " ".join((tool.name, *words))
    import subprocess  # a worker that only calls a library is spared its memory

    try:
        done = subprocess.run(
            [tool.absolute(), *words],
            input=typed.encode(),
            capture_output=True,
            timeout=seconds,
            env={**os.environ, "LC_ALL": "C", **(environment or {})},
        )
    except subprocess.TimeoutExpired as error:
        raise NoAnswerError(f"`{command}` gave no answer in {seconds:g} s") from error
    except OSError as error:
        raise NotAttemptedError(f"cannot run {tool}: {error.strerror}") from error
    if done.returncode < 0:
        raise NoAnswerError(f"`{command}` died of signal {-done.returncode}")
    everything = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode:
        raise ToolError(command, done.returncode, everything)
    return everything if with_errors else done.stdout.decode(errors="replace")
