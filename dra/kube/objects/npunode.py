"""Reads and writes NpuNodes. The chart's crd-npunode.yaml describes each field."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dra.kube.client import Json, object_path
from dra.kube.objects.meta import present, reading, time_text, timestamp
from dra.kube.objects.npunode_upgrade import (
    installation_json,
    parse_installation,
    parse_upgrade,
    upgrade_json,
)
from dra.model.maintenance import Action, Eviction, NpuNodeSpec, ResetPhase, ResetRequest, ResetStatus
from dra.model.node_status import (
    Availability,
    DeviceHolder,
    DeviceStatus,
    DriverUse,
    MaintenanceStatus,
    NpuNodeStatus,
    StatusCondition,
    StatusConditionType,
)
from dra.model.pods import Owner, Pod
from dra.model.upgrades import UpgradeStatus

API_VERSION = "npu-observe.io/v1alpha1"
PATH = f"/apis/{API_VERSION}/npunodes"
LONGEST_REASON = 512
_TRUTH = {True: "True", False: "False", None: "Unknown"}
_OUR_STATUS = (
    "observedGeneration",
    "driver",
    "driverName",
    "backend",
    "inPod",
    "versions",
    "counts",
    "devices",
    "reset",
    "installation",
    "maintenance",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class NpuNode:
    """One version of an NpuNode."""

    name: str
    resource_version: str
    generation: int
    spec: NpuNodeSpec
    status: NpuNodeStatus
    upgrade: UpgradeStatus | None = None  # the controller's part of the status
    stored_status: Json = field(default_factory=dict)  # with the parts that others write

    @property
    def is_observed(self) -> bool:
        """Tell whether the status answers the present spec."""
        return self.status.observed_generation >= self.generation


def path(name: str) -> str:
    return object_path(f"/apis/{API_VERSION}", "npunodes", name)


def parse(found: Json) -> NpuNode:
    with reading("NpuNode", found):
        metadata, status = found["metadata"], found.get("status", {})
        return NpuNode(
            name=metadata["name"],
            resource_version=metadata.get("resourceVersion", ""),
            generation=metadata.get("generation", 1),
            spec=parse_spec(found.get("spec", {})),
            status=_parse_status(status),
            upgrade=parse_upgrade(status["upgrade"]) if "upgrade" in status else None,
            stored_status=status,
        )


def body(name: str, node_uid: str, spec: NpuNodeSpec) -> Json:
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node_uid}
    metadata = {"name": name, "ownerReferences": [owner]}
    return {"apiVersion": API_VERSION, "kind": "NpuNode", "metadata": metadata, "spec": spec_json(spec)}


def spec_patch(before: NpuNode, spec: NpuNodeSpec) -> Json:
    """Return a merge patch that touches only what differs, and fails if the object has changed since."""
    changes = _difference(spec_json(before.spec), spec_json(spec))
    return {"metadata": {"resourceVersion": before.resource_version}, "spec": changes}


def upgrade_patch(before: NpuNode, upgrade: UpgradeStatus | None) -> Json:
    """The same for the controller's part of the status."""
    old, new = ({"upgrade": upgrade_json(each)} if each else {} for each in (before.upgrade, upgrade))
    return {"metadata": {"resourceVersion": before.resource_version}, "status": _difference(old, new)}


def status_update(before: NpuNode, status: NpuNodeStatus) -> Json:
    """Return the body that replaces the daemon's part of the status, and keeps what others wrote."""
    stored, ours = before.stored_status, status_json(status)
    kept = {key: value for key, value in stored.items() if key not in _OUR_STATUS}
    others = [each for each in stored.get("conditions", ()) if each["type"] not in set(StatusConditionType)]
    return {
        "apiVersion": API_VERSION,
        "kind": "NpuNode",
        "metadata": {"name": before.name, "resourceVersion": before.resource_version},
        "status": kept | ours | {"conditions": [*ours.get("conditions", ()), *others]},
    }


def _difference(before: Json, after: Json) -> Json:
    patch: Json = {}
    for key in before.keys() | after.keys():
        old, new = before.get(key), after.get(key)
        if old != new:
            patch[key] = _difference(old, new) if isinstance(old, dict) and isinstance(new, dict) else new
    return patch


