"""The controller's request to an installer pod, and the answer in that pod's termination message."""

import dataclasses
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dra.model.upgrades import Component, Package
from dra.util.errors import InputError

VERSION = 1
REQUEST_VARIABLE = "NPU_OBSERVE_REQUEST"
_LONGEST_MESSAGE = 600  # kubelet keeps 4096 bytes, and JSON may spend six on a character


class StepKind(StrEnum):
    """What an installer pod does."""

    CHECK = "check"
    INSTALL = "install"
    REBOOT = "reboot"


class Outcome(StrEnum):
    """How a step has ended."""

    SUCCEEDED = "Succeeded"
    NEEDS_REBOOT = "NeedsReboot"
    BLOCKED = "Blocked"  # nothing was changed, and the step can be tried again
    FAILED = "Failed"


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """An install has one package. A reboot is done only during the boot that it names."""

    kind: StepKind
    attempt: str
    packages: Mapping[Component, Package] = field(default_factory=dict)
    boot_id: str = ""

    def encode(self) -> str:
        """Kubelet would expand $(NAME) in a variable's value, so the text has no dollar sign."""
        return json.dumps({"version": VERSION, **dataclasses.asdict(self)}).replace("$", "\\u0024")

    @classmethod
    def decode(cls, text: str) -> "Request":
        try:
            found = json.loads(text)
            if found["version"] != VERSION:
                raise ValueError(f"it has version {found['version']}")
            packages = {Component(name): Package(**each) for name, each in found["packages"].items()}
            if not all(re.fullmatch("[0-9a-f]{64}", each.sha256) for each in packages.values()):
                raise ValueError("a SHA-256 is not 64 hexadecimal digits")
            return cls(
                kind=StepKind(found["kind"]),
                attempt=found["attempt"],
                packages=packages,
                boot_id=found["boot_id"],
            )
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"cannot read the controller's request: {error!r}") from error


@dataclass(frozen=True, slots=True)
class Result:
    """`reason` is a code, and is empty after a success."""

    outcome: Outcome
    reason: str = ""
    message: str = ""

    def encode(self) -> str:
        fields = dataclasses.asdict(self) | {"message": self.message[:_LONGEST_MESSAGE]}
        return json.dumps({"version": VERSION, **fields}, ensure_ascii=False)

    @classmethod
    def decode(cls, text: str) -> "Result | None":
        """Returns None for any other text, such as the log of a process that has crashed."""
        try:
            found = json.loads(text)
            return cls(Outcome(found["outcome"]), str(found["reason"]), str(found["message"]))
        except (ValueError, LookupError, TypeError):
            return None


class StepError(Exception):
    """Ends a step with this result."""

    def __init__(self, outcome: Outcome, reason: str, message: str) -> None:
        super().__init__(message)
        self.result = Result(outcome, reason, message)
