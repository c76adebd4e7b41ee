"""Gathers what a pod asks for from its claims."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dra.kube.client import Json
from dra.kube.objects.resourceclaim import allocation_results, holder_name
from dra.util.wording import some
from npu_observe.cluster.scheduling import extended_resources, node_filters
from npu_observe.cluster.scheduling.findings import Cause, Finding
from npu_observe.cluster.scheduling.requests import Constraint, DeviceRequest


@dataclass(slots=True)
class Demand:
    """The device requests and constraints of a pod's unallocated claims."""

    requests: list[list[DeviceRequest]] = field(default_factory=list)  # each with its alternatives
    constraints: list[Constraint] = field(default_factory=list)


@dataclass(slots=True)
class Needs:
    """What a pending pod asks for, through claims and extended resources."""

    demand: Demand = field(default_factory=Demand)
    allocated: list[Json] = field(default_factory=list)  # claims that tie the pod to their node
    extended: Mapping[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)  # what blocks it on every node


def too_new(part: str) -> Finding:
    return Finding(
        Cause.UNKNOWN, f"{part} is of a kind that this version does not know", "upgrade npu-observe"
    )


def on_node(needs: Needs, node: Json | None, classes: Mapping[str, Json]) -> tuple[Demand, dict[str, int]]:
    """Returns what the node's slices must serve, and the extended resources that a device plugin must."""
    demand = Demand(list(needs.demand.requests), needs.demand.constraints)
    counted = {}
    for resource, count in needs.extended.items() if node else ():
        device_class = extended_resources.class_for(resource, classes.values())
        if device_class and not extended_resources.allocatable(node or {}, resource):
            demand.requests.append([DeviceRequest("limits", resource, {"count": count}, device_class)])
        else:
            counted[resource] = count
    return demand, counted


def tied_elsewhere(node: Json, needs: Needs) -> Finding | None:
    for claim in needs.allocated:
        selector = claim["status"]["allocation"].get("nodeSelector")
        if selector and not node_filters.selects_node(selector, node):
            pools = ", ".join(sorted({result["pool"] for result in allocation_results(claim)}))
            message = f"claim {claim['metadata']['name']} is already allocated on {pools}"
            return Finding(Cause.CLAIM, message, holders=(holder_name(claim),))
    return None


def add_claim(
    needs: Needs, label: str, claim: Json, classes: Mapping[str, Json], *, qualified: bool = False
) -> None:
    if claim.get("status", {}).get("allocation"):
        needs.allocated.append(claim)
        return
    devices = claim.get("spec", {}).get("devices", {})
    for request in devices.get("requests", ()):
        options = {f"{request['name']}/{each['name']}": each for each in request.get("firstAvailable", ())}
        alternatives = []
        for name, spec in (options or {request["name"]: request.get("exactly")}).items():
            if not spec or spec.get("allocationMode", "ExactCount") not in ("ExactCount", "All"):
                needs.findings.append(too_new(f"the request {label}/{name}"))
            elif device_class := classes.get(spec["deviceClassName"]):
                alternatives.append(DeviceRequest(label, name, spec, device_class, qualified))
            else:
                message = f"DeviceClass {spec['deviceClassName']} does not exist"
                fix = (
                    f"use one of {some(sorted(classes))}" if classes else "install the driver's DeviceClasses"
                )
                needs.findings.append(Finding(Cause.CLASS, message, fix, f"{label}/{name}"))
        needs.demand.requests.append(alternatives)
    for each in devices.get("constraints", ()):
        attribute = each.get("matchAttribute") or each.get("distinctAttribute", "")
        if not attribute:
            needs.findings.append(too_new(f"a constraint of the claim {label}"))
        needs.demand.constraints.append(
            Constraint(label, each.get("requests", ()), attribute, "distinctAttribute" in each)
        )
