"""Reads Kubernetes Events."""

from dra.kube.client import Json
from dra.kube.objects.meta import timestamp

DEVICE_ANNOTATION = "npu-observe.io/device"  # names the chip that one of our Events is about


def event_device(event: Json) -> str | None:
    name: str | None = event.get("metadata", {}).get("annotations", {}).get(DEVICE_ANNOTATION)
    return name


def event_time(event: Json) -> float:
    observed = (event.get("series") or {}).get("lastObservedTime")
    return timestamp(observed or event.get("lastTimestamp") or event.get("eventTime")) or 0
