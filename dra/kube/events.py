"""Records the daemon's events as Kubernetes Events. While the server is away, some are dropped."""

import asyncio
import contextlib
import logging
from datetime import UTC, datetime

from dra.kube.client import ApiError, Client, Json
from dra.kube.objects.event import DEVICE_ANNOTATION
from dra.model.reports import Event

log = logging.getLogger(__name__)
_LONGEST_MESSAGE = 1024


class EventRecorder:
    """Queues Events about the node, its pods and their owners, and posts them in the background."""

    def __init__(
        self, client: Client, node: str, component: str = "npu-observe", queue_size: int = 256
    ) -> None:
        self._client = client
        self._node = node
        self._component = component
        self._queue: asyncio.Queue[Json] = asyncio.Queue(queue_size)

    def add(self, report: Event) -> None:
        # `kubectl describe node` looks for the name in place of the UID, as kubelet writes it.
        subjects = [{"kind": "Node", "name": self._node, "uid": self._node}]
        subjects += [
            {"kind": "Pod", "name": p.name, "namespace": p.namespace, "uid": p.uid} for p in report.pods
        ]
        if report.reason == "PodEvicted":  # the pod is about to go, and nobody will describe it again
            subjects += [
                {"apiVersion": o.api_version, "kind": o.kind, "name": o.name, "uid": o.uid}
                | {"namespace": pod.namespace}
                for pod in report.pods
                if (o := pod.owner)
            ]
        for subject in subjects:
            self.record(subject, report)

    def record(self, subject: Json, report: Event) -> None:
        """Queues one Event about the object that `subject` refers to."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {
                "generateName": "npu-observe-",
                "namespace": subject.get("namespace", "default"),
                "annotations": {DEVICE_ANNOTATION: report.device} if report.device else {},
            },
            "involvedObject": {"apiVersion": "v1", **subject},
            "reason": report.reason,
            "message": report.message[:_LONGEST_MESSAGE],
            "type": "Warning" if report.warning else "Normal",
            "source": {"component": self._component, "host": self._node},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with contextlib.suppress(asyncio.QueueFull):
            self._queue.put_nowait(event)

    async def run(self) -> None:
        failing = False
        while True:
            event = await self._queue.get()
            try:
                await self._client.request(
                    "POST", f"/api/v1/namespaces/{event['metadata']['namespace']}/events", event
                )
                failing = False
            except ApiError as error:
                if not failing:
                    log.warning("cannot record Events: %s", error)
                failing = True
                await asyncio.sleep(error.pause(0))
