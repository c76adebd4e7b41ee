"""Exports each chip's busy time and each card's energy."""

from dataclasses import dataclass

from dra.model.node import NodeState
from dra.util.clock import Clock
from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.metrics.collectors.devices import card_meters
from npu_observe.metrics.exposition import Family, MetricWriter
from npu_observe.metrics.timeline import Timeline

BUSY = Family("npu_device_busy_seconds_total", "AI core utilisation summed over sampled time.")
ENERGY = Family("npu_card_energy_joules_total", "The card's power summed over sampled time.")

# In intervals: two samples further apart than this have a missing one between them.
_LONGEST_STEP = 1.75


@dataclass(slots=True)
class _Integral:
    """Sums one reading over time, by the trapezoid rule."""

    total: float = 0.0
    sampled_at: float = 0.0  # Unix seconds
    at: float = 0.0  # the same moment on the monotonic clock
    value: float | None = None

    def advance(self, sampled_at: float, offset: float, value: float | None, interval: float) -> None:
        if sampled_at == self.sampled_at:
            return
        at = sampled_at - offset
        if self.value is not None and value is not None and 0 < at - self.at < _LONGEST_STEP * interval:
            self.total += (self.value + value) / 2 * (at - self.at)
        self.sampled_at, self.at, self.value = sampled_at, at, value


class BusyEnergyCollector:
    """Sums utilisation and power over consecutive samples."""

    def __init__(self, clock: Clock) -> None:
        self._timeline = Timeline(clock)
        self._busy: dict[str, _Integral] = {}
        self._energy: dict[int, _Integral] = {}

    def advance(self, state: NodeState) -> None:
        self._timeline.now()
        meters, offset = card_meters(state.devices), self._timeline.offset
        for chip in state.devices:
            name, card = chip.device.name, chip.device.card_id
            if chip.reading is None or chip.sampled_at is None:
                continue
            if chip.reading.utilization_ratio is not None or name in self._busy:
                busy = self._busy.setdefault(name, _Integral())
                busy.advance(chip.sampled_at, offset, chip.reading.utilization_ratio, state.interval)
            if meters.get(card) is chip:
                energy = self._energy.setdefault(card, _Integral())
                energy.advance(chip.sampled_at, offset, chip.reading.card_power_watts, state.interval)

    def collect(self, snapshot: UsageSnapshot, writer: MetricWriter) -> None:
        chips = snapshot.state.devices
        for chip in chips:
            if busy := self._busy.get(chip.device.name):
                writer.add(BUSY, round(busy.total, 6), device=chip.device.name)
        for card in sorted({chip.device.card_id for chip in chips} & self._energy.keys()):
            writer.add(ENERGY, round(self._energy[card].total, 3), card=card)
