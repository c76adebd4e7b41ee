"""Reads Kubernetes Events."""

from dra.kube.client import Json
from dra.kube.objects.meta import timestamp


def event_time(event: Json) -> float:
    observed = (event.get("series") or {}).get("lastObservedTime")
    return timestamp(observed or event.get("lastTimestamp") or event.get("eventTime")) or 0
