"""Reads the fields that Kubernetes objects of every kind share."""

from datetime import datetime

from dra.kube.client import Json


def timestamp(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


def full_name(found: Json) -> str:
    return f"{found['metadata']['namespace']}/{found['metadata']['name']}"


def condition(found: Json, kind: str) -> Json:
    return next(
        (each for each in found.get("status", {}).get("conditions") or () if each["type"] == kind), {}
    )
