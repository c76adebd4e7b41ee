"""Turns the API server's JSON into values that the rest of the program can trust.

Tenants write some fields freely, and the server returns them as they were written. Whatever they
hold, a decoded object has no nulls, bounded depth, and only text that can be encoded as UTF-8.
"""

import json
import re
from typing import Any

Json = dict[str, Any]
MAX_DEPTH = 64  # a list or mapping below this level is emptied; no field that we read lies so deep
_BRACKET_OR_STRING = re.compile(r'[][{}]|"(?:[^"\\]++|\\.)*+"')
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_MARKS = bytes(each for each in range(256) if each not in b'"[]{}')


def decode(data: bytes) -> Json:
    """Raises ValueError if the data is not a JSON object."""
    text = data.decode(errors="replace")
    if _is_ordinary(data):
        plain: Json = json.loads(text, parse_int=_integer, object_hook=_without_nulls)
        return plain
    try:
        document = json.loads(text, parse_int=_integer)
    except RecursionError:
        document = json.loads(_without_deep_parts(text), parse_int=_integer)
    if not isinstance(document, dict):
        raise ValueError("not a JSON object")
    cleaned: Json = _clean(document, 1)
    return cleaned


def _is_ordinary(data: bytes) -> bool:
    """Whether the data is an object with no surrogate, no null in a list and no deep part.

    Nearly all answers are. Checking the bytes is several times faster than walking the decoded value.
    """
    if not data.startswith(b"{") or _ESCAPED_SURROGATE.search(data):
        return False
    if any(data[found.start() - 1] != ord(":") for found in re.finditer(b"null", data)):
        return False
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_SQUARE, _NOT_MARKS)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    for _ in range(MAX_DEPTH):  # each pass takes off the innermost level
        brackets = brackets.replace(b"[]", b"")
    return not brackets


def _without_nulls(found: Json) -> Json:
    return {key: each for key, each in found.items() if each is not None} if None in found.values() else found


def _integer(digits: str) -> int | float:
    """Python refuses to convert thousands of digits, and the API's own integers have at most 19."""
    return int(digits) if len(digits) <= 20 else float(digits)


def _clean(value: Any, depth: int) -> Any:
    """Go writes an empty list or map as null or leaves it out, so null is treated as absent."""
    if isinstance(value, str):
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        entries = value.items() if depth <= MAX_DEPTH else ()
        return {_clean(key, depth): _clean(each, depth + 1) for key, each in entries if each is not None}
    if isinstance(value, list):
        return [_clean(each, depth + 1) for each in value if each is not None] if depth <= MAX_DEPTH else []
    return value


def _without_deep_parts(text: str) -> str:
    """Empties what lies below MAX_DEPTH without recursion, so that the parser can read the rest."""
    kept, start, depth = [], 0, 0
    for token in _BRACKET_OR_STRING.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept.append(text[start : token.end()])
                start = len(text)
        elif token[0] in ("]", "}"):
            if depth == MAX_DEPTH + 1:
                start = token.start()
            depth -= 1
    return "".join(kept) + text[start:]
