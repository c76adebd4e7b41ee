"""Lays out text for a terminal, and escapes the control characters in users' and vendors' text."""

import unicodedata
from collections.abc import Iterable, Sequence

UNKNOWN = "-"


def printable(text: str) -> str:
    """One line, with control, direction and other invisible characters spelt out as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def encodable(text: str) -> str:
    """The text with lone surrogates, which UTF-8 cannot hold, spelt out as escapes."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def width(text: str) -> int:
    """The columns that printable text takes."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.category(char) in ("Mn", "Me") else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )


def clip(text: str, columns: int) -> str:
    """Printable text cut to fit, ending in an ellipsis if it was."""
    if width(text) <= columns:
        return text
    used = 1
    for index, char in enumerate(text):
        used += width(char)
        if used > columns:
            return text[:index] + "…"
    return text


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Left-aligned columns, with no final newline. None is shown as a dash."""
    lines = [[UNKNOWN if cell is None else printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(width, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(cell + " " * (room - width(cell)) for cell, room in zip(line, widths, strict=True)).rstrip()
        for line in lines
    )
