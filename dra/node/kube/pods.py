"""Follows the pods that are bound to this node."""

import dataclasses
from collections.abc import Callable, KeysView

from dra.kube.client import Client, object_path
from dra.kube.informer import Informer
from dra.kube.objects.pod import claim_names, eviction, parse_pod
from dra.model.pods import Pod

ClaimName = tuple[str, str]  # namespace and name


class Pods:
    """Caches this node's pods, by UID and by the claims that they use."""

    def __init__(self, client: Client, node: str, on_change: Callable[[Pod], None]) -> None:
        """A deleted pod is announced as terminating, and is gone from `by_uid` by then."""
        self._client = client
        self._on_change = on_change
        self._by_claim: dict[ClaimName, dict[str, Pod]] = {}
        self._selector = f"spec.nodeName={node}"
        self.watch = Informer(client, "/api/v1/pods", parse_pod, self._changed, field_selector=self._selector)
        self.by_uid = self.watch.cache

    def using(self, claim: ClaimName) -> list[Pod]:
        """Returns the pods that name the claim and have not finished."""
        return list(self._by_claim.get(claim, {}).values())

    def claims(self) -> KeysView[ClaimName]:
        """Returns the claims that unfinished pods name."""
        return self._by_claim.keys()

    def named(self, namespace: str, name: str) -> Pod | None:
        return next((p for p in self.by_uid.values() if p.name == name and p.namespace == namespace), None)

    async def fetch(self, namespace: str, name: str) -> Pod | None:
        pod = await self._client.find(object_path("/api/v1", "pods", name, namespace))
        return parse_pod(pod) if pod else None

    async def fetch_using(self, claim: ClaimName) -> list[Pod]:
        """Like `using`, but asks the server, as the watch may lag behind kubelet's."""
        namespace, name = claim
        path = object_path("/api/v1", "namespaces", namespace) + "/pods"
        items = await self._client.items(path, fieldSelector=self._selector)
        pods = (parse_pod(item) for item in items if name in claim_names(item).values())
        return [pod for pod in pods if not pod.finished]

    async def evict(self, pod: Pod) -> None:
        """Asks the Eviction API once. A disruption budget refuses with 429, and the caller tries again."""
        await self._client.request("POST", *eviction(pod), retry=False)

    def _changed(self, before: Pod | None, pod: Pod, deleted: bool) -> None:
        for name in before.claims if before else ():
            users = self._by_claim.get((pod.namespace, name), {})
            users.pop(pod.uid, None)
            if not users:
                self._by_claim.pop((pod.namespace, name), None)
        for name in () if deleted or pod.finished else pod.claims:
            self._by_claim.setdefault((pod.namespace, name), {})[pod.uid] = pod
        self._on_change(dataclasses.replace(pod, terminating=True) if deleted else pod)
