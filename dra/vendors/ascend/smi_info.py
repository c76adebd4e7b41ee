"""Parses the table of `npu-smi info`, as the tool prints it and as people paste it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dra.hardware.host import sysfs
from dra.model.devices import MIB
from dra.model.readings import Health, Process
from dra.vendors.ascend import chips, dies
from dra.vendors.ascend.smi_text import ParseError, clean_lines, not_found

_HEADER = re.compile(r"\|\s*NPU\s+(?:ID\s*\|\s*)?Name\s*\|\s*Health\s*\|", re.IGNORECASE)
_PROCESS_HEADER = re.compile(r"\|\s*NPU\s+(?:Chip|ID)\s*\|\s*Process id\s*\|", re.IGNORECASE)
_CHIP_ROW = re.compile(
    r"\|\s*\d+\s+(?:\|\s*)?\S+\s*\|\s*(OK|Warning|Alarm|Critical|UNKNOWN)\s*\|", re.IGNORECASE
)
_RULE = re.compile(r"\+[-=+]{3,}\+")
_ELISION = re.compile(r"[\s|>#]*[(\[]?\.{3,}[)\]]?[\s|]*")
_VERSION = re.compile(r"npu-smi.*?Version\s*:\s*(\d[\w.]*)", re.IGNORECASE)
_VALUE = r"(-?\d{1,20}(?:\.\d+)?|N/?A|-)"
_PAIR = rf"{_VALUE}\s*/\s*{_VALUE}"
# By the titles of their columns, since widths change between versions.
_UPPER = re.compile(
    rf"(\d{{1,9}})\s+([^|\s][^|]*?)\s*\|\s*([A-Za-z]+)\s*\|\s*{_VALUE}\s+{_VALUE}(?:\s+{_PAIR})?"
)
_LOWER = re.compile(
    rf"(\d{{1,9}})(?:\s+(\d{{1,9}}|NA|-))?\s*\|\s*(\S+)\s*\|\s*{_VALUE}\s+{_PAIR}(?:\s+{_PAIR})?"
)
_UPPER_TITLES = r"NPU Name \| Health \| Power ?\(W\) Temp ?\(C\)( Hugepages-Usage ?\(page\))?"
_LOWER_TITLES = r"Chip( Device| Phy-ID)? \| Bus-Id \| AICore ?\(%\) Memory-Usage ?\(MB\)( HBM-Usage ?\(MB\))?"
_LAYOUT_OF_THE_950 = (
    (r"^NPU ID \| Name", "NPU Name"),
    (r"^\| \| Bus-Id \| NPU Util", "Chip | Bus-Id | AICore"),
    (r"^(\d+) \| ", r"\1 "),
    (r"^\| \| ", "0 | "),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class InfoRow:
    """This is what the table shows for one chip."""

    card_id: int
    chip_id: int
    physical_id: int | None  # only a 910C's table tells it; a 310P's `Device` is its logic id
    chip_name: str
    series: str | None
    health: Health
    pci_bus_id: str | None
    utilization_ratio: float | None
    temperature_celsius: float | None
    power_watts: float | None
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    processes: tuple[Process, ...] | None = None


@dataclass(frozen=True, slots=True)
class Info:
    """A whole parsed table."""

    rows: tuple[InfoRow, ...]
    driver_version: str | None
    notes: tuple[str, ...]  # what the reader of a pasted table should know


class _Line(NamedTuple):
    """One line of the text, classified by its shape."""

    number: int
    kind: str  # "row", "rule", "gap" or "other"
    cells: str = ""  # a row, without its outer bars


def parse(text: str) -> Info:
    lines = clean_lines(text)
    starts = [(index, match) for index, line in enumerate(lines) if (match := _HEADER.search(line))]
    if not starts:
        if any(map(_CHIP_ROW.search, lines)):
            raise ParseError(
                "a fragment: the table's header (`| NPU Name | Health |`) is missing; copy it all"
            )
        raise not_found("table of `npu-smi info`", lines)
    # A process's name is too short to imitate a whole header.
    starts[1:] = [(index, match) for index, match in starts[1:] if "Power(W)" in lines[index]]
    if len(starts) > 1:
        places = " and ".join(str(index + 1) for index, _ in starts[:2])
        raise ParseError(f"holds {len(starts)} tables, starting at lines {places}; keep one")
    start, header = starts[0]
    prefix_bars = lines[start].count("|", 0, header.start())  # some log viewers put one before each line
    end = next((at for at in range(start, len(lines)) if _PROCESS_HEADER.search(lines[at])), len(lines))
    table = [_classify(at + 1, lines[at], prefix_bars) for at in range(start, len(lines))]
    if table[0].cells.upper().startswith("NPU ID"):
        table = [_with_chip_ids(line, in_processes=line.number > end) for line in table]
    notes: list[str] = []
    rows = list(_rows(table[: end - start], notes))
    if (processes := _processes(table[end - start :])) is not None:
        rows = [replace(row, processes=_listed_for(row, processes)) for row in rows]
    rows = _without_dead_dies(rows, notes)
    version = next(filter(None, map(_VERSION.search, reversed(lines[:start]))), None)
    return Info(tuple(rows), version[1] if version else None, tuple(notes))


def _classify(number: int, line: str, prefix_bars: int) -> _Line:
    line = line.split("|", prefix_bars)[-1]
    if _ELISION.fullmatch(line):
        return _Line(number, "gap")
    if "|" not in line:
        return _Line(number, "rule" if _RULE.search(line) else "other")
    inside = " ".join(line.partition("|")[2].replace("|", " | ").split())
    cells, bar, beyond = inside.rpartition("|")
    if not bar or beyond.strip()[:1].isdigit():
        return _Line(number, "row", f"{inside} (cut)")  # its last number may lack digits
    return _Line(number, "row", cells.strip())


def _with_chip_ids(line: _Line, *, in_processes: bool) -> _Line:
    """Rewrite a line of the 950's table, which has a column for the id and no chips, in the usual layout."""
    if in_processes:
        return line._replace(cells=re.sub(r"^(\d+) \|", r"\1 0 |", line.cells))
    cells = line.cells
    for pattern, usual in _LAYOUT_OF_THE_950:
        cells = re.sub(pattern, usual, cells, flags=re.IGNORECASE)
    return line._replace(cells=cells)


