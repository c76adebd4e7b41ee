"""Parses the period that a usage report covers."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from dra.util.errors import InputError

DEFAULT_LENGTH = "7d"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])"
_SHORTEST, _LONGEST = 60, 3660 * 86400


class Period(NamedTuple):
    """Gives the start and the end of a report."""

    start: int  # Unix seconds
    end: int

    @property
    def seconds(self) -> int:
        return self.end - self.start


def written(moment: int) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _length(text: str) -> int:
    # A capital M is left alone, and so refused: it could mean months.
    compact = re.sub("[SHDW]", lambda unit: unit[0].lower(), "".join(text.split()))
    if not re.fullmatch(f"(?:{_PART})+", compact):
        raise InputError(f"--since: {text[:40]!r} is not a length such as 90m, 12h, 30d or 1w")
    return round(sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_PART, compact)))


def _moment(option: str, text: str) -> int:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError) as error:
        examples = "2026-11-01 or 2026-11-01T08:00+08:00"
        raise InputError(f"{option}: {text[:40]!r} is not a time such as {examples}") from error


def parse_period(since: str | None, start: str | None, end: str | None, now: float) -> Period:
    if since is not None and start is not None:
        raise InputError("--since contradicts --from; leave one out")
    last = int(now if end is None else _moment("--to", end))
    first = (
        last - _length(DEFAULT_LENGTH if since is None else since)
        if start is None
        else _moment("--from", start)
    )
    period = Period(first, min(last, int(now)))
    if first < 0 or not _SHORTEST <= period.seconds <= _LONGEST:
        raise InputError(
            "the period must start in the past, before it ends, and last from a minute to ten years"
        )
    return period
