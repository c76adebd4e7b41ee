"""Format 1 of a claim's stored record.

Every key and word on disk is spelt out here, so renaming something in the model cannot change the
format. A reader ignores keys that it does not know, so a release may add an optional key.
"""

import json
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from dra.allocation.records import PendingVnpu, Record, is_file_name
from dra.model.claims import Api, Claim, ClaimRef, PodRef, Share
from dra.model.devices import Mode, Policy

VERSION = 1

_APIS = {"dra": Api.DRA, "device-plugin": Api.DEVICE_PLUGIN}
_MODES = {"full": Mode.FULL, "hard": Mode.HARD, "soft": Mode.SOFT}
_POLICIES = {"elastic": Policy.ELASTIC, "fixed-share": Policy.FIXED_SHARE, "best-effort": Policy.BEST_EFFORT}
_WORDS = {member: word for table in (_APIS, _MODES, _POLICIES) for word, member in table.items()}

T = TypeVar("T")


def encode(record: Record) -> str:
    pending = record.pending
    stored = _present(
        version=VERSION,
        claim=_write_claim(record.claim),
        fingerprint=record.fingerprint,
        releasing=record.releasing,
        runtime_vnpus=record.runtime_vnpus,
        one_device_list=record.one_device_list,
        shared_devices=record.shared_devices,
        own_flags=record.own_flags,
        grouped=record.grouped,
        pending=pending and {"share": pending.share, "others": pending.others},
    )
    return json.dumps(stored, separators=(",", ":"))


def _write_claim(claim: Claim) -> dict[str, object]:
    return _present(
        ref={"namespace": claim.ref.namespace, "name": claim.ref.name, "uid": claim.ref.uid},
        trace_id=claim.trace_id,
        api=_WORDS[claim.api],
        shares=[_write_share(share) for share in claim.shares],
        pods=[{"name": pod.name, "uid": pod.uid} for pod in claim.pods],
        from_template=claim.from_template,
        foreign=claim.foreign,
        resource_name=claim.resource_name,
        group_id=claim.group_id,
        created_at=claim.created_at,
        allocated_at=claim.allocated_at,
        prepared_at=claim.prepared_at,
    )


def _write_share(share: Share) -> dict[str, object]:
    stored = _present(
        request=share.request,
        device=share.device,
        mode=_WORDS[share.mode],
        share_id=share.share_id,
        admin=share.admin,
        memory_bytes=share.memory_bytes,
        policy=share.policy and _WORDS[share.policy],
        slot=share.slot,
        template=share.template,
        vnpu_id=share.vnpu_id,
    )
    return stored | {"core_ratio": share.core_ratio}  # null is unknown, but absent is the whole chip


def _present(**fields: object) -> dict[str, object]:
    return {key: value for key, value in fields.items() if value is not None}


def decode(text: str | bytes) -> Record:
    """Raise ValueError if the text is not a complete record."""
    try:
        stored = _typed(json.loads(text), dict)
        _typed(stored["version"], int)
        record = _read_record(stored)
    except (KeyError, RecursionError) as error:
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


def _read_record(stored: Mapping[str, Any]) -> Record:
    pending = _optional(stored, "pending", dict)
    return Record(
        claim=_read_claim(_typed(stored["claim"], dict)),
        fingerprint=_typed(stored.get("fingerprint", ""), str),
        releasing=_flag(stored, "releasing"),
        runtime_vnpus=_flag(stored, "runtime_vnpus"),
        one_device_list=_flag(stored, "one_device_list"),
        shared_devices=_items(stored.get("shared_devices", []), str),
        own_flags=_items(stored.get("own_flags", []), str),
        grouped=_flag(stored, "grouped"),
        pending=None
        if pending is None
        else PendingVnpu(_typed(pending["share"], int), _items(pending["others"], int)),
    )


def _read_claim(stored: Mapping[str, Any]) -> Claim:
    ref = _typed(stored["ref"], dict)
    pods = _items(stored.get("pods", []), dict)
    return Claim(
        ref=ClaimRef(_typed(ref["namespace"], str), _typed(ref["name"], str), _typed(ref["uid"], str)),
        trace_id=_typed(stored["trace_id"], str),
        api=_APIS[_typed(stored.get("api", "dra"), str)],
        shares=tuple(map(_read_share, _items(stored.get("shares", []), dict))),
        pods=tuple(PodRef(_typed(pod["name"], str), _typed(pod["uid"], str)) for pod in pods),
        from_template=_flag(stored, "from_template"),
        foreign=_flag(stored, "foreign"),
        resource_name=_optional(stored, "resource_name", str),
        group_id=_optional(stored, "group_id", int),
        created_at=_optional(stored, "created_at", float),
        allocated_at=_optional(stored, "allocated_at", float),
        prepared_at=_optional(stored, "prepared_at", float),
    )


def _read_share(stored: Mapping[str, Any]) -> Share:
    policy = _optional(stored, "policy", str)
    return Share(
        request=_typed(stored["request"], str),
        device=_typed(stored["device"], str),
        mode=_MODES[_typed(stored["mode"], str)],
        share_id=_optional(stored, "share_id", str),
        admin=_flag(stored, "admin"),
        core_ratio=_optional(stored, "core_ratio", float) if "core_ratio" in stored else 1.0,
        memory_bytes=_optional(stored, "memory_bytes", int),
        policy=None if policy is None else _POLICIES[policy],
        slot=_optional(stored, "slot", int),
        template=_optional(stored, "template", str),
        vnpu_id=_optional(stored, "vnpu_id", int),
    )


def _typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind and not (kind is float and type(value) is int):
        raise ValueError(f"{str(value)[:40]!r} is not a {kind.__name__}")
    return cast(T, value)


def _optional(stored: Mapping[str, Any], key: str, kind: type[T]) -> T | None:
    return None if stored.get(key) is None else _typed(stored[key], kind)


def _flag(stored: Mapping[str, Any], key: str) -> bool:
    return _typed(stored.get(key, False), bool)


def _items(value: Any, kind: type[T]) -> tuple[T, ...]:
    return tuple(_typed(item, kind) for item in _typed(value, list))
