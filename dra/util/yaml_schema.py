"""Reads operators' YAML and JSON within limits, and names the place of each mistake."""

import difflib
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NoReturn, TypeVar

import yaml

from dra.util.errors import InputError

MAX_DEPTH = 16
MAX_VALUES = 200_000  # after aliases are expanded
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_Choice = TypeVar("_Choice", bound=str)


def _folded(word: str) -> str:
    return re.sub(r"[-_ ]", "", word).lower()


def _hint(word: str, known: Iterable[str]) -> str:
    names = {_folded(name): name for name in known}
    close = difflib.get_close_matches(_folded(word), names, n=1)
    return f"did you mean {names[close[0]]}?" if close else f"use one of {', '.join(names.values())}"


@dataclass(frozen=True, slots=True)
class Value:
    """A place in a YAML document. Scalars stay text until asked for, so `010` and `no` are kept."""

    source: str
    key: str
    node: yaml.Node | None
    line: int | None = None  # of its key; for one left out, of the mapping that lacks it

    @classmethod
    def of_text(cls, source: str, key: str, text: str) -> "Value":
        return cls(source, key, yaml.ScalarNode("", text))

    def _child(self, key: str, node: yaml.Node, place: yaml.Node) -> "Value":
        return Value(self.source, key, node, place.start_mark.line + 1)

    def fail(self, problem: str) -> NoReturn:
        line = f":{self.line}" if self.line else ""
        raise InputError(f"{self.source}{line}: {self.key or 'top level'}: {problem}")

    @property
    def absent(self) -> bool:
        node = self.node
        return node is None or (
            isinstance(node, yaml.ScalarNode) and not node.style and node.value.lower() in ("", "~", "null")
        )

    def entries(self) -> dict[str, "Value"]:
        """A mapping whose keys are the operator's own."""
        if self.node is None or self.absent:
            return {}
        if not isinstance(self.node, yaml.MappingNode):
            self.fail("expected `key: value` lines")
        merged: dict[str, Value] = {}
        own: dict[str, Value] = {}
        for key_node, node in self.node.value:
            name = self._child(self.key, key_node, key_node).text()
            if name == "<<":
                base = self._child(self.key, node, key_node)
                for part in base.items() if isinstance(node, yaml.SequenceNode) else [base]:
                    merged = part.entries() | merged
                continue
            value = self._child(f"{self.key}.{name}" if self.key else name, node, key_node)
            if name in own:
                value.fail("appears twice; keep one")
            own[name] = value
        return merged | own

    def fields(self, *known: str) -> dict[str, "Value"]:
        """A mapping with these keys, in any letter case. Those left out are absent values."""
        names = {_folded(name): name for name in known}
        found: dict[str, Value] = {}
        for written, value in self.entries().items():
            name = names.get(_folded(written))
            if name is None:
                value.fail(f"unknown key; {_hint(written, known)}")
            if name in found:
                value.fail("appears twice; keep one")
            found[name] = value
        prefix = f"{self.key}." if self.key else ""
        return {name: found.get(name) or Value(self.source, prefix + name, None, self.line) for name in known}

    def items(self) -> Iterator["Value"]:
        if self.node is None or self.absent:
            return
        if not isinstance(self.node, yaml.SequenceNode):
            self.fail("expected a list; start each entry with `- `")
        for index, node in enumerate(self.node.value):
            yield self._child(f"{self.key}[{index}]", node, node)

    def text(self) -> str:
        if self.absent:
            self.fail("missing; give it a value")
        if not isinstance(self.node, yaml.ScalarNode):
            self.fail("expected a single value")
        return str(self.node.value).strip()

    def number(self, low: float, high: float) -> float:
        text = self.text()
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            self.fail(f"{text[:40]!r} is not a number from {low:.15g} to {high:.15g}")
        return number

    def integer(self, low: int, high: int) -> int:
        number = self.number(low, high)
        if not number.is_integer():
            self.fail(f"{number} is not a whole number")
        return int(number)

    def choice(self, choices: Iterable[_Choice]) -> _Choice:
        names = {_folded(choice): choice for choice in choices}
        text = self.text()
        if _folded(text) not in names:
            self.fail(f"{text[:40]!r} is not valid; {_hint(text[:40], names.values())}")
        return names[_folded(text)]

    def flag(self) -> bool:
        return self.choice(("true", "false", "yes", "no", "on", "off")) in ("true", "yes", "on")


def _check_size(text: str, source: str) -> None:
    """Walk the events first: composing a deep or endlessly aliased document would not come back."""
    count = 0
    sizes: dict[str, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, Loader=_Loader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise InputError(f"{source}: the alias *{event.anchor} contains itself")
            count += sizes.get(event.anchor or "", 1)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor or ""] = count - start
        else:
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, count))
            count += 1
        if len(opened) > MAX_DEPTH:
            raise InputError(f"{source}: {_TOO_DEEP}")
        if count > MAX_VALUES:
            raise InputError(f"{source}: holds more than the limit of {MAX_VALUES} values")


def parse_document(text: str, source: str) -> Value:
    try:
        _check_size(text, source)
        documents = [
            Value(source, "", node, node.start_mark.line + 1)
            for node in yaml.compose_all(text, Loader=_Loader)
        ]
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # the scanner's own limit, met while looking ahead
            raise InputError(f"{source}: {_TOO_DEEP}") from error
        line = error.problem_mark.line if error.problem_mark else 0
        tabs = "\t" in "".join(text.split("\n")[line : line + 1])
        fix = "indent with spaces, not tabs" if tabs else "check indentation and quotes there"
        raise InputError(f"{source}:{line + 1}: not valid YAML: {error.problem}; {fix}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from error
    documents = [document for document in documents if not document.absent]
    if len(documents) > 1:
        documents[1].fail("a second document starts here; keep one")
    return documents[0] if documents else Value(source, "", None)
