"""Parses Kubernetes quantities, such as `4Gi`."""

import functools
import math
import re
from decimal import Decimal

LARGEST = 2**63 - 1
_SCALES: dict[str, Decimal | int] = {
    **{suffix: Decimal(10) ** (3 * power) for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d++\.?\d*+|\.\d+))(?:[eE]([+-]?\d+)|([a-zA-Z]*))", re.ASCII)
_LARGEST_EXPONENT = 400


def exact_quantity(text: str | int) -> Decimal:
    """The API accepts any exponent. Those far beyond every real amount are treated alike."""
    match = _QUANTITY.fullmatch(str(text))
    if not match or (match[3] or "") not in _SCALES:
        raise ValueError(f"{str(text)[:40]!r} is not a quantity")
    number = Decimal(match[1])
    exponent = number.adjusted() + float(match[2] or 0)
    bounded = int(max(-_LARGEST_EXPONENT, min(exponent, _LARGEST_EXPONENT)))
    return number.scaleb(bounded - number.adjusted()) * _SCALES[match[3] or ""]


def quantity(text: str | int) -> int:
    """Rounds up, as the scheduler does, and stops at the range of a 64-bit integer."""
    written = str(text)
    return _usual_quantity(written) if len(written) < 32 else _quantity(written)


def _quantity(text: str) -> int:
    return max(-LARGEST, min(math.ceil(exact_quantity(text)), LARGEST))


_usual_quantity = functools.lru_cache(maxsize=256)(_quantity)  # a fleet repeats a few amounts
