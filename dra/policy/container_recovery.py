"""Decides which containers a chip's recovery stops, what stands in its way, and when a chip works again."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from dra.model.containers import ContainerRef, RunningContainer
from dra.model.health import HealthCause
from dra.model.readings import Reading, Vnpu
from dra.policy.maintenance import reset_obstacles
from dra.util.wording import some

# A container can work on a chip that is kept out for its past, or whose link is down.
_HARMLESS = (HealthCause.FLAPPING, HealthCause.LINK_DOWN)


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupChip:
    """One chip of a reset group."""

    name: str
    wants_reset: bool
    holders: Sequence[ContainerRef] = ()
    reading: Reading | None = None
    vnpus: Sequence[Vnpu] = ()


def works(reading: Reading | None, causes: Iterable[HealthCause], *, known: bool) -> bool:
    """Tell whether a stopped container may start on the chip."""
    return bool(reading and known and not reading.not_ready) and all(each in _HARMLESS for each in causes)


def containers_to_stop(
    group: Sequence[GroupChip], *, of_failed_chips: bool, of_group: bool
) -> list[ContainerRef]:
    chosen = (chip for chip in group if of_group or (of_failed_chips and chip.wants_reset))
    return list(dict.fromkeys(ref for chip in chosen for ref in chip.holders))


def recovery_obstacles(group: Sequence[GroupChip], stopping: Collection[ContainerRef]) -> Iterator[str]:
    """Yield what would still keep the group from its reset once those containers have stopped."""
    for chip in group:
        others = [f"container {ref}" for ref in chip.holders if ref not in stopping]
        reading = chip.reading
        if reading and reading.processes:
            # A process that ended just after the chip listed it has no container that we could find.
            is_emptied = any(ref in stopping for ref in chip.holders)
            left = (
                each
                for each in reading.processes
                if not any(ref.owns(each) for ref in stopping) and (each.is_placed or not is_emptied)
            )
            reading = dataclasses.replace(reading, processes=tuple(left))
        for obstacle in reset_obstacles(chip.name, others, reading, chip.vnpus, failing=chip.wants_reset):
            yield obstacle.message


def why_needed(
    ref: ContainerRef, running: Iterable[RunningContainer], stopping: Collection[ContainerRef]
) -> str:
    """A container ends with the PID namespace that it has joined, and loses a joined network for good."""
    joined = [str(each.ref) for each in running if each.runs_in(ref) and each.ref not in stopping]
    return f"its stop would break what runs in its namespaces: {some(joined)}" if joined else ""


def start_order(containers: Iterable[RunningContainer]) -> list[RunningContainer]:
    """Keep the order of their last starts, but a namespace must exist before a container joins it."""
    waiting, ordered = sorted(containers, key=lambda each: each.started_at or 0), []
    while waiting:
        free = (each for each in waiting if not any(each.runs_in(other.ref) for other in waiting))
        ordered.append(first := next(free, waiting[0]))
        waiting.remove(first)
    return ordered


def summary(obstacles: Iterable[str]) -> str:
    return some(list(dict.fromkeys(obstacles)), 3)
