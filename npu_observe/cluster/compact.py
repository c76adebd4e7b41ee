"""Cuts objects down to the fields that the scheduler's rules read, so that a large fleet fits in memory.

Each result keeps the shape of its object. Equal parts are shared, so nobody may change them.
"""

import functools
from typing import Any

from dra.kube.client import Json
from dra.kube.objects.meta import condition
from dra.kube.objects.resourceclaim import allocation_results

_RESULT_FIELDS = ("driver", "pool", "device", "adminAccess", "shareID", "consumedCapacity")


def _only(found: Json, *keys: str) -> Json:
    return {key: found[key] for key in keys if key in found}


@functools.lru_cache(maxsize=4096, typed=True)
def _attribute(kind: str, value: Any) -> Json:
    return {kind: value}


def _shared(value: Json) -> Json:
    if len(value) != 1:
        return value
    ((kind, plain),) = value.items()
    return value if isinstance(plain, list | dict) else _attribute(kind, plain)


def resource_slice(found: Json) -> Json:
    before: Json = {}
    for device in found["spec"].get("devices", ()):
        if "capacity" in device and device["capacity"] == before.get("capacity"):
            device["capacity"] = before["capacity"]
        if "attributes" in device:
            attributes = device["attributes"]
            is_same = attributes == before.get("attributes")
            device["attributes"] = (
                before["attributes"] if is_same else {name: _shared(v) for name, v in attributes.items()}
            )
        before = device
    return {"spec": found["spec"]}


def allocated_claim(claim: Json) -> Json | None:
    results = [_only(each, *_RESULT_FIELDS) for each in allocation_results(claim)]
    if not results:
        return None
    status = _only(claim["status"], "reservedFor") | {"allocation": {"devices": {"results": results}}}
    return {"metadata": _only(claim["metadata"], "namespace", "name"), "status": status}


def node(found: Json) -> Json:
    ready = _only(condition(found, "Ready"), "type", "status")
    return {
        "metadata": _only(found["metadata"], "name", "labels"),
        "spec": _only(found.get("spec", {}), "taints", "unschedulable"),
        "status": _only(found.get("status", {}), "capacity", "allocatable") | {"conditions": [ready]},
    }


def pod_with_extended_resources(pod: Json) -> Json | None:
    spec = _only(pod["spec"], "nodeName")
    for key in ("initContainers", "containers"):
        spec[key] = [_only(each, "resources", "restartPolicy") for each in pod["spec"].get(key, ())]
    amounts = (each.get("resources", {}) for each in (*spec["initContainers"], *spec["containers"]))
    if not any(
        "/" in name for each in amounts for name in (*each.get("limits", ()), *each.get("requests", ()))
    ):
        return None
    return {"metadata": _only(pod["metadata"], "namespace", "name"), "spec": spec}
