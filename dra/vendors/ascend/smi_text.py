"""Parses npu-smi's smaller outputs, and holds the helpers that all its parsers share."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from dra.model.devices import Template
from dra.util.errors import HardwareError
from dra.vendors.ascend import topology
from dra.vendors.ascend.templates import GIB

_MAX_LINE = 1000
_ESCAPES = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b]*\x07|\(B)|[\ufeff\u200b]|\\(?=[|+])")
_KNOWN_ERRORS = (
    ("-8020|device is used", "another container holds the chip; run it on the host or in a privileged pod"),
    ("must input card id", "the command needs `-i CARD`"),
    ("not found|No such file|shared librar", "npu-smi or the driver's libraries are missing there"),
    ("initialized? failed", "the driver did not start; check that its kernel modules are loaded"),
    ("no NPU card", "the driver sees no card"),
)
_OTHER_OUTPUTS = (
    ("Chip Logic ID", "info -m"),
    (r"(NPU|Phy-ID)\d+\s+X\b", "info -t topo"),
    ("Vnpu ID", "info -t info-vnpu"),
    ("template info", "info -t template-info"),
    (r"(NPU ID|Health Status)\s*:", "info -t …"),
)
_LINKS = {"HCCS": topology.HCCS, "XLINK": topology.HCCS, "SIO": topology.SIO}
_CELL = re.compile(r"X|SYS|PHB|PIX|PXB|SIO|UB|NA|(HCCS|XLink)(_SW)?")
_LABEL = re.compile(r"(NPU|Phy-ID)(\d+)")


class ParseError(HardwareError):
    """The text is not the output of npu-smi that was expected."""


def clean_lines(text: str) -> list[str]:
    """Without colours, Markdown's escapes, and the wide forms that Chinese input methods type."""
    text = unicodedata.normalize("NFKC", text.replace("\r\n", "\n").replace("\r", "\n"))
    return [_ESCAPES.sub("", line[:_MAX_LINE]) for line in text.split("\n")]


def not_found(what: str, lines: Sequence[str]) -> ParseError:
    """Say what the text is instead."""
    for pattern, cause in _KNOWN_ERRORS:
        if line := next((line for line in lines if re.search(pattern, line, re.IGNORECASE)), None):
            return ParseError(f"npu-smi failed: {cause}: {line.strip()[:200]!r}")
    for pattern, command in _OTHER_OUTPUTS:
        if any(re.search(pattern, line) for line in lines) and command not in what:
            return ParseError(f"holds no {what}; this is the output of `npu-smi {command}`")
    first = next((line.strip() for line in lines if line.strip()), None)
    return ParseError(f"holds no {what}; " + (f"it starts with {first[:200]!r}" if first else "it is empty"))


def fields(text: str) -> dict[str, str]:
    """`key : value` lines. The first of a key wins: later ones belong to the card's MCU."""
    found: dict[str, str] = {}
    for line in clean_lines(text):
        key, colon, value = line.partition(":")
        if colon:
            found.setdefault(key.strip(), value.strip())
    return found


def field(text: str, key: str) -> str:
    value = fields(text).get(key)
    if value is None:
        raise not_found(f"line `{key}`", clean_lines(text))
    return value


def fault_codes(text: str) -> tuple[int, ...]:
    """From `info -t health`."""
    words = field(text, "Error Code").replace(",", " ").split()
    if words == ["NA"]:
        return ()
    if not words or not all(re.fullmatch("(0x)?[0-9A-Fa-f]{1,16}", word) for word in words):
        raise ParseError(f"{' '.join(words)[:200]!r} is not a list of fault codes")
    return tuple(int(word, 16) for word in words)


@dataclass(frozen=True, slots=True)
class Mapped:
    """One row of `npu-smi info -m`."""

    card_id: int
    chip_id: int
    logic_id: int
    physical_id: int | None  # 910C only
    chip_name: str


