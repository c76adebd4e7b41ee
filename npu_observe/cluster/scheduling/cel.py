"""Evaluates device selectors with the CEL project's own runtime and Kubernetes' additions.

Quantities and versions travel through CEL as tagged bytes in canonical form, so `==` compares values.
"""

import functools
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from dra.kube.client import Json
from dra.kube.quantity import exact_quantity

_QUANTITY, _VERSION = b"quantity:", b"semver:"
_SEMVER = re.compile(r"(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(?:-([\w.-]+))?(?:\+[\w.-]+)?", re.ASCII)
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"', re.DOTALL)
_DOMAIN = r'device\.attributes\["[\w.-]+"\]'
_ATTRIBUTE_READ = re.compile(
    rf'{_DOMAIN}(?:\.(\w++)(?!\s*\()|\["(\w+)"\])|(?:^|(?<=[&|(]))\s*"(\w+)" in {_DOMAIN}(?!\s*[.[])'
)
_MOST_ANSWERS = 2048
_answers: dict[tuple[str, str, str], bool] = {}


class MissingKeyError(Exception):
    """The selector names something that the device lacks. The scheduler gives up on the pod there."""


class CannotTellError(Exception):
    """The selector uses something that is not available here."""


def _pack(number: Decimal) -> bytes:
    return _QUANTITY + f"{number.normalize():f}".encode()


def _quantity(text: str) -> bytes:
    return _pack(exact_quantity(text))


def _number(value: bytes | int) -> Decimal:
    return Decimal(value if isinstance(value, int) else bytes(value).removeprefix(_QUANTITY).decode())


def _is_quantity(text: str) -> bool:
    try:
        return bool(_quantity(text))
    except ValueError:
        return False


def _semver(text: str) -> bytes:
    if not _SEMVER.fullmatch(text):
        raise ValueError(f"{text!r} is not a semantic version")
    return _VERSION + text.partition("+")[0].encode()


def _rank(value: bytes) -> Any:
    match = _SEMVER.fullmatch(bytes(value).removeprefix(_VERSION).decode())
    if not value.startswith(_VERSION) or not match:
        return _number(value)
    prerelease = [(0, int(part)) if part.isdigit() else (1, part) for part in (match[4] or "").split(".")]
    return int(match[1]), int(match[2]), int(match[3]), match[4] is None, prerelease


