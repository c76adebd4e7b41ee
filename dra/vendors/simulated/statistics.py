"""Writes vCANN-RT's statistics (layout 3) as the scenario's processes would."""

import contextlib
import os
import struct
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dra.vendors.simulated.readings import load_of
from dra.vendors.simulated.scenario import DeclaredProcess

SLOTS = 100
_SIZE, _MAGIC, _VERSION = 209616, 0x53544133, 3
_BUCKETS_AT, _BUCKETS, _TIMINGS_AT, _TIMINGS = 16, 20, 48816, 64
_ENTRY = struct.Struct("<3Q")
_SECOND = 1_000_000_000
_BLOCKS_WHEN_BUSY, _KERNEL_NS = 1000, 1_000_000


def write(directory: Path, processes: Sequence[DeclaredProcess]) -> None:
    """Into the file that the driver made for the chip's tenants; without one, nothing is written."""
    by_slot = defaultdict(list)
    for process in processes:
        if process.slot is not None:
            by_slot[process.slot].append(process)
    if not by_slot:
        return
    data = bytearray(_SIZE)
    struct.pack_into("<4I", data, 0, _MAGIC, _VERSION, _SIZE, SLOTS)
    now = time.monotonic_ns()
    for slot, own in by_slot.items():
        blocks = round(_BLOCKS_WHEN_BUSY * load_of(own))
        # Real tenants write all the time, and we only when sampled, so each entry is dated a second later.
        for index in range(_BUCKETS):
            at = now + index * _SECOND
            _ENTRY.pack_into(data, _BUCKETS_AT + (slot * _BUCKETS + index) * _ENTRY.size, at, blocks, 1)
            _ENTRY.pack_into(data, _TIMINGS_AT + (slot * _TIMINGS + index) * _ENTRY.size, _KERNEL_NS, 1, at)
    with contextlib.suppress(OSError):  # the chip's last tenant has just left
        for path in directory.glob("*_stats"):
            with open(os.open(path, os.O_WRONLY), "wb") as file:
                file.write(data)
