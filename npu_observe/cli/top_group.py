"""Draws `top --group`: every chip of a group, with the stragglers first."""

import time

from npu_observe.cli.figures import Document, percent
from npu_observe.cli.screen import BOLD, DIM, PLAIN, RED, YELLOW, Line
from npu_observe.terminal import UNKNOWN, printable, table

_HEADER = ("RANK", "NODE", "CHIP", "USE", "CLOCK", "LINK", "TEMP", "STATE", "POD")


def render(group: Document, _columns: int | None) -> list[Line]:
    """The pod comes last, so that a narrow terminal cuts only its name."""
    chips = sorted(group["chips"], key=lambda chip: _state(chip)[1] == PLAIN)
    rows = [[printable(cell) for cell in _cells(chip)] for chip in chips]
    styles = [DIM, *(_state(chip)[1] for chip in chips)]
    clock = time.strftime("%T", time.localtime(group["time"]))
    title = (
        f"{group['namespace']}/{group['group']}  {group['phase']}  pods {group['size'] or UNKNOWN}  "
        f"chips {len(chips)}  restarts {group['restarts']}  {clock}"
    )
    notes = [(printable(text), RED) for text in group["problems"]]
    if group["message"]:
        notes.append((printable(group["message"]), YELLOW))
    return [(printable(title), BOLD), *zip(table(_HEADER, rows).split("\n"), styles, strict=True), *notes]


def _state(chip: Document) -> tuple[str, str]:
    if chip["healthy"] is False:
        return "unhealthy", RED
    if chip["stands_apart"]:
        return f"straggler: {', '.join(chip['stands_apart'])}", YELLOW
    return ("unknown", YELLOW) if chip["utilization_mean_ratio"] is None else ("ok", PLAIN)


def _cells(chip: Document) -> list[str]:
    clock, link = chip["core_clock_peak_hertz"], chip["link_speed_bytes_per_second"]
    heat = chip["temperature_celsius"]
    return [
        str(chip["rank"]),
        chip["node"] or UNKNOWN,
        chip["name"],
        percent(chip["utilization_mean_ratio"]),
        UNKNOWN if clock is None else f"{clock / 1e6:.0f}MHz",
        UNKNOWN if link is None else f"{link * 8 / 1e9:.0f}Gb/s" if link else "down",
        UNKNOWN if heat is None else f"{heat:.0f}C",
        _state(chip)[0],
        chip["pod"],
    ]
