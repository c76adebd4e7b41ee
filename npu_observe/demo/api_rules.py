"""Holds the real API server's rules that the fake one follows: selectors, patches, limits and output."""

import re
from typing import Any

from dra.kube.client import Json
from dra.kube.quantity import quantity

_TERM = re.compile(r"\s*(!?)([^\s!=,()]+)\s*(?:(!=|==?)\s*([^,\s]*)|(in|notin)\s*\(([^)]*)\))?\s*(?:,|$)")
_FIELD_ALIASES = {"source": "source.component"}


def is_selected(item: Json, field_selector: str, label_selector: str) -> bool:
    labels = item["metadata"].get("labels") or {}
    return all(_holds(term, _field(item, term[2])) for term in _TERM.finditer(field_selector)) and all(
        _holds(term, labels.get(term[2])) for term in _TERM.finditer(label_selector)
    )


def _field(item: Json, path: str) -> str:
    value: Any = item
    for key in _FIELD_ALIASES.get(path, path).split("."):
        value = (value or {}).get(key)
    return str(value or "")


def _holds(term: re.Match[str], value: str | None) -> bool:
    negated, _, operator, wanted, set_operator, members = term.groups()
    if operator:
        return (value == wanted) != (operator == "!=")
    if set_operator:
        return (value in [each.strip() for each in members.split(",")]) == (set_operator == "in")
    return (value is None) == bool(negated)


def merge_patch(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def violation(resource: str, item: Json, minor: int) -> str | None:
    """Says why the server would refuse to store the object."""
    devices = (item["spec"].get("devices") or ()) if resource == "resourceslices" else ()
    limit = 64 if minor >= 35 and any(each.get("taints") for each in devices) else 128
    return f"spec.devices: Too many: must have at most {limit} items" if len(devices) > limit else None


def as_served(resource: str, item: Json) -> Json:
    """Go writes a slice without devices as null, rewrites quantities, and stamps each taint."""
    if resource != "resourceslices":
        return item
    devices = [dict(each) for each in item["spec"].get("devices") or ()]
    for device in devices:
        if "capacity" in device:
            device["capacity"] = _canonical(device["capacity"])
        if "taints" in device:
            stamp = {"timeAdded": item["metadata"].get("creationTimestamp")}
            device["taints"] = [stamp | each for each in device["taints"]]
    return item | {"spec": item["spec"] | {"devices": devices or None}}


def _canonical(part: Any) -> Any:
    if isinstance(part, dict):
        return {key: _canonical(each) for key, each in part.items()}
    if isinstance(part, list):
        return list(map(_canonical, part))
    if re.fullmatch(r"[1-9]\d{0,9}[KMGT]i", str(part)):
        for power, letter in reversed(list(enumerate("KMGTPE", 1))):
            if not quantity(part) % 1024**power:
                return f"{quantity(part) // 1024**power}{letter}i"
    return part
