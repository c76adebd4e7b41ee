"""Finds the real containers that were given simulated chips."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from dra.model.readings import Process
from dra.vendors.simulated.fake_files import MARKERS

SCAN_SECONDS = 0.25  # one scan serves a whole round of samples
_NODE = re.compile(r"davinci(\d+)")
_VISIBLE = re.compile(rb"(?:^|\0)ASCEND_VISIBLE_DEVICES=([0-9,]+)(?:\0|$)")


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _device_numbers(process: str) -> set[int]:
    nodes = {int(match[1]) for match in map(_NODE.fullmatch, os.listdir(f"{process}/root/dev")) if match}
    if nodes:
        return nodes
    # Where the vendor's runtime is to add the nodes, only the variable tells.
    visible = _VISIBLE.search(Path(process, "environ").read_bytes())
    return {int(number) for number in visible[1].split(b",") if number} if visible else set()


class Containers:
    """Scans /proc for containers that have our stand-in files mounted."""

    def __init__(self, proc: Path, stand_in_root: Path) -> None:
        self._proc = proc
        self._root = stand_in_root
        self._found: Mapping[int, list[Process]] = {}
        self._expires = 0.0

    def by_device(self, *, fresh: bool = False) -> Mapping[int, list[Process]]:
        """Their processes, with resident memory, by physical id or vNPU id."""
        if fresh or time.monotonic() >= self._expires:
            self._found = self._scan()
            self._expires = time.monotonic() + SCAN_SECONDS
        return self._found

    def _scan(self) -> dict[int, list[Process]]:
        markers = {path: found for path in MARKERS if (found := _identity(f"{self._root}/{path}"))}
        processes: dict[int, list[Process]] = defaultdict(list)
        pids = filter(str.isdecimal, os.listdir(self._proc)) if markers and self._proc.is_dir() else ()
        for pid in sorted(map(int, pids)):
            directory = f"{self._proc}/{pid}"
            if not any(_identity(f"{directory}/root/{path}") == found for path, found in markers.items()):
                continue
            try:
                pages = int(Path(directory, "statm").read_text().split()[1])
                for number in _device_numbers(directory):
                    processes[number].append(Process(pid, pages * os.sysconf("SC_PAGE_SIZE")))
            except OSError:  # it has ended
                continue
        return dict(processes)
