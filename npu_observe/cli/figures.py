"""Formats the API's figures as text, for `top` and `trace`."""

from collections.abc import Mapping
from typing import Any

from npu_observe.terminal import UNKNOWN

Document = Mapping[str, Any]


def percent(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{ratio:.0%}"


def gib(size: float | None) -> str:
    return UNKNOWN if size is None else f"{size / 2**30:.1f}".removesuffix(".0")


def duration(seconds: float | None, *, estimated: bool = False) -> str:
    """An estimate is good to a second at best, so it shows no more."""
    if seconds is None:
        return UNKNOWN
    if estimated:
        return "<1 s" if seconds < 1 else f"~{seconds:.0f} s" if seconds < 120 else f"~{duration(seconds)}"
    if seconds < 1:
        return f"{seconds * 1000:.{2 if seconds < 0.001 else 1}f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def display_name(entry: Document) -> str:
    """A tenant or an allocation, by the name that people know: its pod's."""
    pods = entry["pods"]
    name = pods[0] if pods else entry["claim"] or "(pod not yet known)"
    more = f" +{len(pods) - 1}" if len(pods) > 1 else ""
    return f"{entry['namespace']}/{name}{more}" if entry["namespace"] else f"{name}{more}"