@functools.cache
def _environment() -> Any:
    try:
        from cel_expr_python import cel  # type: ignore[import-untyped, unused-ignore]
        from cel_expr_python.ext import (  # type: ignore[import-untyped, unused-ignore]
            ext_bindings,
            ext_optional,
            ext_strings,
        )
    except ImportError as error:
        raise CannotTellError(f"the CEL library cel-expr-python is not installed ({error})") from error

    kinds = cel.Type
    packed, text, whole, truth = kinds.BYTES, kinds.STRING, kinds.INT, kinds.BOOL
    Row = tuple[str, Any, list[Any], Callable[..., object]]
    functions: list[Row] = [
        ("quantity", packed, [text], _quantity),
        ("isQuantity", truth, [text], _is_quantity),
        ("semver", packed, [text], _semver),
        ("isSemver", truth, [text], lambda each: bool(_SEMVER.fullmatch(each))),
        ("sign", whole, [packed], lambda each: int(_number(each).compare(0))),
    ]
    methods: list[Row] = [
        ("compareTo", whole, [packed, packed], lambda a, b: (_rank(a) > _rank(b)) - (_rank(a) < _rank(b))),
        ("isGreaterThan", truth, [packed, packed], lambda a, b: _rank(a) > _rank(b)),
        ("isLessThan", truth, [packed, packed], lambda a, b: _rank(a) < _rank(b)),
        ("add", packed, [packed, kinds.DYN], lambda a, b: _pack(_number(a) + _number(b))),
        ("sub", packed, [packed, kinds.DYN], lambda a, b: _pack(_number(a) - _number(b))),
        ("isInteger", truth, [packed], lambda each: _number(each) == int(_number(each))),
        ("asInteger", whole, [packed], lambda each: int(bytes(each).removeprefix(_QUANTITY))),
        ("asApproximateFloat", kinds.DOUBLE, [packed], lambda each: float(_number(each))),
        ("major", whole, [packed], lambda each: _rank(each)[0]),
        ("minor", whole, [packed], lambda each: _rank(each)[1]),
        ("patch", whole, [packed], lambda each: _rank(each)[2]),
    ]
    declared = [
        cel.FunctionDecl(name, [cel.Overload(f"k8s_{name}", result, parameters, rows is methods, code)])
        for rows in (functions, methods)
        for name, result, parameters, code in rows
    ]
    extensions = [ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    return cel.NewEnv(
        variables={"device": kinds.DYN}, extensions=[*extensions, cel.CelExtension("kubernetes", declared)]
    )


@functools.lru_cache(maxsize=256)
def _compiled(expression: str) -> Any:
    try:
        return _environment().compile(expression)
    except RuntimeError as error:  # the API server accepted it, so the lack is ours
        cause = re.sub(r".*<input>:\d+:\d+: ", "", str(error).splitlines()[0])
        raise CannotTellError(cause) from error


def _view(driver: str, device: Json) -> Json:
    view: Json = {"attributes": {}, "capacity": {}}
    for section, by_domain in view.items():
        for qualified, entry in device.get(section, {}).items():
            domain, _, name = qualified.rpartition("/")
            value: object
            if section == "capacity":
                value = _quantity(entry["value"])
            else:
                value = _semver(entry["version"]) if "version" in entry else next(iter(entry.values()), None)
            by_domain.setdefault(domain or driver, {})[name] = value
    return view | {"driver": driver, "allowMultipleAllocations": bool(device.get("allowMultipleAllocations"))}


def selects(expression: str, driver: str, device: Json) -> bool:
    """The chips of a fleet differ in few of the fields that one selector reads, so answers are remembered."""
    names = attributes_read(expression)
    if names is None:
        return _evaluate(expression, driver, device)
    attributes = device.get("attributes", {})
    read = {key: attributes[key] for key in _keys_read(names, tuple(attributes))}
    capacity = device.get("capacity") if "capacity" in expression else None
    key = expression, driver, repr((read, capacity, device.get("allowMultipleAllocations")))
    if (answer := _answers.get(key)) is None:
        if len(_answers) >= _MOST_ANSWERS:
            _answers.clear()
        answer = _answers[key] = _evaluate(expression, driver, device)
    return answer


@functools.lru_cache(maxsize=256)
def _keys_read(names: frozenset[str], keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if key.rpartition("/")[2] in names]


def _evaluate(expression: str, driver: str, device: Json) -> bool:
    program, view = _compiled(expression), _view(driver, device)
    while not isinstance(answer := program.eval(data={"device": view}).value(), bool):
        missing = _MISSING_KEY.search(str(answer))
        if not missing:
            raise CannotTellError(str(answer).splitlines()[0])
        key = missing[1]
        # In Kubernetes an unknown domain is an empty map.
        as_domain = rf"(attributes|capacity)\s*\[\s*[\"']{re.escape(key)}[\"']"
        lacking = {section for section in re.findall(as_domain, expression) if key not in view[section]}
        if not lacking:
            raise CannotTellError(f"no domain {key}") if "." in key else MissingKeyError(key)
        for section in lacking:
            view[section][key] = {}
    return answer


@functools.lru_cache(maxsize=256)
def attributes_read(expression: str) -> frozenset[str] | None:
    """Returns the bare names of the attributes that the selector reads, or None if it may read any."""
    rest = re.sub(
        r"device\.(driver|capacity|allowMultipleAllocations)", "", _ATTRIBUTE_READ.sub("", expression)
    )
    if "device" in rest:
        return None
    return frozenset("".join(found) for found in _ATTRIBUTE_READ.findall(expression))
