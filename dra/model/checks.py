"""The results of `npu-observe doctor`. Each vendor adds checks of its own."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    """The outcome of a check."""

    OK = "ok"
    SKIP = "skip"  # could not be checked from here
    WARN = "warn"
    FAIL = "fail"


@dataclass(frozen=True, slots=True)
class Check:
    """One line of the report."""

    check: str
    status: Status
    message: str
    fix: str | None = None


def ok(check: str, message: str) -> Check:
    return Check(check, Status.OK, message)


def skip(check: str, message: str, fix: str | None = None) -> Check:
    return Check(check, Status.SKIP, message, fix)


def warn(check: str, message: str, fix: str) -> Check:
    return Check(check, Status.WARN, message, fix)


def fail(check: str, message: str, fix: str) -> Check:
    return Check(check, Status.FAIL, message, fix)
