"""Reads and writes whole NpuGroups. The chart's crd-npugroup.yaml describes each field."""

from dataclasses import dataclass
from datetime import UTC, datetime

from dra.kube.client import Json
from dra.kube.objects import npugroup
from dra.kube.objects.meta import reading, timestamp
from dra.kube.objects.npugroup import known
from dra.model.group_status import GroupPhase, GroupStatus, Recovery
from dra.model.pods import Owner


@dataclass(frozen=True, slots=True, kw_only=True)
class NpuGroup:
    """One version of an NpuGroup."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    owner: Owner | None
    status: GroupStatus


def parse(found: Json) -> NpuGroup:
    with reading(npugroup.KIND, found):
        metadata = found["metadata"]
        owners = (
            Owner(*(each[key] for key in ("apiVersion", "kind", "name", "uid")))
            for each in metadata.get("ownerReferences", ())
        )
        return NpuGroup(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            resource_version=metadata.get("resourceVersion", ""),
            owner=next(owners, None),
            status=_parse_status(found),
        )


def reference(owner: Owner) -> Json:
    return {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid}


def body(namespace: str, name: str, owner: Owner | None) -> Json:
    metadata = known(namespace=namespace, name=name, ownerReferences=owner and [reference(owner)])
    return {"apiVersion": npugroup.API_VERSION, "kind": npugroup.KIND, "metadata": metadata}


def status_update(before: NpuGroup, status: GroupStatus) -> Json:
    """Returns the body of a PUT that fails if the object has changed since `before`."""
    update = body(before.namespace, before.name, before.owner)
    update["metadata"] |= {"uid": before.uid, "resourceVersion": before.resource_version}
    return update | {"status": status_json(status)}


def _seconds(text: str | None) -> float | None:
    seconds = timestamp(text)
    return None if seconds is None else round(seconds, 3)


def _text(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _parse_status(found: Json) -> GroupStatus:
    status = found.get("status", {})
    recovery = status.get("recovery")
    phases = {each.value: each for each in GroupPhase}  # a newer controller may know more
    return GroupStatus(
        phase=phases.get(status.get("phase"), GroupPhase.PENDING),
        reason=status.get("reason", ""),
        message=status.get("message", ""),
        warnings=tuple(status.get("warnings", ())),
        workload=status.get("workload", ""),
        membership=npugroup.parse_membership(found),
        running=status.get("running", 0),
        domains=tuple(status.get("domains", ())),
        shrunk_from=status.get("shrunkFrom"),
        priority=status.get("priority", 0),
        queued_at=_seconds(status.get("queuedAt")),
        reserved_nodes=tuple(status.get("reservedNodes", ())),
        avoided_nodes=tuple(status.get("avoidedNodes", ())),
        failed_placements=status.get("failedPlacements", 0),
        trace_id=status.get("traceID", ""),
        waiting_since=_seconds(status.get("waitingSince")),
        placeable_at=_seconds(status.get("placeableAt")),
        placed_at=_seconds(status.get("placedAt")),
        recovery=Recovery(
            cause=recovery["cause"],
            message=recovery.get("message", ""),
            evicting_at=_seconds(recovery["evictingAt"]) or 0,
            evicted_at=_seconds(recovery.get("evictedAt")),
            devices=recovery.get("devices", 0),
            claim_traces=tuple(recovery.get("claimTraceIDs", ())),
        )
        if recovery
        else None,
        running_since=_seconds(status.get("runningSince")),
        last_wait_seconds=status.get("lastWaitSeconds"),
        restarts=status.get("restarts", 0),
        max_restarts=status.get("maxRestarts"),
        restarted_at=tuple(filter(None, map(_seconds, status.get("restartedAt", ())))),
        lost_device_seconds=status.get("lostDeviceSeconds", 0.0),
    )


def status_json(status: GroupStatus) -> Json:
    recovery = status.recovery
    return npugroup.membership_status(status.membership) | known(
        phase=status.phase.value,
        reason=str(status.reason) or None,
        message=status.message or None,
        warnings=list(status.warnings) or None,
        workload=status.workload or None,
        running=status.running,
        domains=list(status.domains) or None,
        shrunkFrom=status.shrunk_from,
        priority=status.priority,
        queuedAt=_text(status.queued_at),
        reservedNodes=list(status.reserved_nodes) or None,
        avoidedNodes=list(status.avoided_nodes) or None,
        failedPlacements=status.failed_placements or None,
        traceID=status.trace_id or None,
        waitingSince=_text(status.waiting_since),
        placeableAt=_text(status.placeable_at),
        placedAt=_text(status.placed_at),
        recovery=recovery
        and known(
            cause=str(recovery.cause),
            message=recovery.message,
            evictingAt=_text(recovery.evicting_at),
            evictedAt=_text(recovery.evicted_at),
            devices=recovery.devices,
            claimTraceIDs=list(recovery.claim_traces) or None,
        ),
        runningSince=_text(status.running_since),
        lastWaitSeconds=status.last_wait_seconds,
        restarts=status.restarts,
        maxRestarts=status.max_restarts,
        restartedAt=list(map(_text, status.restarted_at)) or None,
        lostDeviceSeconds=status.lost_device_seconds,
    )
