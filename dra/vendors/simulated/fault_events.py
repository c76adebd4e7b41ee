"""Sends the fault events that a driver would send as the scenario changes."""

import time
from collections.abc import Callable, Iterator

from dra.model.health import FaultChange, FaultEvent
from dra.model.readings import Health
from dra.vendors.ascend.faults import LINK_DOWN
from dra.vendors.simulated import presets
from dra.vendors.simulated.scenario import Behaviour, Scenario
from dra.vendors.simulated.source import ScenarioSource

_POLL_SECONDS = 0.1
_NEW_MEMORY_ERROR = 0x80E18400


def sender(source: ScenarioSource, send: Callable[[FaultEvent], None]) -> Callable[[], None]:
    """Return the loop to run in a thread. Like DCMI, it tells nothing of faults that are there already."""
    first = source.current()
    began = first.elapsed

    def loop() -> None:
        loaded, elapsed = first, began
        chips = _behaviours(loaded.scenario, elapsed)
        while loaded.text is not None:  # a preset never changes
            time.sleep(_POLL_SECONDS)
            current = source.current()
            now, is_edited = current.elapsed, current.since != loaded.since
            starts = _phase_starts(current.scenario, 0 if is_edited else elapsed, now)
            for moment in [0.0] * is_edited + starts:
                before, chips = chips, _behaviours(current.scenario, moment)
                for name, behaviour in chips.items():
                    for event in _changes(name, before.get(name, Behaviour()), behaviour):
                        send(event)
            loaded, elapsed = current, now

    return loop


def _behaviours(scenario: Scenario, elapsed: float) -> dict[str, Behaviour]:
    return {
        presets.address(scenario.preset, number).name: scenario.behaviour(number, elapsed)
        for number in range(scenario.count)
    }


def _phase_starts(scenario: Scenario, since: float, until: float) -> list[float]:
    """Return a moment just inside each phase that began in this time, so that no short phase is missed."""
    period = scenario.repeat
    rounds = [n * period for n in range(int(since // period), int(until // period) + 1)] if period else [0.0]
    offsets = sorted({0.0, *(phase.after for phase in scenario.phases)})
    return [start + each + 1e-6 for start in rounds for each in offsets if since < start + each <= until]


def _faults(behaviour: Behaviour) -> list[tuple[int | None, Health]]:
    state = Health.CRITICAL if behaviour.dead else behaviour.health
    severity = Health.OK if state is Health.UNKNOWN else state
    faults: list[tuple[int | None, Health]] = [(code, severity) for code in behaviour.fault_codes]
    if not faults and severity is not Health.OK:
        faults.append((None, severity))
    return faults + [(LINK_DOWN, Health.WARNING)] * (not behaviour.roce_up)


def _changes(name: str, before: Behaviour, after: Behaviour) -> Iterator[FaultEvent]:
    old, new = _faults(before), _faults(after)
    yield from (FaultEvent(name, *each, FaultChange.CLEARED) for each in old if each not in new)
    yield from (FaultEvent(name, *each, FaultChange.RAISED) for each in new if each not in old)
    if after.double_bit_errors > before.double_bit_errors:
        yield FaultEvent(name, _NEW_MEMORY_ERROR, Health.WARNING, FaultChange.ONCE)