def _rows(table: Sequence[_Line], notes: list[str]) -> Iterator[InfoRow]:
    lines = [line for line in table if line.kind != "other"]
    titles = re.fullmatch(_LOWER_TITLES, lines[1].cells, re.IGNORECASE) if len(lines) > 1 else None
    if titles is None or not re.fullmatch(_UPPER_TITLES, lines[0].cells, re.IGNORECASE):
        raise ParseError(f"line {lines[0].number}: the header is cut, wrapped, or has unknown columns")
    second_id, has_hbm = (titles[1] or "").strip().lower(), bool(titles[2])
    last_rule = max((line.number for line in lines if line.kind == "rule"), default=0)
    count = 0
    closed = False
    rest = iter(lines[2:])
    for line in rest:
        if line.kind == "rule":
            closed = True
        elif line.kind == "gap":
            notes.append(
                f"line {line.number}: rows were left out there, so the node has more chips than these"
            )
        elif upper := _UPPER.fullmatch(line.cells):
            yield _row(line.number, upper, next(rest, None), second_id, has_hbm)
            count, closed = count + 1, False
        elif not (count and closed) or line.number < last_rule or line.cells[:1].isdigit():
            raise _bad_row(line.number)  # else it is a line after the table, such as a shell pipeline
    if not count:
        raise ParseError(f"a fragment: the table is cut off after line {lines[-1].number}; copy it all")
    if not closed:
        notes.append(
            f"line {lines[-1].number}: the table has no closing rule, so it may be cut and lack chips"
        )


def _bad_row(number: int) -> ParseError:
    return ParseError(f"line {number}: not a chip's two rows; a line is cut, wrapped, edited or missing")


