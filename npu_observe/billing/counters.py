"""Works out exactly how much counters grew in a period, so that adjacent periods add up.

PromQL's `increase()` cannot: it leaves out the growth between the last sample before a period and the
first one in it, and extrapolates instead. Here all growth belongs to the period of the sample that shows it.
"""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

from npu_observe.billing.period import Period
from npu_observe.billing.prometheus import Labels, Prometheus, any_of

_LOOKBACK_SECONDS = 300  # Prometheus's own; a series without a sample for so long has a gap
LONGEST_GAP_SECONDS = 366 * 86400
# A period with a reset is cut into parts until they are short enough to read sample by sample.
_PARTS, _RAW_SECONDS = 8, 2 * 3600
# A real reset starts from 0. The first release could fall back a little, to the value that it last saved.
_FALLBACK_RATIO = 0.9


@dataclass(frozen=True, slots=True)
class Growth:
    """Says how much one series grew in a period."""

    total: float  # negative if the counter fell back by more than it grew, which repays an earlier period
    across_start: float  # the part of it that grew in a gap over the period's start
    fell_back: bool


async def growth(prometheus: Prometheus, metric: str, matcher: str, period: Period) -> dict[Labels, Growth]:
    async def before(seconds: int, matchers: str) -> dict[Labels, float]:
        return await _by_series(
            prometheus, f"last_over_time({metric}{{{matchers}}}[{seconds}s])", period.start
        )

    values = await _values(prometheus, metric, matcher, period)
    recent = await before(_LOOKBACK_SECONDS, matcher) if values else {}
    resumed = [series for series, own in values.items() if own[0] and series not in recent]
    earlier = await before(LONGEST_GAP_SECONDS, _narrowed(matcher, resumed)) if resumed else {}
    result = {}
    for series, own in values.items():
        # What a series had counted before Prometheus first saw it may belong to any earlier time.
        pairs = list(itertools.pairwise([recent.get(series, earlier.get(series, own[0])), *own]))
        steps = [new if new <= _FALLBACK_RATIO * old else new - old for old, new in pairs]
        result[series] = Growth(sum(steps), 0 if series in recent else steps[0], min(steps) < 0)
    return result


async def _values(
    prometheus: Prometheus, metric: str, matcher: str, period: Period, only: Collection[Labels] = ()
) -> dict[Labels, list[float]]:
    """Return values of each series in order: at least its first, its last and those around each reset.

    Prometheus 2 includes a sample at a range's very start, and 3 does not. A repeated value adds nothing.
    """
    selector = f"{metric}{{{_narrowed(matcher, only) if only else matcher}}}[{period.seconds}s]"
    if only and period.seconds <= _RAW_SECONDS:
        samples = await prometheus.samples(selector, period.end)
        return {series: values for series, values in samples.items() if series in only and values}
    last = await _by_series(prometheus, f"last_over_time({selector})", period.end)
    last = {series: value for series, value in last.items() if not only or series in only}
    if not last:
        return {}
    least = await _by_series(prometheus, f"min_over_time({selector})", period.end)
    reset = last.keys() & await _by_series(prometheus, f"resets({selector}) > 0", period.end)
    values = {
        series: [least.get(series, value), value] for series, value in last.items() if series not in reset
    }
    parts = _PARTS if period.seconds > _RAW_SECONDS else 1
    cuts = [period.start + period.seconds * part // parts for part in range(parts + 1)]
    for start, end in itertools.pairwise(cuts) if reset else ():
        for series, own in (await _values(prometheus, metric, matcher, Period(start, end), reset)).items():
            values.setdefault(series, []).extend(own)
    return values


async def _by_series(prometheus: Prometheus, expr: str, at: int) -> dict[Labels, float]:
    return {sample.series: sample.value for sample in await prometheus.query(expr, at)}


def _narrowed(matcher: str, series: Collection[Labels]) -> str:
    """Return matchers that select these series, and few others."""
    labels = [dict(each) for each in series]
    narrowing = (f"{name}=~{any_of(each.get(name, '') for each in labels)}" for name in ("node", "namespace"))
    return ", ".join((matcher, *narrowing))