def mapping(text: str) -> tuple[Mapped, ...]:
    """From `info -m`, without the cards' MCUs and CPUs."""
    lines = clean_lines(text)
    start = next(
        (at for at, line in enumerate(lines) if re.search(r"NPU ID\s+Chip ID\s+Chip Logic", line)), None
    )
    if start is None:
        raise not_found("table of `npu-smi info -m`", lines)
    physical = r"\s+(\d+|-)" if "Phy-ID" in lines[start] else "()"
    row = re.compile(rf"(?:^|\s)(-?\d+)\s+(\d+)\s+(\d+|-){physical}\s+(?:Ascend\s+)?(\S+)\s*$")
    found = []
    for number, line in enumerate(lines[start + 1 :], start + 2):
        match = row.search(line)
        elided = line.strip() == "..." and any(map(row.search, lines[number:]))
        if elided or (match is None and re.match(r"\s*-?\d+(\s+\d|\s*$)", line)):
            raise ParseError(f"line {number}: a row of `npu-smi info -m` is cut or missing")
        if match and match[3] != "-":
            physical_id = int(match[4]) if match[4].isdigit() else None
            found.append(Mapped(int(match[1]), int(match[2]), int(match[3]), physical_id, match[5]))
    if len({(each.card_id, each.chip_id) for each in found}) < len(found):
        raise ParseError("a chip appears twice in `npu-smi info -m`")
    return tuple(found)


@dataclass(frozen=True, slots=True)
class Topology:
    """The matrix of links from `npu-smi info -t topo`."""

    by_physical_id: bool  # else by card id
    ids: tuple[int, ...]
    links: dict[tuple[int, int], str]  # HCCS and SIO only


def topology_matrix(text: str) -> Topology:
    """From `info -t topo`. Columns are counted, since the header is not aligned with them."""
    lines = clean_lines(text)
    starts = filter(None, (re.search(rf"\b{_LABEL.pattern}\s+\S.*", line) for line in lines))
    labelled = [start[0].split() for start in starts]
    rows = [words for words in labelled if _CELL.fullmatch(words[1])]
    header = next((words for words in labelled if re.match(rf"{_LABEL.pattern}|NIC|CPU", words[1])), None)
    if header is None and not rows:
        raise not_found("matrix of `npu-smi info -t topo`", lines)
    labels = [match for word in header or () if (match := _LABEL.fullmatch(word))]
    if [words[0] for words in rows] != [label[0] for label in labels] or any(
        len(words) <= len(labels) or words[1 + index] != "X" for index, words in enumerate(rows)
    ):
        raise ParseError("a fragment: the matrix of `npu-smi info -t topo` lacks its header, rows or columns")
    ids = tuple(int(label[2]) for label in labels)
    links = {
        (one, other): kind
        for one, words in zip(ids, rows, strict=True)
        for other, word in zip(ids, words[1:], strict=False)
        if (kind := _LINKS.get(word.upper().removesuffix("_SW")))
    }
    return Topology(labels[0][1] == "Phy-ID", ids, links)


def template_list(text: str) -> tuple[Template, ...]:
    """From `info -t template-info`."""
    lines = clean_lines(text)
    if not any(re.search(r"Name\s+AICORE\s+Memory\s+AICPU", line) for line in lines):
        raise not_found("table of `npu-smi info -t template-info`", lines)
    rows = (re.search(r"\|\s*(vir\w+)\s+(\d+)\s+(\d+)\s+(\d+)\s", line) for line in lines)
    return tuple(Template(row[1], int(row[2]), int(row[4]), int(row[3]) * GIB) for row in rows if row)


@dataclass(frozen=True, slots=True)
class VnpuTable:
    """A chip's vNPUs and free resources, from `npu-smi info -t info-vnpu`."""

    vnpus: tuple[tuple[int, str, bool | None], ...]  # id, template, in use
    free_ai_cores: int | None
    ai_cores: int | None
    free_ai_cpus: int | None
    ai_cpus: int | None


def vnpu_table(text: str) -> VnpuTable:
    """From `info -t info-vnpu`."""
    lines = clean_lines(text)
    whole = "\n".join(lines)
    count = re.search(r"Total number of vnpu\s*:\s*(\d+)", whole)
    if count is None:
        raise not_found("table of `npu-smi info -t info-vnpu`", lines)
    rows = re.findall(r"\| *(\d+) *\|[^|\n]*\|[^|\n]*\| *(\d+|NA) *\| *(\S+) *\|", whole)
    if len(rows) != int(count[1]):
        raise ParseError(f"a fragment: npu-smi counts {count[1]} vNPUs but lists {len(rows)}")
    pair = r"(\d+|NA)/(\d+|NA)"
    free = re.search(rf"\| *{pair} +\S+/\S+ +{pair} ", whole)
    sizes = [int(each) if each.isdigit() else None for each in (free.groups() if free else ("NA",) * 4)]
    vnpus = tuple((int(id_), name, None if used == "NA" else used != "0") for id_, used, name in rows)
    return VnpuTable(vnpus, *sizes)