def parse_spec(spec: Json) -> NpuNodeSpec:
    reset = spec.get("reset")
    return NpuNodeSpec(
        cordons={name: _parse_action(each) for name, each in spec.get("cordons", {}).items()},
        uncordons={name: _parse_action(each) for name, each in spec.get("uncordons", {}).items()},
        evictions={uid: _parse_eviction(uid, each) for uid, each in spec.get("evictions", {}).items()},
        reset=ResetRequest(
            id=reset["id"],
            devices=tuple(reset["devices"]),
            action=_parse_action(reset),
            force=reset.get("force", False),
        )
        if reset
        else None,
        maintenance=_parse_action(spec["maintenance"]) if "maintenance" in spec else None,
        release_driver=spec.get("releaseDriver", False),
    )


def spec_json(spec: NpuNodeSpec) -> Json:
    reset = spec.reset
    return present(
        cordons=_actions(spec.cordons),
        uncordons=_actions(spec.uncordons),
        evictions={uid: _eviction(each) for uid, each in spec.evictions.items()},
        reset=reset
        and present(id=reset.id, devices=list(reset.devices), force=reset.force or None)
        | _action(reset.action),
        releaseDriver=spec.release_driver or None,
    ) | ({"maintenance": _action(spec.maintenance)} if spec.maintenance else {})


def _parse_action(found: Json) -> Action:
    return Action(found.get("by", ""), found.get("reason", ""), timestamp(found.get("at")))


def _action(action: Action) -> Json:
    # The time alone tells two uncordons by one person apart, so seconds are not enough.
    return present(by=action.by, reason=action.reason, at=time_text(action.at, "microseconds"))


def _actions(actions: Mapping[str, Action]) -> Json:
    return {name: _action(each) for name, each in actions.items()}


def _parse_eviction(uid: str, found: Json) -> Eviction:
    fields = (found.get("owner", {}).get(key, "") for key in ("apiVersion", "kind", "name", "uid"))
    owner = Owner(*fields) if "owner" in found else None
    pod = Pod(namespace=found["namespace"], name=found["pod"], uid=uid, owner=owner)
    return Eviction(pod, tuple(found["devices"]), _parse_action(found))


def _eviction(eviction: Eviction) -> Json:
    pod, owner = eviction.pod, eviction.pod.owner
    return _action(eviction.action) | present(
        namespace=pod.namespace,
        pod=pod.name,
        devices=list(eviction.devices),
        owner=owner
        and {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid},
    )


def _parse_status(status: Json) -> NpuNodeStatus:
    versions = status.get("versions", {})
    return NpuNodeStatus(
        observed_generation=status.get("observedGeneration", 0),
        driver=status.get("driver", ""),
        driver_name=status.get("driverName", ""),
        backend=status.get("backend", ""),
        in_pod=status.get("inPod", False),
        daemon_version=versions.get("daemon", ""),
        driver_version=versions.get("driver", ""),
        firmware_version=versions.get("firmware", ""),
        conditions=tuple(map(parse_condition, status.get("conditions", ()))),
        devices=tuple(map(_parse_device, status.get("devices", ()))),
        reset=parse_reset_status(status["reset"]) if "reset" in status else None,
        installation=parse_installation(status["installation"]) if "installation" in status else None,
        maintenance=_parse_maintenance(status["maintenance"]) if "maintenance" in status else None,
    )


def status_json(status: NpuNodeStatus) -> Json:
    devices = status.devices
    return present(
        observedGeneration=status.observed_generation,
        driver=status.driver,
        driverName=status.driver_name,
        backend=status.backend,
        inPod=status.in_pod or None,
        versions=present(
            daemon=status.daemon_version, driver=status.driver_version, firmware=status.firmware_version
        ),
        counts=present(
            total=len(devices),
            free=sum(each.state is Availability.FREE for each in devices)
            if all(each.holders_known for each in devices)
            else None,
            unhealthy=sum(each.healthy is False for each in devices),
            cordoned=sum(each.cordoned for each in devices),
        ),
        conditions=list(map(condition_json, status.conditions)),
        devices=list(map(_device, devices)),
        reset=status.reset and reset_status_json(status.reset),
        installation=status.installation and installation_json(status.installation),
        maintenance=status.maintenance and _maintenance(status.maintenance),
    )


