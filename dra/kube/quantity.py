"""Parses Kubernetes quantities, such as `4Gi`."""

import math
import re
from decimal import Decimal

_SCALES: dict[str, Decimal | int] = {
    **{suffix: Decimal(10) ** (3 * power) for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([a-zA-Z]*)")


def quantity(text: str | int) -> int:
    """Rounded up, as the scheduler does."""
    match = _QUANTITY.fullmatch(str(text))
    if not match or match[2] not in _SCALES:
        raise ValueError(f"{text!r} is not a quantity")
    return math.ceil(Decimal(match[1]) * _SCALES[match[2]])
