"""Defines one entry of the chips' history, and its stored form."""

import dataclasses
from dataclasses import dataclass
from typing import Any, TypeVar

from npu_observe.journal import Record

VERSION = 1
# The reasons of the Events that are kept, each with its kind.
KINDS = {
    "DeviceUnhealthy": "fault",
    "DeviceRecovered": "fault",
    "DeviceFlapping": "fault",
    "DeviceFaultPassed": "fault",
    "DeviceNotOffered": "fault",  # only about one chip, which is then silent or lost
    "DeviceCordoned": "cordon",
    "DeviceUncordoned": "cordon",
    "PodEvicted": "eviction",
    "DeviceReset": "reset",
    "ResetsExhausted": "reset",
    "ContainerStopped": "recovery",
    "ContainerStarted": "recovery",
    "ContainerStartFailed": "recovery",
    "ContainerLeftAlone": "recovery",
    "ContainerRecoveryBlocked": "recovery",
    "ContainerRecoveryFailed": "recovery",
}
_LATEST_TIME = 2**33  # in the year 2242
_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True, order=True)
class RecordedPod:
    """A pod that held the chip when an entry was made."""

    namespace: str
    name: str
    uid: str = ""
    owner: str = ""  # "Job/train"


@dataclass(frozen=True, slots=True, kw_only=True)
class HistoryEntry:
    """One thing that happened to a chip or to the node."""

    time: float  # Unix seconds
    device: str | None  # None for the whole node
    kind: str
    reason: str
    message: str
    warning: bool
    pods: tuple[RecordedPod, ...] | None  # None if the chip's holders were unknown

    def record(self) -> Record:
        return dataclasses.asdict(self)

    @classmethod
    def restored(cls, record: Record) -> "HistoryEntry":
        """Raises LookupError, TypeError or ValueError for a damaged record."""
        if not 0 <= record["time"] < _LATEST_TIME:
            raise ValueError("not a time")
        names = [field.name for field in dataclasses.fields(RecordedPod)]
        pods = (RecordedPod(*(_typed(pod[name], str) for name in names)) for pod in record["pods"] or ())
        return cls(
            time=float(record["time"]),
            device=None if record["device"] is None else _typed(record["device"], str),
            kind=_typed(record["kind"], str),
            reason=_typed(record["reason"], str),
            message=_typed(record["message"], str),
            warning=_typed(record["warning"], bool),
            pods=None if record["pods"] is None else tuple(pods),
        )


def _typed(value: Any, kind: type[_Value]) -> _Value:
    if not isinstance(value, kind):
        raise TypeError(f"not a {kind.__name__}")
    return value
