"""Keeps what the scheduler reads of a Node, and what its NpuNode says."""

import dataclasses
import math
from dataclasses import dataclass

from dra.kube.client import Json
from dra.kube.objects import npunode
from dra.kube.objects.meta import condition, timestamp
from dra.kube.objects.npunode import NpuNode
from dra.kube.quantity import exact_quantity, quantity


@dataclass(frozen=True, slots=True, kw_only=True)
class CachedNode:
    """A heartbeat changes none of these fields."""

    name: str
    labels: dict[str, str]
    spec: Json  # its taints, and whether it is cordoned
    allocatable: dict[str, int]
    capacity: dict[str, int]  # of extended resources
    not_ready_since: float | None = None
    boot_id: str = ""

    @property
    def as_json(self) -> Json:
        return {"metadata": {"name": self.name, "labels": self.labels}, "spec": self.spec}


def amounts(resources: Json) -> dict[str, int]:
    """CPU is in thousandths."""
    return {
        name: math.ceil(exact_quantity(each) * 1000) if name == "cpu" else quantity(each)
        for name, each in resources.items()
    }


def parse_node(node: Json) -> CachedNode:
    spec, status, ready = node.get("spec", {}), node.get("status", {}), condition(node, "Ready")
    is_ready = ready.get("status", "True") == "True"
    return CachedNode(
        name=node["metadata"]["name"],
        labels=node["metadata"].get("labels", {}),
        spec={key: spec[key] for key in ("taints", "unschedulable") if key in spec},
        allocatable=amounts(status.get("allocatable", {})),
        capacity={name: each for name, each in amounts(status.get("capacity", {})).items() if "/" in name},
        not_ready_since=None if is_ready else timestamp(ready.get("lastTransitionTime")) or 0.0,
        boot_id=status.get("nodeInfo", {}).get("bootID") or "unknown",
    )


def parse_npu_node(found: Json) -> NpuNode:
    return dataclasses.replace(npunode.parse(found), stored_status={})
