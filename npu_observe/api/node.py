"""Renders the node, its chips and their tenants as JSON. An unknown value is null."""

import time
from collections.abc import Sequence

from dra.model.node import DeviceState
from dra.model.readings import Reading
from npu_observe import __version__
from npu_observe.attribution import claims
from npu_observe.attribution.snapshot import UsageSnapshot

Document = dict[str, object]


def node_document(snapshot: UsageSnapshot) -> Document:
    state, held = snapshot.state, snapshot.by_device
    sees_claims = claims.sees_claims(state, has_api=bool(state.pods))
    problems = [*state.not_alive, *state.not_ready]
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
        "claim_count": len(state.claims) if sees_claims else None,
        "chips": [_chip(chip, held.get(chip.device.name, ()), sees_claims) for chip in state.devices],
    }


def _chip(chip: DeviceState, holdings: Sequence[claims.ClaimUsage], sees_claims: bool) -> Document:
    device, reading = chip.device, chip.reading or Reading()
    cores = [holding.core_quota_ratio for holding in holdings if not holding.admin]
    memory = [holding.memory_quota_bytes for holding in holdings if not holding.admin]
    return {
        "name": device.name,
        "model": device.model,
        "card_id": device.card_id,
        "mode": chip.mode,
        "policy": chip.policy,
        "healthy": chip.healthy,
        "health_reason": chip.health_reason or None,
        "schedulable": chip.schedulable,
        "withheld_reason": chip.withheld_reason or None,
        "fresh": chip.reading is not None,
        "sampled_at": chip.sampled_at,
        "utilization_ratio": reading.utilization_ratio,
        "temperature_celsius": reading.temperature_celsius,
        "card_power_watts": reading.card_power_watts,
        "memory_used_bytes": reading.memory_used_bytes,
        "memory_total_bytes": reading.memory_total_bytes or device.memory_total_bytes,
        "core_allocated_ratio": None
        if None in cores or not sees_claims
        else round(sum(filter(None, cores)), 6),
        "memory_allocated_bytes": None if None in memory or not sees_claims else sum(filter(None, memory)),
        "tenants": sorted(map(_tenant, holdings), key=lambda each: (each["namespace"], each["claim"])),
    }


def _tenant(holding: claims.ClaimUsage) -> Document:
    claim = holding.claim
    return {
        "namespace": claim.ref.namespace,
        "claim": claim.ref.name,
        "claim_uid": claim.ref.uid,
        "pods": [pod.name for pod in claim.pods],
        "trace_id": claim.trace_id,
        "prepared_at": claim.prepared_at,
        "foreign": claim.foreign,
        "admin": holding.admin,
        "mode": holding.mode,
        "policy": holding.policy,
        "template": holding.template,
        "core_quota_ratio": holding.core_quota_ratio,
        "core_used_ratio": holding.core_used_ratio,
        "core_source": holding.core_source,
        "memory_quota_bytes": holding.memory_quota_bytes,
        "memory_used_bytes": holding.memory_used_bytes,
    }
