"""Writes on a device plugin's pods which devices they got, as the vendor's own plugin does."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable

from dra.kube.client import ApiError
from dra.kube.objects.pod import annotating
from dra.model.claims import Api
from dra.model.pods import Pod
from dra.node.context import NodeContext
from dra.node.devices import NodeDevices
from dra.node.kube.informers import NodeInformers
from dra.util.backoff import Backoff
from dra.util.tasks import Signal, wait_for

log = logging.getLogger(__name__)
PATIENCE_SECONDS = 5.0  # for which a container that reads the annotation waits for it
_POLL_SECONDS = 0.05


class PodAnnotationController:
    """Annotates each pod that holds one of our claims. A failure never keeps a container from starting."""

    def __init__(
        self, node: NodeContext, devices: NodeDevices, informers: NodeInformers, look_soon: Callable[[], None]
    ) -> None:
        self._node = node
        self._devices = devices
        self._informers = informers
        self._look_soon = look_soon
        self._names = devices.vendor.device_annotations
        self._written: dict[str, set[str]] = {}  # device ids, by the pod's UID
        self._delayed: set[str] = set()
        self.wake = Signal()

    def _held(self) -> dict[str, set[str]]:
        held: dict[str, set[str]] = defaultdict(set)
        for claim in self._node.store.claims():
            if claim.api is Api.DEVICE_PLUGIN and not claim.foreign and (pod := self._pod_of(claim.ref.uid)):
                held[pod.uid] |= self._devices.plugin_ids(claim)
        return held

    def _pod_of(self, claim_uid: str) -> Pod | None:
        """A claim that was named before the watch delivered its pod has no UID for it."""
        record = self._node.store.records.get(claim_uid)
        if record is None or not record.claim.pods:
            return None
        ref, pods = record.claim.pods[0], self._informers.pods
        return pods.by_uid.get(ref.uid) if ref.uid else pods.named(record.claim.ref.namespace, ref.name)

    def _is_annotated(self, pod: Pod, ids: set[str]) -> bool:
        return all(pod.annotation(name) == ",".join(sorted(ids)) for name in self._names)

    async def run(self) -> None:
        backoff, retry_in = Backoff(1, 60), None
        while True:
            await self.wake.wait(retry_in)
            pods = self._informers.pods.by_uid
            self._written = {uid: ids for uid, ids in self._written.items() if uid in pods}
            self._delayed &= pods.keys()
            errors = [error for uid, ids in self._held().items() if (error := await self._annotate(uid, ids))]
            retry_in = errors[0].pause(backoff.pause()) if errors else None
            if errors:
                log.warning("cannot annotate a pod with its devices: %s", errors[0])
            else:
                backoff.reset()

    async def _annotate(self, uid: str, ids: set[str]) -> ApiError | None:
        """Ids are only added, as an init container's claim takes the place of the others for a while."""
        pod, written = self._informers.pods.by_uid.get(uid), self._written.get(uid, set())
        if pod is None or pod.finished or ids <= written:
            return None
        ids |= written
        if not self._is_annotated(pod, ids):
            values = dict.fromkeys(self._names, ",".join(sorted(ids)))
            try:
                await self._informers.client.request("PATCH", *annotating(pod, values), retry=False)
            except ApiError as error:
                return None if error.status == 404 else error
        self._written[uid] = ids
        return None

    def _reads_them(self, pod: Pod) -> bool:
        return pod.phase == "Pending" and not set(self._names).isdisjoint(pod.annotations_in_env)

    async def before_start(self, claim_uid: str) -> str:
        """Kubelet fills a container's variables from the pod as it was before Allocate.

        Only a start that fails makes it look at the pod again. So the first one does, if it matters.
        Returns the reason to fail with, or nothing.
        """
        if not any(
            self._reads_them(p) and p.uid not in self._delayed for p in self._informers.pods.by_uid.values()
        ):
            return ""

        async def annotated() -> None:
            self._look_soon()
            while True:
                pod = self._pod_of(claim_uid)
                if pod and (not self._reads_them(pod) or self._is_annotated(pod, self._held()[pod.uid])):
                    return
                await asyncio.sleep(_POLL_SECONDS)

        await wait_for(annotated, PATIENCE_SECONDS)
        pod = self._pod_of(claim_uid)
        if pod and self._reads_them(pod) and pod.uid not in self._delayed and pod.annotation(self._names[0]):
            self._delayed.add(pod.uid)
            return f"this is expected once: kubelet tries again, and then sees {self._names[0]}"
        return ""
