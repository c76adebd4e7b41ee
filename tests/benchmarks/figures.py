"""What a benchmark reports, and how rivals take turns."""

import asyncio
import math
import random
import time
from dataclasses import dataclass


class NotMeasured(Exception):
    """The work did not really happen, so its figure would mean nothing."""


def check(condition, otherwise):
    if not condition:
        raise NotMeasured(otherwise)


@dataclass(frozen=True)
class Figure:
    """Met if it keeps to every limit that it has. With none it is only reported."""

    measure: str
    value: float
    unit: str = ""
    baseline: float | None = None
    against: str = ""
    at_most: float | None = None
    max_ratio: float | None = None
    max_excess: float | None = None  # over the baseline
    note: str = ""

    @property
    def ratio(self):
        return self.value / self.baseline if self.baseline else None

    @property
    def met(self):
        kept = []
        if self.at_most is not None:
            kept.append(self.value <= self.at_most)
        if self.max_ratio is not None:
            kept.append(self.value <= self.max_ratio * self.baseline)
        if self.max_excess is not None:
            kept.append(self.value <= self.baseline + self.max_excess)
        return all(kept) if kept else None

    def cells(self):
        limits = [
            self.at_most is not None and f"≤ {self._amount(self.at_most)}",
            self.max_ratio is not None and f"≤ {self.max_ratio:g}x",
            self.max_excess is not None and f"≤ +{self._amount(self.max_excess)}",
        ]
        return [
            self.measure,
            self._amount(self.value),
            "" if self.baseline is None else f"{self._amount(self.baseline)} ({self.against})",
            "" if self.ratio is None else f"{self.ratio:.3g}x",
            " and ".join(filter(None, limits)),
            {True: "met", False: "**missed**", None: ""}[self.met],
        ]

    def _amount(self, number):
        digits = f"{number:,.0f}" if number >= 1000 else f"{number:.4g}" if number >= 10 else f"{number:.3g}"
        return f"{digits} {self.unit}".strip()


def markdown(figures):
    header = ["Measure", "Figure", "Baseline", "Ratio", "Target", "Result"]
    rows = [header, ["---"] * len(header), *(figure.cells() for figure in figures)]
    notes = [f"- {figure.measure}: {figure.note}." for figure in figures if figure.note]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", *notes])


def percentile(values, fraction):
    return sorted(values)[math.ceil(fraction * len(values)) - 1]


def p99(values):
    return percentile(values, 0.99)


async def timed(work):
    """In milliseconds."""
    began = time.perf_counter()
    await work
    return 1000 * (time.perf_counter() - began)


async def in_turns(rounds, *rivals, pause=0.0):
    """Each rival's results, after a tenth more rounds to warm up.

    Every round has a new order, so that neither noise nor a predecessor's aftermath favours one.
    """
    results, order, shuffle = [[] for _ in rivals], list(range(len(rivals))), random.Random(0).shuffle
    for _ in range(math.ceil(rounds * 1.1)):
        shuffle(order)
        for index in order:
            await asyncio.sleep(pause)
            results[index].append(await rivals[index]())
    return [each[-rounds:] for each in results]


async def each(work, items, at_once=8):
    """The results in order."""
    room = asyncio.Semaphore(at_once)

    async def one(item):
        async with room:
            return await work(item)

    return await asyncio.gather(*map(one, items))


async def eventually(probe, what, seconds=60, period=0.2):
    deadline = time.monotonic() + seconds
    while not (found := await probe()):
        check(time.monotonic() < deadline, f"waited {seconds} s for {what}")
        await asyncio.sleep(period)
    return found
