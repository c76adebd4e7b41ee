"""Reads the ResourceClaims of this node's pods, one at a time."""

import dataclasses

from dra.kube.client import RESOURCE_API, Client, Json, object_path
from dra.kube.objects.resourceclaim import allocation_results, is_reserved_for_group, parse_claim
from dra.model.allocations import Allocation, AllocationResult
from dra.model.claims import Claim, ClaimRef, PodRef
from dra.model.pods import Pod
from dra.node.kube.pods import Pods
from dra.util.errors import RefusedError


def _with_members(allocation: Allocation, members: list[Pod]) -> Allocation:
    """Adds to a group's claim those of this node's pods that name it."""
    pods = dict.fromkeys((*allocation.claim.pods, *(PodRef(pod.name, pod.uid) for pod in members)))
    return dataclasses.replace(allocation, claim=dataclasses.replace(allocation.claim, pods=tuple(pods)))


class Claims:
    """Fetches a claim, and the pods and other claims that are needed to check it."""

    def __init__(self, client: Client, pods: Pods, driver: str, node: str) -> None:
        self._client = client
        self._pods = pods
        self._driver = driver
        self._node = node

    async def find(self, namespace: str, name: str) -> Allocation | None:
        claim = await self.get(namespace, name)
        if claim is None:
            return None
        allocation = parse_claim(claim, self._driver, self._node)
        is_grouped = is_reserved_for_group(claim)
        return _with_members(allocation, self._pods.using((namespace, name))) if is_grouped else allocation

    async def get(self, namespace: str, name: str) -> Json | None:
        return await self._client.find(object_path(RESOURCE_API, "resourceclaims", name, namespace))

    async def fetch(self, ref: ClaimRef, prefetched: Json | None = None) -> Allocation:
        """The very claim that kubelet names, with what is needed to check its containers."""
        claim = prefetched or await self.get(ref.namespace, ref.name)
        if claim is None:
            raise RefusedError(f"claim {ref} was not found")
        if claim["metadata"]["uid"] != ref.uid:
            raise RefusedError(
                f"claim {ref} was replaced: its UID is {claim['metadata']['uid']}, not {ref.uid}"
            )
        allocation = parse_claim(claim, self._driver, self._node)
        if "allocation" not in claim.get("status", {}):
            raise RefusedError(f"claim {ref} is not allocated")
        for entry in allocation_results(claim):
            if entry["driver"] == self._driver and entry["pool"] != self._node:
                raise RefusedError(f"claim {ref} was given a device of {entry['pool']}, not of {self._node}")
        pods = await self._pods_of(allocation.claim)
        if is_reserved_for_group(claim):
            members = self._pods.using((ref.namespace, ref.name))
            if not members:
                members = await self._pods.fetch_using((ref.namespace, ref.name))
            allocation = _with_members(allocation, members)
            pods = tuple({pod.uid: pod for pod in (*pods, *members)}.values())
        neighbours = await self._neighbours(ref, pods)
        return dataclasses.replace(allocation, pods=pods, neighbours=neighbours)

    async def _pods_of(self, claim: Claim) -> tuple[Pod, ...]:
        pods = []
        for user in claim.pods:
            pod = self._pods.by_uid.get(user.uid)
            if pod is None:  # the watch may lag behind kubelet's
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
