"""Counts extended resources, as device plugins offer them and pods ask for them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from dra.kube.client import Json
from dra.kube.objects.meta import full_name
from dra.kube.quantity import quantity
from npu_observe.cluster.scheduling.findings import Cause, Finding

CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"


def _of_container(container: Json) -> Counter[str]:
    resources = container.get("resources", {})
    asked = resources.get("limits", {}) | resources.get("requests", {})
    return Counter({name: quantity(each) for name, each in asked.items() if "/" in name})


def requested(pod_spec: Json, of_container: Callable[[Json], Counter[str]] = _of_container) -> Counter[str]:
    """Init containers run one at a time, beside the sidecars that started before them."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in pod_spec.get("initContainers", ()):
        peak |= running + of_container(container)
        if container.get("restartPolicy") == "Always":
            running += of_container(container)
    return peak | sum(map(of_container, pod_spec.get("containers", ())), running)


def class_for(resource: str, classes: Iterable[Json]) -> Json | None:
    """Of classes that answer to one name, the newest wins."""
    answering = [
        each
        for each in classes
        if resource
        in (each.get("spec", {}).get("extendedResourceName"), CLASS_PREFIX + each["metadata"]["name"])
    ]
    return max(answering, key=lambda each: each["metadata"].get("creationTimestamp", ""), default=None)


def allocatable(node: Json, resource: str) -> int:
    return quantity(node.get("status", {}).get("allocatable", {}).get(resource, 0))


def capacity(node: Json, resource: str) -> int:
    return quantity(node.get("status", {}).get("capacity", {}).get(resource, 0))


def holders(resource: str, pods: Iterable[Json]) -> dict[str, int]:
    return {f"pod {full_name(pod)}": amount for pod in pods if (amount := requested(pod["spec"])[resource])}


def shortfall(node: Json, resource: str, count: int, pods: Sequence[Json]) -> tuple[list[Finding], int]:
    """The obstacles, and how many are free. `pods` are the node's that have not ended."""
    healthy, total, held = allocatable(node, resource), capacity(node, resource), holders(resource, pods)
    free = max(0, healthy - sum(held.values()))
    if count <= free:
        return [], free
    if not total:
        fix = (
            "run a device plugin for it here, or map it to a DeviceClass with the DRAExtendedResource gate on"
        )
        return [Finding(Cause.RESOURCE, f"the node offers no {resource}", fix, resource)], 0
    sick = f", {total - healthy} unhealthy" if total > healthy else ""
    message = f"needs {count}; the node has {total}{sick}, {free} free"
    listed = tuple(f"{holder} ({amount})" for holder, amount in held.items())
    if count > healthy:
        fix = "ask for fewer" if count > total else "bring the unhealthy chips back, or ask for fewer"
        if count <= total and not healthy:
            fix = "check that the device plugin runs there: while it is down, every chip counts as unhealthy"
        return [Finding(Cause.COUNT, message, fix, resource, listed)], free
    return [Finding(Cause.IN_USE, message, "wait for a holder to end", resource, listed)], free
