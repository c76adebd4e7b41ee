"""Reads Pods."""

import re
from collections.abc import Iterator, Mapping, Sequence

from dra.kube.client import CORE_API, Json, object_path
from dra.kube.objects.meta import condition, reading, timestamp
from dra.kube.objects.npugroup import group_name
from dra.kube.objects.workload import workload_name
from dra.kube.quantity import quantity
from dra.model.pods import ClaimUse, Container, Owner, Pod

_MOST_RESOURCES = 8  # of one container
_LONGEST_NAME = 253  # the API server does not limit those in an owner reference
_MOST_ANNOTATIONS = 16
_MOST_ANNOTATION_CHARACTERS = 4096
_ANNOTATION_FIELD = re.compile(r"metadata\.annotations\['(.{1,317})'\]")


def claim_names(pod: Json) -> dict[str, str | None]:
    """Maps the pod's name for each claim to the claim's own, or to None while a template has none yet."""
    made = {
        each["name"]: each.get("resourceClaimName")
        for each in pod.get("status", {}).get("resourceClaimStatuses", ())
    }
    return {
        each["name"]: each.get("resourceClaimName") or made.get(each["name"])
        for each in pod.get("spec", {}).get("resourceClaims", ())
        if made.get(each["name"], "unmade")
        is not None  # a status without a name means that no claim is needed
    }


def extended_claim_name(pod: Json) -> str | None:
    name: str | None = pod.get("status", {}).get("extendedResourceClaimStatus", {}).get("resourceClaimName")
    return name


def eviction(pod: Pod) -> tuple[str, Json]:
    """Returns the path and body of a request that evicts this pod, and no later one of its name."""
    return object_path(CORE_API, "pods", pod.name, pod.namespace) + "/eviction", {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }


def annotating(pod: Pod, annotations: Mapping[str, str]) -> tuple[str, Json]:
    """Returns the path and body of a patch. The right to patch the status gives none over the spec."""
    path = object_path(CORE_API, "pods", pod.name, pod.namespace) + "/status"
    return path, {"metadata": {"uid": pod.uid, "annotations": dict(annotations)}}


def parse_pod(pod: Json) -> Pod:
    with reading("pod", pod):
        return _pod(pod)


def _pod(pod: Json) -> Pod:
    metadata, spec, status = pod["metadata"], pod.get("spec", {}), pod.get("status", {})
    names = {label: name for label, name in claim_names(pod).items() if name}
    extended = list(filter(None, [extended_claim_name(pod)]))
    templated = (each["name"] for each in spec.get("resourceClaims", ()) if not each.get("resourceClaimName"))
    scheduled = condition(pod, "PodScheduled")
    annotations = metadata.get("annotations") or {}
    containers = tuple(_containers(spec, status, names))
    owner, created_at = controlling_owner(metadata), timestamp(metadata.get("creationTimestamp"))
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        phase=status.get("phase", "Pending"),
        terminating="deletionTimestamp" in metadata,
        created_at=created_at,
        scheduled_at=timestamp(scheduled.get("lastTransitionTime"))
        if scheduled.get("status") == "True"
        else None,
        containers=containers,
        claims=(*names.values(), *extended),
        own_claims=(*(names[label] for label in templated if label in names), *extended),
        job=next(
            (owner["name"] for owner in metadata.get("ownerReferences", ()) if owner["kind"] == "Job"), None
        ),
        owner=owner,
        workload=workload_name(metadata, owner, created_at),
        group=group_name(pod),
        fs_group=spec.get("securityContext", {}).get("fsGroup"),
        traceparent=annotations.get("traceparent", "")[:256] or None,
        annotations=_device_annotations(annotations, containers),
        annotations_in_env=_annotations_in_env(spec) if any(each.resources for each in containers) else (),
    )


def _annotations_in_env(spec: Json) -> tuple[str, ...]:
    paths = (
        variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath", "")
        for container in (*spec.get("initContainers", ()), *spec.get("containers", ()))
        for variable in container.get("env", ())
    )
    names = dict.fromkeys(found[1] for each in paths if (found := _ANNOTATION_FIELD.fullmatch(each)))
    return tuple(names)[:_MOST_ANNOTATIONS]


def controlling_owner(metadata: Json) -> Owner | None:
    for owner in metadata.get("ownerReferences", ()):
        if owner.get("controller") and owner["kind"] != "Node":  # a static pod's Node is no workload
            fields = (str(owner.get(key, "")) for key in ("apiVersion", "kind", "name", "uid"))
            return Owner(*(text[:_LONGEST_NAME] for text in fields))
    return None


def _containers(spec: Json, status: Json, names: dict[str, str]) -> Iterator[Container]:
    statuses = {
        each["name"]: each
        for key in ("initContainerStatuses", "containerStatuses")
        for each in status.get(key, ())
    }
    extended = status.get("extendedResourceClaimStatus", {})
    for key in ("initContainers", "containers"):
        for container in spec.get(key, ()):
            uses = [
                ClaimUse(names[use["name"]], use.get("request") or None)
                for use in container.get("resources", {}).get("claims", ())
                if use["name"] in names
            ]
            uses += [
                ClaimUse(extended["resourceClaimName"], mapping["requestName"])
                for mapping in extended.get("requestMappings", ())
                if mapping["containerName"] == container["name"]
            ]
            reported = statuses.get(container["name"], {})
            state = reported.get("state", {})
            run = (
                state.get("running")
                or state.get("terminated")
                or reported.get("lastState", {}).get("terminated")
                or {}
            )
            started_at = timestamp(run.get("startedAt"))
            yield Container(
                name=container["name"],
                id=reported.get("containerID", "").rpartition("://")[2] or None,
                init=key == "initContainers" and container.get("restartPolicy") != "Always",
                running="running" in state,
                restarted=reported.get("restartCount", 0) > 0,
                started_at=started_at or None,  # one that failed to start reports the epoch
                finished_at=timestamp(state.get("terminated", {}).get("finishedAt")) or None,
                user=(spec.get("securityContext", {}) | container.get("securityContext", {})).get(
                    "runAsUser"
                ),
                claims=tuple(uses),
                resources=_plugin_resources(container, extended),
            )


def _plugin_resources(container: Json, extended: Json) -> tuple[tuple[str, int], ...]:
    served = {
        each.get("resourceName")
        for each in extended.get("requestMappings", ())
        if each["containerName"] == container["name"]
    }
    limits = container.get("resources", {}).get("limits", {})  # an extended resource always has a limit
    names = [name for name in limits if "/" in name and name not in served][:_MOST_RESOURCES]
    return tuple((name, count) for name in names if (count := _count(limits[name])))


def _count(amount: str) -> int:
    try:
        return quantity(amount)
    except ValueError:  # too large to read, which must not hide the pod
        return 1


def _device_annotations(annotations: Json, containers: Sequence[Container]) -> tuple[tuple[str, str], ...]:
    """Keep, within limits, the annotations in which a scheduler may have recorded the pod's devices."""
    domains = {name.partition("/")[0] for each in containers for name, _ in each.resources}
    found = (each for each in annotations.items() if each[0].partition("/")[0] in domains)
    kept, room = [], _MOST_ANNOTATION_CHARACTERS
    for name, value in sorted(found, key=lambda each: len(each[1]))[:_MOST_ANNOTATIONS]:
        room -= len(name) + len(value)
        if room >= 0:
            kept.append((name, value))
    return tuple(kept)
