"""Writes series in Prometheus's text formats.

prometheus-client takes about 17 µs to write a series, more than a full node's whole budget at one
render a sample. So a snapshot's series are written here, with each scope's labels escaped once.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

_Data = TypeVar("_Data")


class Form(NamedTuple):
    """Says in which format and encoding a scraper asks for the page."""

    openmetrics: bool = False
    gzipped: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Family:
    """Names a metric: a counter if it ends in `_total`, else a gauge. The help has no quote or backslash."""

    name: str
    help: str

    def metadata(self, openmetrics: bool) -> str:
        kind = "counter" if self.name.endswith("_total") else "gauge"
        name = self.name.removesuffix("_total") if openmetrics else self.name
        return f"# HELP {name} {self.help}\n# TYPE {name} {kind}\n"


def _label_text(labels: Mapping[str, object]) -> str:
    written = ""
    for name, value in labels.items():
        text = "" if value is None else str(value)
        if "\\" in text or '"' in text or "\n" in text:
            text = text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
        written += f',{name}="{text}"'
    return written


class LabelScope:
    """Adds series that share some labels, such as those of one node, chip or claim."""

    __slots__ = ("_labels", "_lines")

    def __init__(self, lines: defaultdict[Family, list[str]], labels: str) -> None:
        self._lines = lines
        self._labels = labels

    def about(self, **labels: object) -> "LabelScope":
        return LabelScope(self._lines, self._labels + _label_text(labels))

    def add(self, family: Family, value: float | None, /, **labels: object) -> None:
        """An unknown value adds nothing."""
        if value is not None and math.isfinite(value):
            text = (self._labels + _label_text(labels) if labels else self._labels)[1:]
            # The plus turns a bool into a number.
            self._lines[family].append(f"{family.name}{{{text}}} {+value}\n")


class MetricWriter(LabelScope):
    """Gathers the series of one node, or of the controller, and encodes them, family by family."""

    __slots__ = ()

    def __init__(self, node: str | None) -> None:
        super().__init__(defaultdict(list), "" if node is None else _label_text({"node": node}))

    def include(self, other: "MetricWriter") -> None:
        for family, lines in other._lines.items():
            self._lines[family] += lines

    def encode(self, openmetrics: bool) -> bytes:
        parts = []
        for family, lines in self._lines.items():
            parts.append(family.metadata(openmetrics))
            parts += lines
        return "".join(parts).encode(errors="replace")


class CachedLines(Generic[_Data]):
    """Keeps each chip's lines, and writes them again only when their data or labels change."""

    def __init__(self, write: Callable[[LabelScope, _Data], None]) -> None:
        self._write = write
        self._cache: dict[str, tuple[tuple[_Data, Mapping[str, object]], MetricWriter]] = {}

    def lines(self, node: str, chip: str, labels: Mapping[str, object], data: _Data) -> MetricWriter:
        if chip not in self._cache or self._cache[chip][0] != (data, labels):
            writer = MetricWriter(node)
            self._write(writer.about(**labels), data)
            self._cache[chip] = ((data, labels), writer)
        return self._cache[chip][1]
