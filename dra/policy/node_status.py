"""Sums up the state of a node as the status of its NpuNode."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from dra.model.claims import Claim, PodRef
from dra.model.node import DeviceState, NodeState
from dra.model.node_status import (
    Availability,
    DeviceHolder,
    DeviceStatus,
    NpuNodeStatus,
    StatusCondition,
    StatusConditionType,
)
from dra.util.wording import some


def node_status(
    state: NodeState,
    before: NpuNodeStatus,
    still_offered: Sequence[str],
    further: Iterable[StatusCondition] = (),
) -> NpuNodeStatus:
    """`before` dates what has not changed. `still_offered` are the chips whose cordon is not yet applied."""
    holders = _holders(state)
    return NpuNodeStatus(
        driver=state.driver.value,
        backend=state.backend or "",
        driver_version=_versions(chip.device.driver_version for chip in state.devices),
        firmware_version=_versions(
            dict(chip.device.details).get("firmware_version") for chip in state.devices
        ),
        conditions=tuple(
            _dated(each, before.condition(each.type), state.taken_at)
            for each in (*_conditions(state, still_offered), *further)
        ),
        devices=tuple(
            _device(state, chip, holders[chip.device.name], before.device(chip.device.name))
            for chip in state.devices
        ),
    )


def _versions(versions: Iterable[str | None]) -> str:
    return ",".join(sorted(set(filter(None, versions))))


def _holders(state: NodeState) -> defaultdict[str, set[DeviceHolder]]:
    holders: defaultdict[str, set[DeviceHolder]] = defaultdict(set)
    for claim in state.claims:
        for name in {share.device for share in claim.shares if not share.admin}:
            holders[name].update(claim_holders(claim))
    return holders


def claim_holders(claim: Claim) -> Iterator[DeviceHolder]:
    for pod in claim.pods or (PodRef("", ""),):
        yield DeviceHolder(claim.ref.namespace, claim.ref.name, pod.name, pod.uid, claim.trace_id)


def _availability(chip: DeviceState, *, held: bool, holders_known: bool) -> tuple[Availability, str]:
    if chip.healthy is False:
        return Availability.UNHEALTHY, chip.health_reason
    if chip.cordon:
        return Availability.CORDONED, f"cordoned {chip.cordon}"
    if chip.schedulable is False:
        return Availability.WITHHELD, chip.withheld_reason
    if held:
        return Availability.HELD, ""
    if chip.healthy is None:
        return Availability.UNKNOWN, "its health is unknown"
    if not holders_known:
        return Availability.UNKNOWN, "its holders are unknown"
    if chip.schedulable is None:
        return Availability.UNKNOWN, chip.withheld_reason
    return Availability.FREE, ""


def _device(
    state: NodeState, chip: DeviceState, holders: set[DeviceHolder], before: DeviceStatus | None
) -> DeviceStatus:
    device, holders_known = chip.device, state.sees_claims(chip.device.name)
    availability, reason = _availability(chip, held=bool(holders), holders_known=holders_known)
    since = before.since if before and before.state is availability else None
    if availability is Availability.UNHEALTHY:
        since = chip.unhealthy_since or since
    elif chip.cordon:
        since = chip.cordon.at or since
    # It lasts until the chip recovers, through a restart or a silence, so that the controller cannot miss it.
    has_failed = before is not None and before.failed and chip.healthy is False
    codes = chip.reading.fault_codes if chip.reading else None
    return DeviceStatus(
        name=device.name,
        model=device.model,
        mode=chip.mode.value if chip.mode else "",
        state=availability,
        reason=reason,
        since=since or state.taken_at,
        healthy=chip.healthy,
        failed=(chip.failed and not chip.schedulable) or has_failed,
        health_cause=chip.health_cause.value if chip.health_cause else "",
        reset_advice=chip.reset_advice.value if chip.reset_advice else "",
        fault_codes=tuple(f"{code:08X}" for code in sorted(codes or ())),
        schedulable=chip.schedulable,
        cordoned=chip.cordon is not None,
        reset_group=device.reset_group,
        physical_id=device.physical_id,
        device_ip=device.device_ip,
        super_pod_id=device.super_pod_id,
        super_device_id=device.super_device_id,
        switch_id=device.switch_id,
        holders=tuple(sorted(holders)),
        holders_known=holders_known,
    )


def _conditions(state: NodeState, still_offered: Sequence[str]) -> Iterator[StatusCondition]:
    kind = StatusConditionType
    yield _condition(kind.READY, "NotReady", "; ".join((*state.not_alive, *state.not_ready)))
    unhealthy, unknown = (
        [chip.device.name for chip in state.devices if chip.healthy is verdict] for verdict in (False, None)
    )
    if unhealthy or (state.devices and not unknown):
        yield _condition(kind.DEVICES_HEALTHY, "Unhealthy", some(unhealthy))
    else:
        yield StatusCondition(kind.DEVICES_HEALTHY, None, "HealthUnknown", some(unknown))
    broken = "" if state.config_ok else "an edit is broken, so the last good configuration is in force"
    yield _condition(kind.CONFIG_VALID, "ConfigInvalid", broken)
    causes = [each.message for each in state.unknown_holders]
    yield _condition(kind.HOLDERS_KNOWN, "HoldersUnknown", some(causes, 3))
    yield _condition(kind.CORDONS_APPLIED, "StillOffered", some(list(still_offered)))


def _condition(kind: StatusConditionType, reason: str, problem: str) -> StatusCondition:
    return StatusCondition(kind, not problem, reason if problem else kind.value, problem)


def _dated(condition: StatusCondition, before: StatusCondition | None, now: float) -> StatusCondition:
    since = before.since if before and before.holds == condition.holds else None
    return dataclasses.replace(condition, since=since or now)
