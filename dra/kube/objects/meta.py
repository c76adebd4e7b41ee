"""Reads the fields that Kubernetes objects of every kind share."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from dra.kube.client import ApiError, Json

_LATEST = 2**63 / 1e9  # later times do not fit a span's nanoseconds


@contextmanager
def reading(kind: str, found: Json) -> Iterator[None]:
    """Turns a shape that we do not expect into an error that names the object."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise ApiError(
            f"cannot read the {kind} {found.get('metadata', {}).get('name')}: {error!r}"
        ) from error


def timestamp(text: str | None) -> float | None:
    """Returns Unix seconds. Tenants can write some times, so one that cannot be real counts as absent."""
    try:
        seconds = datetime.fromisoformat(text or "").timestamp()
    except (ValueError, OverflowError):
        return None
    return seconds if 0 <= seconds < _LATEST else None


def full_name(found: Json) -> str:
    return f"{found['metadata']['namespace']}/{found['metadata']['name']}"


def condition(found: Json, kind: str) -> Json:
    return next(
        (each for each in found.get("status", {}).get("conditions") or () if each.get("type") == kind), {}
    )


def present(**fields: object) -> Json:
    """Leave out what is unknown or empty. False and 0 are values."""
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}


def time_text(seconds: float | None, precision: str = "seconds") -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=precision).replace("+00:00", "Z")
