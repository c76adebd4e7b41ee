"""Decodes text files in the encodings in which people save them."""

import codecs
from pathlib import Path

from dra.util.errors import InputError

MAX_BYTES = 1024 * 1024  # what a ConfigMap can hold
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes, source: str) -> str:
    """Decode UTF-8, or what a byte order mark names, with plain line ends and spaces."""
    if len(data) > MAX_BYTES:
        raise InputError(f"{source}: larger than the limit of 1 MiB")
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig")
    # Bytes of a legacy code page turn up in comments and prompts; in a value they fail its own check.
    text = data.decode(encoding, errors="replace")
    if "\0" in text:
        raise InputError(f"{source}: not text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ").rstrip("\x1a")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
