"""ResourceClaims, read one at a time."""

import dataclasses
import json
from collections.abc import Iterator

from dra.kube.client import RESOURCE_API, ApiError, Client, Json, object_path
from dra.kube.formats import quantity, timestamp
from dra.kube.objects.resourceslice import taint_key
from dra.model.allocations import Allocation, AllocationResult
from dra.model.claims import Claim, ClaimRef, PodRef, trace_id_for
from dra.model.devices import Mode, Policy
from dra.model.pods import Pod
from dra.node.kube.pods import Pods
from dra.util.errors import InputError, RefusedError
from dra.util.yaml_schema import parse_document

_GENERATED = ("resource.kubernetes.io/pod-claim-name", "resource.kubernetes.io/extended-resource-claim")
_CLASS_POLICIES = {"elastic": Policy.ELASTIC, "fixed": Policy.FIXED_SHARE, "best-effort": Policy.BEST_EFFORT}


def parse_claim(claim: Json, driver: str, node: str) -> Allocation:
    metadata, status = claim["metadata"], claim.get("status", {})
    pods = tuple(
        PodRef(user["name"], user["uid"])
        for user in status.get("reservedFor", ())
        if user["resource"] == "pods"
    )
    owned = any(owner["kind"] == "Pod" for owner in metadata.get("ownerReferences", ()))
    from_template = owned or any(key in (metadata.get("annotations") or {}) for key in _GENERATED)
    ref = ClaimRef(metadata["namespace"], metadata["name"], metadata["uid"])
    trace_id = trace_id_for(
        ref.uid, from_template=from_template, node=node, first_pod_uid=pods[0].uid if pods else ""
    )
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
    return Allocation(claim=identity, results=tuple(results), config_error=config_error)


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
        document = parse_document(
            json.dumps(opaque.get("parameters"), ensure_ascii=False), "the claim's config"
        )
        fields = document.fields("apiVersion", "kind", "template", "shared")
        if not fields["template"].absent and result.mode is Mode.HARD:
            result = dataclasses.replace(result, template=fields["template"].text())
        if not fields["shared"].absent:
            result = dataclasses.replace(result, shared=fields["shared"].flag())
    return result


class Claims:
    def __init__(self, client: Client, pods: Pods, driver: str, node: str) -> None:
        self._client = client
        self._pods = pods
        self._driver = driver
        self._node = node

    async def find(self, namespace: str, name: str) -> Allocation | None:
        claim = await self._get(namespace, name)
        return parse_claim(claim, self._driver, self._node) if claim else None

    async def _get(self, namespace: str, name: str) -> Json | None:
        try:
            return await self._client.get(object_path(RESOURCE_API, "resourceclaims", name, namespace))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def fetch(self, ref: ClaimRef) -> Allocation:
        """The very claim that kubelet names, with what is needed to check its containers."""
        claim = await self._get(ref.namespace, ref.name)
        if claim is None:
            raise RefusedError(f"claim {ref} was not found")
        if claim["metadata"]["uid"] != ref.uid:
            raise RefusedError(
                f"claim {ref} was replaced: its UID is {claim['metadata']['uid']}, not {ref.uid}"
            )
        allocated = claim.get("status", {}).get("allocation")
        if allocated is None:
            raise RefusedError(f"claim {ref} is not allocated")
        for entry in allocated.get("devices", {}).get("results", ()):
            if entry["driver"] == self._driver and entry["pool"] != self._node:
                raise RefusedError(f"claim {ref} was given a device of {entry['pool']}, not of {self._node}")
        allocation = parse_claim(claim, self._driver, self._node)
        is_sliced = any(result.mode is not Mode.FULL for result in allocation.results)
        must_know = is_sliced or len({result.request for result in allocation.results}) > 1
        pods = await self._pods_of(allocation.claim, must_know)
        neighbours = await self._neighbours(ref, pods) if is_sliced else {}
        return dataclasses.replace(allocation, pods=pods, neighbours=neighbours)

    async def _pods_of(self, claim: Claim, must_know: bool) -> tuple[Pod, ...]:
        pods = []
        for user in claim.pods:
            pod = self._pods.by_uid.get(user.uid)
            if pod is None and must_know:  # the watch may lag behind kubelet's
                pod = await self._pods.fetch(claim.ref.namespace, user.name)
            if pod and pod.uid == user.uid:
                pods.append(pod)
        return tuple(pods)

    async def _neighbours(
        self, ref: ClaimRef, pods: tuple[Pod, ...]
    ) -> dict[str, tuple[AllocationResult, ...]]:
        names: set[str] = set()
        for pod in pods:
            for container in pod.containers:
                used = {use.claim for use in container.claims}
                names |= used - {ref.name} if ref.name in used else set()
        return {
            name: other.results for name in sorted(names) if (other := await self.find(ref.namespace, name))
        }
