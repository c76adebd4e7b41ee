"""Sends the writes that carry out a decision. Each names its object's UID, so a late one hits no other."""

import json

from dra.kube.client import CORE_API, Json, object_path
from dra.kube.objects.pod import eviction
from dra.model.groups import PLACEMENT_GATE
from dra.model.pods import Owner, Pod
from npu_observe.controller.cached.pods import GroupPod
from npu_observe.controller.leader import LeaderClient

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def _path(pod: GroupPod) -> str:
    return object_path(CORE_API, "pods", pod.name, pod.namespace)


def release_patch(pod: GroupPod, node: str) -> Json:
    """A gated pod's node affinity may only be narrowed, so the node is added to each of its terms."""
    required = json.loads(pod.node_rules).get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED, {})
    only = {"key": "metadata.name", "operator": "In", "values": [node]}
    terms = [
        term | {"matchFields": [*term.get("matchFields", ()), only]}
        for term in required.get("nodeSelectorTerms") or [{}]
    ]
    affinity = {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}
    return {"metadata": {"uid": pod.uid}, "spec": {"schedulingGates": None, "affinity": affinity}}


async def release(client: LeaderClient, pod: GroupPod, node: str | None) -> None:
    """With no node, only our gate is removed. The server refuses a list that would bring another one back."""
    others = [{"name": gate} for gate in pod.gates if gate != PLACEMENT_GATE]
    ungated = {"metadata": {"uid": pod.uid}, "spec": {"schedulingGates": others or None}}
    await client.write("PATCH", _path(pod), release_patch(pod, node) if node else ungated)


async def evict(client: LeaderClient, pod: GroupPod, *, at_once: bool = False) -> None:
    path, body = eviction(Pod(namespace=pod.namespace, name=pod.name, uid=pod.uid))
    if at_once:
        body["deleteOptions"]["gracePeriodSeconds"] = 0
    await client.write("POST", path, body)


async def force(client: LeaderClient, pod: GroupPod) -> None:
    """Acts for a lost kubelet: a StatefulSet waits until its pod is gone, and a Job until it has failed."""
    await evict(client, pod, at_once=True)
    status = {"phase": "Failed", "reason": "NodeLost", "message": f"npu-observe gave up on node {pod.node}"}
    await client.write("PATCH", f"{_path(pod)}/status", {"metadata": {"uid": pod.uid}, "status": status})


async def shrink(client: LeaderClient, namespace: str, job: Owner, size: int) -> bool:
    """Returns whether this call made the Job smaller."""
    path = object_path("/apis/batch/v1", "jobs", job.name, namespace)
    found = await client.reader.get(path)
    if found["metadata"]["uid"] != job.uid or found["spec"].get("completions", 0) <= size:
        return False
    metadata = {"resourceVersion": found["metadata"]["resourceVersion"]}
    await client.write(
        "PATCH", path, {"metadata": metadata, "spec": {"parallelism": size, "completions": size}}
    )
    return True
