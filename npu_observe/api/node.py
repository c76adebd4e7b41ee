"""Renders the node, its chips and their tenants as JSON. An unknown value is null."""

import time
from collections.abc import Sequence

from dra.model.health import FaultTable
from dra.model.holders import UnknownCause
from dra.model.node import DeviceState
from dra.model.readings import Links, Reading
from dra.policy.chip_warnings import chip_warnings
from dra.vendors import registry
from npu_observe import __version__
from npu_observe.attribution import claims
from npu_observe.attribution.snapshot import UsageSnapshot

Document = dict[str, object]
_EXPECTED = (UnknownCause.STARTING, UnknownCause.NO_API_SERVER)
_MOST_SHOWN = 3


def node_document(snapshot: UsageSnapshot) -> Document:
    state, by_device = snapshot.state, snapshot.by_device
    problems = [*state.not_alive, *state.not_ready]
    faults = [each.message for each in state.unknown_holders if each.cause not in _EXPECTED]
    problems += [f"allocation is unknown: {each}" for each in faults[:_MOST_SHOWN] if each not in problems]
    problems += [
        f"a recovery has stopped container {each.ref}, {each.outlook}" for each in state.stopped_containers
    ]
    if not state.config_ok:
        problems.append("an edit of the configuration is broken, so the last good one is in force")
    return {
        "node": state.name,
        "version": __version__,
        "driver": state.driver,
        "backend": state.backend,
        "time": round(time.time(), 3),
        "interval_seconds": state.interval,
        "problems": list(dict.fromkeys(problems)),
        "claim_count": len(state.claims) if state.sees_claims() else None,
        "unknown_holders": [
            {"cause": each.cause, "message": each.message, "chips": list(each.devices) or None}
            for each in state.unknown_holders
        ],
        "chips": [
            _chip(chip, by_device.get(chip.device.name, ()), state.sees_claims(chip.device.name))
            for chip in state.devices
        ],
    }


def _chip(chip: DeviceState, usages: Sequence[claims.ClaimUsage], sees_claims: bool) -> Document:
    device, reading, links = chip.device, chip.reading or Reading(), chip.links or Links()
    vendor = registry.for_device(device.name)
    cores = [usage.core_quota_ratio for usage in claims.occupants(usages)]
    memory = [usage.memory_quota_bytes for usage in claims.occupants(usages)]
    return {
        "name": device.name,
        "model": device.model,
        "card_id": device.card_id,
        "mode": chip.mode,
        "policy": chip.policy,
        "healthy": chip.healthy,
        "health_reason": chip.health_reason or None,
        "health_cause": chip.health_cause,
        "warnings": list(
            chip_warnings(reading, chip.health_cause, vendor.faults if vendor else FaultTable())
        ),
        "unhealthy_since": chip.unhealthy_since,
        "schedulable": chip.schedulable,
        "withheld_reason": chip.withheld_reason or None,
        "cordon": chip.cordon and {"by": chip.cordon.by, "reason": chip.cordon.reason, "at": chip.cordon.at},
        "fresh": chip.reading is not None,
        "sampled_at": chip.sampled_at,
        "utilization_ratio": reading.utilization_ratio,
        "utilization_mean_ratio": chip.mean_use,
        "core_clock_peak_hertz": chip.highest_clock_hertz,
        "link_speed_bytes_per_second": 0 if links.roce_up is False else links.roce_speed_bytes_per_second,
        "temperature_celsius": reading.temperature_celsius,
        "card_power_watts": reading.card_power_watts,
        "memory_used_bytes": reading.memory_used_bytes,
        "memory_total_bytes": reading.memory_total_bytes or device.memory_total_bytes,
        "core_allocated_ratio": None
        if None in cores or not sees_claims
        else round(sum(filter(None, cores)), 6),
        "memory_allocated_bytes": None if None in memory or not sees_claims else sum(filter(None, memory)),
        "tenants": sorted(map(_tenant, usages), key=lambda each: (each["namespace"], each["claim"])),
    }


def _tenant(usage: claims.ClaimUsage) -> Document:
    claim = usage.claim
    return {
        "namespace": claim.ref.namespace,
        "claim": claim.ref.name,
        "claim_uid": claim.ref.uid,
        "pods": [pod.name for pod in claim.pods],
        "trace_id": claim.trace_id,
        "prepared_at": claim.prepared_at,
        "foreign": claim.foreign and not claim.container,
        "container_id": claim.container and claim.container.id,
        "admin": usage.admin,
        "mode": usage.mode,
        "policy": usage.policy,
        "template": usage.template,
        "core_quota_ratio": usage.core_quota_ratio,
        "core_used_ratio": usage.core_used_ratio,
        "core_source": usage.core_source,
        "memory_quota_bytes": usage.memory_quota_bytes,
        "memory_used_bytes": usage.memory_used_bytes,
    }
