"""Vendors' files under the host's root, and their command-line tools."""

import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dra.errors import HardwareError, NoAnswerError

_MAX_LINKS = 40  # as the kernel


class ToolError(HardwareError):
    """The tool ended by itself, with a failing status."""

    def __init__(self, command: str, status: int, output: str) -> None:
        super().__init__(f"`{command}` failed with status {status}: {excerpt(output)}")
        self.output = output


def under_root(root: Path, path: str) -> Path:
    """Follow links as the host would: an absolute one starts at its root, not at ours."""
    done: list[str] = []
    pending = path.split("/")[::-1]
    links = 0
    while pending:
        part = pending.pop()
        if part == "..":
            del done[-1:]
        elif part not in ("", "."):
            here = root.joinpath(*done, part)
            if links < _MAX_LINKS and os.path.islink(here):
                links += 1
                target = os.readlink(here)
                done = [] if target.startswith("/") else done
                pending += target.split("/")[::-1]
            else:
                done.append(part)
    return root.joinpath(*done)


def find_file(root: Path, paths: Iterable[str]) -> Path | None:
    return next(filter(os.path.isfile, (under_root(root, path) for path in paths)), None)


def given_file(root: Path, path: Path) -> Path | None:
    """An option's path, as we see it or else as the host does."""
    path = path.absolute()
    if path.is_relative_to(root.absolute()) and (
        found := find_file(root.absolute(), [str(path.relative_to(root.absolute()))])
    ):
        return found
    return path if os.path.isfile(path) else find_file(root, [str(path)])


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
        raise HardwareError(f"cannot run {tool}: {error.strerror}") from error
    if done.returncode < 0:
        raise NoAnswerError(f"`{command}` died of signal {-done.returncode}")
    everything = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode:
        raise ToolError(command, done.returncode, everything)
    return everything if with_errors else done.stdout.decode(errors="replace")
