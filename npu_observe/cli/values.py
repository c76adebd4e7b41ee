"""Parses option values, from a flag or from its environment variable."""

import argparse
import dataclasses
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dra.util.errors import InputError

Parse = Callable[[str], Any]
_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600}


def add_option(
    group: argparse._ActionsContainer, flag: str, metavar: str, parse: Parse, default: Any, help: str
) -> None:
    """The flag beats `NPU_OBSERVE_<FLAG>`, which beats the default."""
    if default not in (None, ""):
        help = f"{help} (default: {default})"
    group.add_argument(flag, metavar=metavar, type=parse, default=_default(flag, parse, default), help=help)


def add_choice(
    group: argparse._ActionsContainer, flag: str, choices: tuple[str, ...], default: str | None, help: str
) -> None:
    add_option(group, flag, "|".join(choices), _one_of(*choices), default, help)


def add_switch(group: argparse._ActionsContainer, flag: str, help: str) -> None:
    parse = _one_of("true", "false", "yes", "no", "on", "off", "1", "0")
    is_on = _default(flag, parse, "off") in ("true", "yes", "on", "1")
    group.add_argument(flag, action="store_true", default=is_on, help=help)


def _default(flag: str, parse: Parse, default: Any) -> Any:
    variable = "NPU_OBSERVE_" + flag.removeprefix("--").replace("-", "_").upper()
    text = os.environ.get(variable, "").strip()
    if not text:
        return default
    try:
        return parse(text)
    except argparse.ArgumentTypeError as error:
        raise InputError(f"{variable}: {error}") from error


def _one_of(*choices: str) -> Parse:
    def parse(text: str) -> str:
        if text.strip().lower() not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is not valid; use one of {', '.join(choices)}")
        return text.strip().lower()

    return parse


def whole_number(low: int, high: int) -> Parse:
    def parse(text: str) -> int:
        if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text) or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {low} to {high}")
        return int(text)

    return parse


def seconds(low: float, high: float) -> Parse:
    def parse(text: str) -> float:
        try:
            number = float(text.strip().removesuffix("s"))
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds from {low:g} to {high:g}")
        return number

    return parse


def duration(text: str) -> float:
    part = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|[smh]|$)"
    if not re.fullmatch(f"(?:{part})+", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration; write 90s, 5m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, text.strip()))


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(os.path.abspath(os.path.expanduser(text)))


def address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]:|([^:/\s]*):)?([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT; write :9482 or 127.0.0.1:9482")
    return match[1] or match[2] or "", int(match[3])


def node_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", text.strip().lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a node name; see `kubectl get nodes`")
    return text.strip().lower()


def add_http_security(group: argparse._ActionsContainer) -> None:
    add_option(group, "--tls-cert", "FILE", path, None, "serve HTTPS with this certificate")
    add_option(group, "--tls-key", "FILE", path, None, "its private key")
    add_option(group, "--tls-client-ca", "FILE", path, None, "accept client certificates of this CA")
    add_option(group, "--token-file", "FILE", path, None, "accept this bearer token")


def fields_of(kind: Any, args: argparse.Namespace) -> dict[str, Any]:
    """Returns the parsed options that are named like a field of this dataclass."""
    return {field.name: vars(args)[field.name] for field in dataclasses.fields(kind) if field.name in args}
