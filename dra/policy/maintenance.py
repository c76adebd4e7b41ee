"""Works out what a change of an NpuNode's spec means for each chip, and what stands in a reset's way."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from dra.model.maintenance import ALL_DEVICES, Action, NpuNodeSpec
from dra.model.readings import Reading, Vnpu
from dra.util.wording import some

RESET_EXPIRY_SECONDS = 600.0  # a request must not reset a chip long after its author gave up


@dataclass(frozen=True, slots=True)
class CordonChange:
    """One chip was cordoned, or was given back."""

    device: str
    cordoned: bool
    action: Action
    incidental: bool = False  # an uncordon of the whole node reached a chip that had no cordon


def cordon_changes(before: NpuNodeSpec, after: NpuNodeSpec, devices: Iterable[str]) -> Iterator[CordonChange]:
    """A daemon that was away sees several changes at once, so one chip can yield both kinds."""
    new = {name: each for name, each in after.uncordons.items() if each != before.uncordons.get(name)}
    for name in devices:
        was, now = before.cordon_of(name), after.cordon_of(name)
        if uncordon := new.get(name) or new.get(ALL_DEVICES):
            yield CordonChange(name, False, uncordon, incidental=not was and name not in new)
        elif was and not now:
            yield CordonChange(name, False, Action(reason="the cordon was removed from the NpuNode"))
        if now and (uncordon or now != was):
            yield CordonChange(name, True, now)


def reset_groups(wanted: Iterable[str], groups: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, ...]]:
    """Return each group that has to be reset once, under the first of its chips that was asked for."""
    chosen: dict[str, tuple[str, ...]] = {}
    for name in wanted:
        if not any(name in group for group in chosen.values()):
            chosen[name] = tuple(groups[name])
    return chosen


@dataclass(frozen=True, slots=True)
class ResetObstacle:
    """A reason not to reset a chip."""

    message: str
    in_use: bool  # False: nothing shows that it is in use, so a person may overrule this


def reset_obstacles(
    name: str, holders: Sequence[str], reading: Reading | None, vnpus: Sequence[Vnpu], *, failing: bool
) -> Iterator[ResetObstacle]:
    """`vnpus` are those that the reset must not destroy. A `failing` chip need not list its processes."""
    processes = reading.processes if reading else None
    if holders:
        yield ResetObstacle(f"{name} is held by {some(list(holders), 3)}", True)
    elif processes:
        yield ResetObstacle(f"{name} runs process {some([str(each.pid) for each in processes], 3)}", True)
    elif processes is None and not failing:
        yield ResetObstacle(f"{name} cannot list its processes", False)
    if vnpus and not holders:
        ids = some([str(each.id) for each in vnpus], 3)
        yield ResetObstacle(f"{name} has vNPU {ids}, which a reset destroys", any(v.in_use for v in vnpus))