def _row(number: int, upper: re.Match[str], line: _Line | None, second_id: str, has_hbm: bool) -> InfoRow:
    if line is None:
        raise ParseError(f"a fragment: the table is cut off after line {number}; copy it all")
    lower = _LOWER.fullmatch(line.cells)
    if lower is None or bool(lower[7]) != has_hbm or bool(lower[2]) != bool(second_id):
        raise _bad_row(line.number)
    bus_id = sysfs.bus_id(lower[3])
    if bus_id is None and lower[3].isalpha() and lower[3].upper() != "NA":
        raise _bad_row(line.number)
    used, total = (
        _whole(value, line.number) for value in (lower.group(7, 8) if has_hbm else lower.group(5, 6))
    )
    series = chips.series(upper[2])
    if second_id == "phy-id" and series != "950":
        series = "910C"
    elif has_hbm and _whole(lower[6], line.number):  # the generation before has DDR beside its HBM
        series = "910A"
    memory_used, memory_total = chips.memory(used, total)
    return InfoRow(
        card_id=int(upper[1]),
        chip_id=int(lower[1]),
        physical_id=_whole(lower[2], line.number) if second_id == "phy-id" else None,
        chip_name=upper[2],
        series=series,
        health=health(upper[3]),
        pci_bus_id=bus_id,
        utilization_ratio=chips.ratio(_number(lower[4])),
        temperature_celsius=chips.celsius(_number(upper[5])),
        power_watts=chips.watts(_number(upper[4])),
        memory_used_bytes=memory_used,
        memory_total_bytes=memory_total,
    )


def health(word: str) -> Health:
    return next((state for state in Health if state == word.lower()), Health.UNKNOWN)


def _number(value: str) -> float | None:
    return float(value) if value[-1].isdigit() else None


def _whole(value: str, line: int) -> int | None:
    if "." in value:
        raise ParseError(f"line {line}: {value} is not a whole number; paste the table unedited")
    return int(value) if value[-1].isdigit() else None


def _without_dead_dies(rows: Sequence[InfoRow], notes: list[str]) -> list[InfoRow]:
    """A die of a 910C that is dead, or not mounted into the container, gets a row that shows another die."""
    cards: dict[int, dict[int, InfoRow]] = {}
    for row in rows:
        if cards.setdefault(row.card_id, {}).setdefault(row.chip_id, row) is not row:
            raise ParseError(f"card {row.card_id} chip {row.chip_id} appears twice; keep one run of one node")
    kept: list[InfoRow] = []
    for card, by_chip in cards.items():
        slots = [by_chip[chip].physical_id for chip in sorted(by_chip)]
        if (dead := dies.dead_die(slots)) is None:
            kept += by_chip.values()
            continue
        living = dies.sibling(dead)
        row = next(row for row in by_chip.values() if row.physical_id == living)
        kept.append(replace(row, chip_id=living % 2))
        if slots[0] == living:
            notes.append(f"card {card} shows the die with Phy-ID {living} twice; it is listed once")
        else:
            notes.append(
                f"card {card} shows Phy-ID {slots[0]} in place of {dead}, so {chips.name(dead)} is dead "
                "or was not mounted into that container; it is not listed"
            )
    return kept


_Processes = dict[int, list[tuple[int, Process]]]  # (chip, process) by card


def _processes(table: Sequence[_Line]) -> _Processes | None:
    """None if the table is absent or in any doubt. A process chooses its own name, bars included."""
    lines = [line for line in table if line.kind != "other"]
    last_rule = max((index for index, line in enumerate(lines) if line.kind == "rule"), default=0)
    if not last_rule or any(line.cells[:1].isdigit() for line in lines[last_rule:]):
        return None
    after_memory = r" \| \S+" if "container" in lines[0].cells.lower() else ""
    row = re.compile(rf"(\d+) (\d+) \| (\d+) \|.*\| (\d{{1,7}}){after_memory}")
    found: _Processes = {}
    for line in lines[1:last_rule]:
        if match := row.fullmatch(line.cells):
            card, chip, pid, mib = map(int, match.groups())
            found.setdefault(card, []).append((chip, Process(pid, mib * MIB)))
        elif match := re.fullmatch(r"No running processes found in NPU (\d+)", line.cells):
            found.setdefault(int(match[1]), [])
        elif line.kind != "rule":
            return None
    return found


def _listed_for(row: InfoRow, processes: _Processes) -> tuple[Process, ...] | None:
    if row.card_id not in processes:
        return None
    return tuple(process for chip, process in processes[row.card_id] if chip == row.chip_id)
