"""Reads and writes the NpuClusterPolicy. The chart's crd-npuclusterpolicy.yaml describes each field."""

from dataclasses import dataclass

from dra.kube.client import Json
from dra.kube.objects.meta import present, reading
from dra.kube.objects.npunode import API_VERSION, condition_json, parse_condition
from dra.model.cluster_policy import (
    ComponentState,
    ComponentStateType,
    ComponentStatus,
    PolicySpec,
    PolicyStatus,
    RolloutRecord,
    UpgradeRules,
)
from dra.model.upgrades import Component, Package

KIND = "NpuClusterPolicy"
NAME = "cluster"
COLLECTION_PATH = f"/apis/{API_VERSION}/npuclusterpolicies"
PATH = f"{COLLECTION_PATH}/{NAME}"
_RULES = {
    "paused": "paused",
    "nodeSelector": "node_selector",
    "canarySelector": "canary_selector",
    "canarySeconds": "canary_seconds",
    "maxUnavailable": "max_unavailable",
    "evictAfterSeconds": "evict_after",
    "evictUnownedPods": "evict_unowned",
    "allowReboot": "allow_reboot",
    "verifyTimeoutSeconds": "verify_timeout",
    "retry": "retry",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class NpuClusterPolicy:
    """One version of the policy."""

    name: str
    uid: str
    resource_version: str
    generation: int
    spec: PolicySpec
    status: PolicyStatus


def parse(found: Json) -> NpuClusterPolicy:
    with reading(KIND, found):
        metadata, spec = found["metadata"], found.get("spec", {})
        rules, recovery = spec.get("upgrade", {}), spec.get("recovery", {})
        return NpuClusterPolicy(
            name=metadata["name"],
            uid=metadata.get("uid", ""),
            resource_version=metadata.get("resourceVersion", ""),
            generation=metadata.get("generation", 1),
            spec=PolicySpec(
                packages={each: _parse_package(spec[each]) for each in Component if each in spec},
                upgrade=UpgradeRules(**{name: rules[key] for key, name in _RULES.items() if key in rules}),
                max_restarts=recovery.get("maxRestarts"),
                restart_window=recovery.get("windowSeconds"),
            ),
            status=_parse_status(found.get("status", {})),
        )


def _parse_package(found: Json) -> Package:
    return Package(
        version=found["version"],
        sha256=found["sha256"].lower(),
        url=found.get("url", ""),
        path=found.get("path", ""),
        prebuilt=found.get("prebuilt", False),
    )


def _parse_status(status: Json) -> PolicyStatus:
    return PolicyStatus(
        observed_generation=status.get("observedGeneration", 0),
        phase=status.get("phase", ""),
        namespace=status.get("namespace", ""),
        conditions=tuple(map(parse_condition, status.get("conditions", ()))),
        components=tuple(
            ComponentStatus(
                name=each["name"],
                state=_parse_state(each["state"]),
                previous=_parse_state(each["prevState"]) if "prevState" in each else None,
                nodes=each.get("nodes", 0),
                ready_nodes=each.get("readyNodes", 0),
                versions=each.get("versions", {}),
            )
            for each in status.get("componentStatuses", ())
        ),
        nodes=status.get("nodes", {}),
        rollout=_parse_rollout(status.get("rollout", {})),
    )


def _parse_rollout(found: Json) -> RolloutRecord:
    return RolloutRecord(
        revision=found.get("revision", ""),
        failed=tuple(found.get("failed", ())),
        unverified=tuple(found.get("unverified", ())),
    )


def _parse_state(found: Json) -> ComponentState:
    return ComponentState(ComponentStateType(found["type"]), found["reason"], found.get("message", ""))


def _state_json(state: ComponentState) -> Json:
    return present(type=state.type.value, reason=state.reason, message=state.message)


def status_json(status: PolicyStatus) -> Json:
    return present(
        observedGeneration=status.observed_generation,
        phase=status.phase,
        namespace=status.namespace,
        conditions=list(map(condition_json, status.conditions)),
        componentStatuses=[
            present(
                name=each.name,
                state=_state_json(each.state),
                prevState=each.previous and _state_json(each.previous),
                nodes=each.nodes,
                readyNodes=each.ready_nodes,
                versions=dict(each.versions),
            )
            for each in status.components
        ],
        nodes=dict(status.nodes),
        rollout=present(
            revision=status.rollout.revision,
            failed=list(status.rollout.failed),
            unverified=list(status.rollout.unverified),
        ),
    )


def status_update(before: NpuClusterPolicy, status: PolicyStatus) -> Json:
    metadata = {"name": before.name, "resourceVersion": before.resource_version}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "status": status_json(status)}
