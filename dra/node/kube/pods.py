"""This node's pods."""

import dataclasses
from collections.abc import Callable, Iterator

from dra.kube.client import ApiError, Client, Json, object_path
from dra.kube.formats import timestamp
from dra.kube.informer import Reflector
from dra.model.pods import ClaimUse, Container, Pod

ClaimName = tuple[str, str]  # namespace and name


def parse_pod(pod: Json) -> Pod:
    metadata, spec, status = pod["metadata"], pod.get("spec", {}), pod.get("status", {})
    generated = {
        entry["name"]: entry.get("resourceClaimName") for entry in status.get("resourceClaimStatuses", ())
    }
    names = {
        entry["name"]: name
        for entry in spec.get("resourceClaims", ())
        if (name := entry.get("resourceClaimName") or generated.get(entry["name"]))
    }
    extended = status.get("extendedResourceClaimStatus", {}).get("resourceClaimName")
    scheduled = (
        c.get("lastTransitionTime")
        for c in status.get("conditions", ())
        if c["type"] == "PodScheduled" and c["status"] == "True"
    )
    annotations = metadata.get("annotations") or {}
    return Pod(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        phase=status.get("phase", "Pending"),
        terminating="deletionTimestamp" in metadata,
        created_at=timestamp(metadata.get("creationTimestamp")),
        scheduled_at=timestamp(next(scheduled, None)),
        containers=tuple(_containers(spec, status, names)),
        claims=(*names.values(), *filter(None, [extended])),
        job=next(
            (owner["name"] for owner in metadata.get("ownerReferences", ()) if owner["kind"] == "Job"), None
        ),
        traceparent=annotations.get("traceparent", "")[:256] or None,
        real_devices=annotations.get("huawei.com/AscendReal", "")[:1024] or None,
    )


def _containers(spec: Json, status: Json, claim_names: dict[str, str]) -> Iterator[Container]:
    statuses = {
        each["name"]: each
        for key in ("initContainerStatuses", "containerStatuses")
        for each in status.get(key, ())
    }
    extended = status.get("extendedResourceClaimStatus", {})
    for key in ("initContainers", "containers"):
        for container in spec.get(key, ()):
            uses = [
                ClaimUse(claim_names[use["name"]], use.get("request") or None)
                for use in container.get("resources", {}).get("claims", ())
                if use["name"] in claim_names
            ]
            uses += [
                ClaimUse(extended["resourceClaimName"], mapping["requestName"])
                for mapping in extended.get("requestMappings", ())
                if mapping["containerName"] == container["name"]
            ]
            reported = statuses.get(container["name"], {})
            state = reported.get("state", {})
            run = (
                state.get("running")
                or state.get("terminated")
                or reported.get("lastState", {}).get("terminated")
                or {}
            )
            started_at = timestamp(run.get("startedAt"))
            yield Container(
                name=container["name"],
                id=reported.get("containerID", "").rpartition("://")[2] or None,
                init=key == "initContainers" and container.get("restartPolicy") != "Always",
                running="running" in state,
                restarted=reported.get("restartCount", 0) > 0,
                started_at=started_at or None,  # one that failed to start reports the epoch
                claims=tuple(uses),
            )


class Pods:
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
        try:
            return parse_pod(await self._client.get(object_path("/api/v1", "pods", name, namespace)))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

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
