"""Builds pods and allocated claims as the scheduler and kubelet would leave them."""

import hashlib
import time
import uuid
from collections.abc import Mapping, Sequence

from dra.kube.client import Json

DRIVER = "npu.huawei.com"


def _stamp(seconds_ago: float = 0) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - seconds_ago))


def result(node: str, device: str, request: str = "npu", **consumed: str | int) -> Json:
    entry: Json = {"request": request, "driver": DRIVER, "pool": node, "device": device}
    if consumed:
        entry |= {
            "shareID": str(uuid.uuid4()),
            "consumedCapacity": {key: str(value) for key, value in consumed.items()},
        }
    return entry


def pod(node: str, namespace: str, name: str, uses: Mapping[str, Sequence[str]], waited: float = 0) -> Json:
    """`uses` gives each container's claims, as `claim` or `claim/request`."""
    claims = sorted({use.partition("/")[0] for each in uses.values() for use in each})
    containers = [
        {
            "name": container,
            "resources": {
                "claims": [dict(zip(("name", "request"), use.split("/"), strict=False)) for use in each]
            },
        }
        for container, each in uses.items()
    ]
    return {
        "metadata": {
            "namespace": namespace,
            "name": name,
            "uid": str(uuid.uuid4()),
            "creationTimestamp": _stamp(waited),
        },
        "spec": {
            "nodeName": node,
            "containers": containers,
            "resourceClaims": [{"name": claim, "resourceClaimName": claim} for claim in claims],
        },
        "status": {
            "phase": "Pending",
            "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": _stamp()}],
        },
    }


def with_templates(pod: Json) -> Json:
    """The same pod, as if each of its claims had been made from a template of that name."""
    names = [each["name"] for each in pod["spec"]["resourceClaims"]]
    templates = [{"name": name, "resourceClaimTemplateName": name} for name in names]
    made = [{"name": name, "resourceClaimName": name} for name in names]
    return {
        **pod,
        "spec": {**pod["spec"], "resourceClaims": templates},
        "status": {**pod["status"], "resourceClaimStatuses": made},
    }


def container_id(pod: Json, container: str) -> str:
    return hashlib.sha256(f"{pod['metadata']['uid']}/{container}".encode()).hexdigest()


def running(pod: Json) -> Json:
    statuses = [
        {
            "name": each["name"],
            "containerID": f"containerd://{container_id(pod, each['name'])}",
            "state": {"running": {"startedAt": _stamp()}},
        }
        for each in pod["spec"]["containers"]
    ]
    return {**pod, "status": {**pod["status"], "phase": "Running", "containerStatuses": statuses}}


def claim(name: str, pods: Sequence[Json], results: Sequence[Json], device_class: str = "full") -> Json:
    """Made from a template for its one pod, or standalone if there are several."""
    users = [each["metadata"] for each in pods]
    requests = {
        entry["request"]: {
            "deviceClassName": f"{device_class}.{DRIVER}",
            "capacity": {"requests": entry.get("consumedCapacity", {})},
        }
        for entry in results
    }
    owners = [{"kind": "Pod", "name": users[0]["name"], "uid": users[0]["uid"]}] if len(users) == 1 else []
    return {
        "metadata": {
            "namespace": users[0]["namespace"],
            "name": name,
            "uid": str(uuid.uuid4()),
            "creationTimestamp": users[0]["creationTimestamp"],
            "ownerReferences": owners,
        },
        "spec": {
            "devices": {"requests": [{"name": key, "exactly": value} for key, value in requests.items()]}
        },
        "status": {
            "allocation": {"devices": {"results": list(results)}, "allocationTimestamp": _stamp()},
            "reservedFor": [{"resource": "pods", "name": user["name"], "uid": user["uid"]} for user in users],
        },
    }
