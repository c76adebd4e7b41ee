"""Finds files under the host's root, which is mounted somewhere inside our container."""

import os
from collections.abc import Iterable
from pathlib import Path

_MAX_LINKS = 40  # as the kernel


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
