"""Follows the pods that are bound to this node."""

import dataclasses
from collections.abc import Callable

from dra.kube.client import Client, Json, object_path
from dra.kube.informer import Reflector
from dra.kube.objects.pod import parse_pod
from dra.model.pods import Pod

ClaimName = tuple[str, str]  # namespace and name


class Pods:
    """Caches this node's pods, by UID and by the claims that they use."""

    def __init__(self, client: Client, node: str, on_change: Callable[[Pod], None]) -> None:
        """A deleted pod is announced as terminating, and is gone from `by_uid` by then."""
        self._client = client
        self._on_change = on_change
        self._by_claim: dict[ClaimName, dict[str, Pod]] = {}
        self.by_uid: dict[str, Pod] = {}
        self.watch = Reflector(client, "/api/v1/pods", f"spec.nodeName={node}", self._listed, self._changed)

    def using(self, claim: ClaimName) -> list[Pod]:
        """Those that have not finished."""
        return list(self._by_claim.get(claim, {}).values())

    def named(self, namespace: str, name: str) -> Pod | None:
        return next((p for p in self.by_uid.values() if p.name == name and p.namespace == namespace), None)

    async def fetch(self, namespace: str, name: str) -> Pod | None:
        pod = await self._client.find(object_path("/api/v1", "pods", name, namespace))
        return parse_pod(pod) if pod else None

    async def evict(self, pod: Pod) -> None:
        """Through the Eviction API, which honours disruption budgets."""
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        await self._client.request(
            "POST", object_path("/api/v1", "pods", pod.name, pod.namespace) + "/eviction", body
        )

    def _listed(self, items: list[Json]) -> None:
        pods = list(map(parse_pod, items))
        for uid in self.by_uid.keys() - {pod.uid for pod in pods}:
            self._store(self.by_uid[uid], deleted=True)
        for pod in pods:
            self._store(pod, deleted=False)

    def _changed(self, item: Json, deleted: bool) -> None:
        self._store(parse_pod(item), deleted)

    def _store(self, pod: Pod, deleted: bool) -> None:
        before = self.by_uid.get(pod.uid)
        if before == pod and not deleted:
            return
        for name in before.claims if before else ():
            users = self._by_claim.get((pod.namespace, name), {})
            users.pop(pod.uid, None)
            if not users:
                self._by_claim.pop((pod.namespace, name), None)
        if deleted:
            self.by_uid.pop(pod.uid, None)
            self._on_change(dataclasses.replace(pod, terminating=True))
            return
        self.by_uid[pod.uid] = pod
        for name in () if pod.finished else pod.claims:
            self._by_claim.setdefault((pod.namespace, name), {})[pod.uid] = pod
        self._on_change(pod)
