"""Reads from vCANN-RT's statistics how much kernel time each soft share launched in the last second.

Tenants can write the file and its layout changes between builds, so it is never mapped or followed,
and one of an unknown size or magic gives nothing.
"""

import os
import stat
import struct
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from dra.model.node import NodeState

_SLOTS = 100
_TIMINGS = 64
_LAUNCH_WINDOW_NS = 1_000_000_000
_TIMING_WINDOW_NS = 3_000_000_000
_ENTRY = struct.Struct("<3Q")


@dataclass(frozen=True, slots=True)
class _Layout:
    """The offsets in one version of the statistics file."""

    sizes: tuple[int, ...]
    magic_at: int
    magic: bytes
    buckets_at: int
    buckets: int
    timings_at: int


# The newer build takes only a file of exactly this size. The older one uses the start of a larger file.
SIZE = 209616
_LAYOUTS = (
    _Layout((SIZE,), 0, struct.pack("<4I", 0x53544133, 3, SIZE, _SLOTS), 16, 20, 48816),
    _Layout((183208, SIZE), 183200, struct.pack("<Q", 0x495A4546), 0, 12, 29600),
)


def _layout(descriptor: int) -> _Layout | None:
    found = (each for each in _LAYOUTS if os.pread(descriptor, len(each.magic), each.magic_at) == each.magic)
    return next(found, None)


def is_known(descriptor: int) -> bool:
    """Tell whether a build that we know has initialised the open file."""
    return _layout(descriptor) is not None


def read_work(state: NodeState) -> dict[str, dict[int, float]]:
    """Return the work by chip and slot. Reads only the files of chips that several claims share."""
    slots: dict[str, set[int]] = {}
    for claim in state.claims:
        for share in claim.shares:
            if share.slot is not None and 0 <= share.slot < _SLOTS:
                slots.setdefault(share.device, set()).add(share.slot)
    work = {}
    for chip in state.devices:
        held = slots.get(chip.device.name, ())
        if chip.stats_file and chip.reading and len(held) > 1 and (found := _read(chip.stats_file, held)):
            work[chip.device.name] = found
    return work


def _read(path: Path, slots: Iterable[int]) -> dict[int, float] | None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        status = os.fstat(descriptor)
        layout = _layout(descriptor) if stat.S_ISREG(status.st_mode) else None
        if layout is None or status.st_size not in layout.sizes:
            return None
        found = {slot: _slot_work(descriptor, layout, slot) for slot in slots}
    except (OSError, EOFError):
        return None
    finally:
        os.close(descriptor)
    return {slot: work for slot, work in found.items() if work is not None}


def _entries(descriptor: int, start: int, count: int, slot: int) -> Iterable[tuple[int, ...]]:
    size = count * _ENTRY.size
    data = os.pread(descriptor, size, start + slot * size)
    if len(data) < size:
        raise EOFError
    return _ENTRY.iter_unpack(data)


def _slot_work(descriptor: int, layout: _Layout, slot: int) -> float | None:
    """Blocks launched times the mean kernel time; None for launches that were not timed."""
    buckets = _entries(descriptor, layout.buckets_at, layout.buckets, slot)
    now = time.monotonic_ns()
    oldest = max(now - _LAUNCH_WINDOW_NS, 1)
    blocks = sum([launched for began, launched, _ in buckets if oldest <= began <= now])
    if not blocks:
        return 0.0
    timings = _entries(descriptor, layout.timings_at, _TIMINGS, slot)
    now = time.monotonic_ns()
    oldest = max(now - _TIMING_WINDOW_NS, 1)
    spent = kernels = 0
    for nanoseconds, count, at in timings:
        if oldest <= at <= now and count:
            spent += nanoseconds
            kernels += count
    return blocks * spent / kernels if spent else None
