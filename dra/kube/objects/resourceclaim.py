"""Reads ResourceClaims."""

import dataclasses
import json
from collections.abc import Iterator

from dra.kube.client import Json
from dra.kube.objects.meta import full_name, reading, timestamp
from dra.kube.objects.resourceslice import taint_key
from dra.kube.quantity import quantity
from dra.model.allocations import Allocation, AllocationResult
from dra.model.claims import Claim, ClaimRef, PodRef, trace_id_for
from dra.model.devices import Mode, Policy
from dra.util.errors import InputError
from dra.util.yaml_schema import parse_document

_GENERATED = ("resource.kubernetes.io/pod-claim-name", "resource.kubernetes.io/extended-resource-claim")
_CLASS_POLICIES = {"elastic": Policy.ELASTIC, "fixed": Policy.FIXED_SHARE, "best-effort": Policy.BEST_EFFORT}


def parse_claim(claim: Json, driver: str, node: str) -> Allocation:
    with reading("claim", claim):
        return _allocation(claim, driver, node)


def _allocation(claim: Json, driver: str, node: str) -> Allocation:
    metadata, status = claim["metadata"], claim.get("status", {})
    pods, consumers = reserved_pods(claim), status.get("reservedFor", ())
    first_uid = pods[0].uid if pods else consumers[0]["uid"] if consumers else ""
    from_template = is_from_template(claim)
    ref = ClaimRef(metadata["namespace"], metadata["name"], metadata["uid"])
    trace_id = trace_id_for(ref.uid, from_template=from_template, node=node, first_pod_uid=first_uid)
    identity = Claim(
        ref=ref,
        trace_id=trace_id,
        pods=pods,
        from_template=from_template,
        created_at=timestamp(metadata.get("creationTimestamp")),
        allocated_at=_allocated_at(claim),
    )
    devices = status.get("allocation", {}).get("devices", {})
    requests = dict(_requests(claim))
    results, config_error = [], ""
    for entry in devices.get("results", ()):
        if entry["driver"] == driver and entry["pool"] == node:
            result = _result(entry, requests.get(entry["request"], {}), driver)
            try:
                result = _configured(result, entry["request"], devices.get("config", []), driver)
            except InputError as error:
                config_error = str(error)
            results.append(result)
    elsewhere = tuple(
        f"{entry['pool']}/{entry['device']}"
        for entry in devices.get("results", ())
        if entry["driver"] == driver and entry["pool"] != node and not entry.get("adminAccess")
    )
    return Allocation(
        claim=identity,
        results=tuple(results),
        config_error=config_error,
        in_other_pools=elsewhere,
        reserved=bool(consumers),
    )


def is_from_template(claim: Json) -> bool:
    metadata = claim["metadata"]
    owned = any(owner["kind"] == "Pod" for owner in metadata.get("ownerReferences", ()))
    return owned or any(key in (metadata.get("annotations") or {}) for key in _GENERATED)


def reserved_pods(claim: Json) -> tuple[PodRef, ...]:
    consumers = claim.get("status", {}).get("reservedFor", ())
    return tuple(PodRef(each["name"], each["uid"]) for each in consumers if _is_pod(each))


def holder_name(claim: Json) -> str:
    pods = [pod.name for pod in reserved_pods(claim)]
    namespace = claim["metadata"]["namespace"]
    return f"pod {namespace}/{'+'.join(pods)}" if pods else f"claim {full_name(claim)}"


def is_reserved_for_group(claim: Json) -> bool:
    """The claim of a PodGroup lists the group in place of its pods."""
    return not all(map(_is_pod, claim.get("status", {}).get("reservedFor", ())))


def _is_pod(consumer: Json) -> bool:
    return consumer["resource"] == "pods" and not consumer.get("apiGroup")


def _allocated_at(claim: Json) -> float | None:
    exact = claim.get("status", {}).get("allocation", {}).get("allocationTimestamp")
    managers = claim["metadata"].get("managedFields", ())
    writes = (
        m.get("time")
        for m in managers
        if m.get("manager") == "kube-scheduler" and m.get("subresource") == "status"
    )
    return timestamp(exact or next(writes, None))


def _requests(claim: Json) -> Iterator[tuple[str, Json]]:
    for request in claim.get("spec", {}).get("devices", {}).get("requests", ()):
        yield request["name"], request.get("exactly", {})
        for option in request.get("firstAvailable", ()):
            yield f"{request['name']}/{option['name']}", option


def _result(entry: Json, request: Json, driver: str) -> AllocationResult:
    def amounts(capacities: Json) -> dict[str, int]:
        return {name.removeprefix(f"{driver}/"): quantity(amount) for name, amount in capacities.items()}

    return AllocationResult(
        request=entry["request"].partition("/")[0],
        device=entry["device"],
        share_id=entry.get("shareID"),
        admin=bool(entry.get("adminAccess")),
        tolerant=any(
            each.get("key", "") in ("", taint_key(driver)) for each in request.get("tolerations", ())
        ),
        consumed=amounts(entry.get("consumedCapacity", {})),
        asked=amounts(request.get("capacity", {}).get("requests", {})),
        policy=_CLASS_POLICIES.get(request.get("deviceClassName", "").removesuffix(f".{driver}")),
    )


def _configured(result: AllocationResult, request: str, configs: list[Json], driver: str) -> AllocationResult:
    """The claim's config beats the class's, and a later entry an earlier one."""
    for config in sorted(configs, key=lambda each: each.get("source") == "FromClaim"):
        opaque, scope = config.get("opaque", {}), config.get("requests")
        if opaque.get("driver") != driver or (scope and not {request, result.request} & set(scope)):
            continue
        text = json.dumps(opaque.get("parameters"), ensure_ascii=False)
        if "\ufffd" in text:  # decoding puts it in place of what is not Unicode
            raise InputError("the claim's config: holds text that is not valid Unicode; correct it")
        document = parse_document(text, "the claim's config")
        fields = document.fields("apiVersion", "kind", "template", "shared")
        if not fields["template"].absent and result.mode is Mode.HARD:
            result = dataclasses.replace(result, template=fields["template"].text())
        if not fields["shared"].absent:
            result = dataclasses.replace(result, shared=fields["shared"].flag())
    return result


def allocation_results(claim: Json) -> list[Json]:
    return list(claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ()))
