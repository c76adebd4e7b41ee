import asyncio

import pytest

from dra.kube.events import EventRecorder
from dra.kube.objects.pod import parse_pod
from dra.model.reports import Event
from npu_observe.demo import objects

JOB = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "u-1"}
NODE = {"apiVersion": "v1", "kind": "Node", "name": "node-1", "uid": "u-2"}


class Posted(asyncio.Queue):
    async def request(self, method, path, body):
        self.put_nowait(body)


@pytest.mark.parametrize(
    ("reason", "owners", "told"),
    [
        ("PodEvicted", [JOB | {"name": "other"}, JOB | {"controller": True}], [JOB | {"namespace": "lab"}]),
        ("PodEvicted", [NODE | {"controller": True}], []),
        ("PodEvicted", [], []),
        ("DeviceRecovered", [JOB | {"controller": True}], []),
    ],
)
async def test_an_eviction_is_also_recorded_on_the_pods_controller(reason, owners, told):
    pod, posted = objects.pod("node-1", "lab", "train-0", {}), Posted()
    pod["metadata"]["ownerReferences"] = owners
    recorder = EventRecorder(posted, "node-1")
    recorder.add(Event(reason, "why", device="npu-0", pods=(parse_pod(pod),)))
    recorder.add(Event("Last", ""))
    running, events = asyncio.create_task(recorder.run()), []
    while (event := await posted.get())["reason"] != "Last":
        events.append(event)
    running.cancel()

    assert [event["involvedObject"]["kind"] for event in events[:2]] == ["Node", "Pod"]
    assert [event["involvedObject"] for event in events[2:]] == told
    assert {event["metadata"]["namespace"] for event in events[1:]} == {"lab"}