def _parse_maintenance(found: Json) -> MaintenanceStatus:
    holders = tuple(map(_parse_holder, found.get("holders", ())))
    return MaintenanceStatus(DriverUse(found["driver"]), found.get("message", ""), holders)


def _maintenance(status: MaintenanceStatus) -> Json:
    holders = list(map(_holder, status.holders))
    return present(driver=status.driver.value, message=status.message, holders=holders)


def _parse_holder(found: Json) -> DeviceHolder:
    return DeviceHolder(*(found.get(key, "") for key in ("namespace", "claim", "pod", "podUID", "traceID")))


def _holder(holder: DeviceHolder) -> Json:
    return present(
        namespace=holder.namespace,
        claim=holder.claim,
        pod=holder.pod,
        podUID=holder.pod_uid,
        traceID=holder.trace_id,
    )


def parse_condition(found: Json) -> StatusCondition:
    holds = {"True": True, "False": False}.get(found["status"])
    since = timestamp(found.get("lastTransitionTime"))
    return StatusCondition(found["type"], holds, found.get("reason", ""), found.get("message", ""), since)


def condition_json(condition: StatusCondition) -> Json:
    return present(
        type=str(condition.type),
        status=_TRUTH[condition.holds],
        reason=condition.reason,
        message=condition.message,
        lastTransitionTime=time_text(condition.since),
    )


def _parse_device(found: Json) -> DeviceStatus:
    states = {each.value: each for each in Availability}  # a newer daemon may know more
    return DeviceStatus(
        name=found["name"],
        model=found.get("model", ""),
        mode=found.get("mode", ""),
        state=states.get(found.get("state", ""), Availability.UNKNOWN),
        reason=found.get("reason", ""),
        since=timestamp(found.get("since")),
        healthy=found.get("healthy"),
        failed=found.get("failed", False),
        health_cause=found.get("healthCause", ""),
        reset_advice=found.get("resetAdvice", ""),
        fault_codes=tuple(found.get("faultCodes", ())),
        schedulable=found.get("schedulable"),
        cordoned=found.get("cordoned", False),
        reset_group=tuple(found.get("resetGroup", ())),
        physical_id=found.get("physicalID"),
        device_ip=found.get("deviceIP"),
        super_pod_id=found.get("superPodID"),
        super_device_id=found.get("superDeviceID"),
        switch_id=found.get("switchID"),
        holders=tuple(map(_parse_holder, found.get("holders", ()))),
        holders_known=found.get("holdersKnown", False),
    )


def _device(device: DeviceStatus) -> Json:
    return present(
        name=device.name,
        model=device.model,
        mode=device.mode,
        state=device.state.value,
        reason=device.reason,
        since=time_text(device.since),
        healthy=device.healthy,
        failed=device.failed or None,
        healthCause=device.health_cause,
        resetAdvice=device.reset_advice,
        faultCodes=list(device.fault_codes),
        schedulable=device.schedulable,
        cordoned=device.cordoned,
        resetGroup=list(device.reset_group),
        physicalID=device.physical_id,
        deviceIP=device.device_ip,
        superPodID=device.super_pod_id,
        superDeviceID=device.super_device_id,
        switchID=device.switch_id,
        holders=list(map(_holder, device.holders)),
        holdersKnown=device.holders_known,
    )


def parse_reset_status(found: Json) -> ResetStatus:
    devices, at = tuple(found.get("devices", ())), timestamp(found.get("at"))
    return ResetStatus(found["id"], ResetPhase(found["phase"]), found.get("message", ""), devices, at)


def reset_status_json(reset: ResetStatus) -> Json:
    return present(
        id=reset.id,
        phase=reset.phase.value,
        message=reset.message,
        devices=list(reset.devices),
        at=time_text(reset.at),
    )
