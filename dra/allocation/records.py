"""What we remember of one claim, and its stored form."""

import dataclasses
import functools
import json
import re
import types
import typing
from dataclasses import dataclass
from enum import Enum
from typing import Any

from dra.model.claims import Api, Claim
from dra.model.devices import Mode

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class PendingVnpu:
    """Written before the chip is asked, so that a vNPU whose id never reached us can be found."""

    share: int  # index into the claim's shares
    others: tuple[int, ...]  # the chip's vNPUs beforehand


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    claim: Claim
    fingerprint: str = ""  # of the scheduler's results, to tell a new allocation from a repeated call
    releasing: bool = False  # kubelet is done with it, but the hardware did not let go yet
    runtime_vnpus: bool = False  # ascend-docker-runtime makes and destroys them
    one_device_list: bool = False  # its containers all use the whole claim
    shared_devices: tuple[str, ...] = ()  # chips whose share flag it needs
    own_flags: tuple[str, ...] = ()  # those of them where it was we who turned the flag on
    grouped: bool = False
    pending: PendingVnpu | None = None

    @property
    def uid(self) -> str:
        return self.claim.ref.uid

    @property
    def vnpu_devices(self) -> set[str]:
        """The chips on which we make its vNPUs."""
        if self.runtime_vnpus or self.claim.api is not Api.DRA:
            return set()
        return {share.device for share in self.claim.shares if share.mode is Mode.HARD and not share.admin}

    def with_vnpu(self, index: int, vnpu_id: int | None) -> "Record":
        shares = list(self.claim.shares)
        shares[index] = dataclasses.replace(shares[index], vnpu_id=vnpu_id)
        pending = None if self.pending and self.pending.share == index else self.pending
        return dataclasses.replace(self.with_claim(shares=tuple(shares)), pending=pending)

    def with_claim(self, **changes: Any) -> "Record":
        return dataclasses.replace(self, claim=dataclasses.replace(self.claim, **changes))


def is_file_name(uid: str) -> bool:
    """UIDs name our files and CDI devices."""
    return re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,126}[A-Za-z0-9])?", uid) is not None


def encode(record: Record) -> str:
    stored = {"version": FORMAT_VERSION, **_plain(record)}
    return json.dumps(stored, default=_plain, separators=(",", ":"))


def _plain(value: Any) -> dict[str, Any]:
    kind: type = type(value)
    optional = _none_by_default(kind)
    return {
        name: field
        for name in value.__slots__
        if (field := getattr(value, name)) is not None or name not in optional
    }


@functools.cache
def _none_by_default(kind: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(kind) if field.default is None}


def decode(text: str | bytes) -> Record:
    """Unknown fields are passed over. Anything else that is off raises ValueError."""
    try:
        stored = json.loads(text)
        if not isinstance(stored["version"], int):
            raise ValueError("its version is not a number")
        record: Record = _build(Record, stored)
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"not a claim's record ({error})") from error
    shares = record.claim.shares
    if not is_file_name(record.uid) or not shares:
        raise ValueError("it lacks a claim UID or shares")
    if record.pending and not 0 <= record.pending.share < len(shares):
        raise ValueError("its pending vNPU belongs to no share")
    for share in shares:
        needed = {Mode.SOFT: (share.policy, share.slot, share.memory_bytes), Mode.HARD: (share.template,)}
        if not is_file_name(share.device) or (not share.admin and None in needed.get(share.mode, ())):
            raise ValueError(f"its share of {share.device} is incomplete")
    return record


_field_types = functools.cache(typing.get_type_hints)


def _build(kind: Any, stored: Any) -> Any:
    if isinstance(kind, types.UnionType):
        return None if stored is None else _build(typing.get_args(kind)[0], stored)
    if typing.get_origin(kind) is tuple and isinstance(stored, list):
        return tuple(_build(typing.get_args(kind)[0], item) for item in stored)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(stored, dict):
        fields = _field_types(kind)
        return kind(**{name: _build(fields[name], item) for name, item in stored.items() if name in fields})
    if isinstance(kind, type) and issubclass(kind, Enum):
        return kind(stored)
    if type(stored) is kind or (kind is float and type(stored) is int):
        return stored
    raise ValueError(f"{str(stored)[:40]!r} is not a {kind.__name__}")
