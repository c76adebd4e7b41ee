"""Defines the rows of a usage report."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Hours:
    """Splits the device-hours that were allocated into used, idle and unmeasured ones."""

    allocated: float
    used: float
    unmeasured: float
    summed_idle: float | None = None  # if these hours are a sum

    @property
    def measured(self) -> float:
        return max(self.allocated - self.unmeasured, 0)

    @property
    def idle(self) -> float:
        return max(self.measured - max(self.used, 0), 0) if self.summed_idle is None else self.summed_idle

    @property
    def utilization(self) -> float | None:
        is_known = self.used >= 0 and self.measured > 1e-6 * abs(self.allocated)  # a fall is negative
        return self.used / self.measured if is_known else None


@dataclass(frozen=True, slots=True)
class Row:
    """Gives the hours of one model, workload or claim, in one namespace or one group of namespaces."""

    namespace: str
    name: str
    hours: Hours
    workload: str | None = None  # of a claim
    group: str | None = None  # the namespace's value of the label in --group-by
    price: float | None = None  # of a device-hour of the model

    @property
    def cost(self) -> float | None:
        return None if self.price is None else self.price * self.hours.allocated

    @property
    def idle_cost(self) -> float | None:
        return None if self.price is None else self.price * self.hours.idle


def summed(rows: Iterable[Row]) -> Hours:
    """Idle hours are summed too: one row's borrowing does not make up for another's waste."""
    parts = [(h.allocated, h.used, h.unmeasured, h.idle) for h in (row.hours for row in rows)]
    return Hours(*map(sum, zip(*parts, strict=True)))


def total_cost(rows: Iterable[Row]) -> float | None:
    """A sum that leaves out a model would pass for the whole bill."""
    costs = [row.cost for row in rows]
    return None if None in costs else sum(filter(None, costs))
