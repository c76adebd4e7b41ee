"""Spans and metrics of what only the real core can report rightly: device plugins, evictions and resets."""

import contextlib

import grpc
import pytest

from dra.kubelet.protos import device_plugin_pb2
from dra.model.options import NodeOptions
from dra.node import agent
from npu_observe.api import allocations
from npu_observe.metrics.exporter import Exporter, Form
from npu_observe.settings import Settings
from npu_observe.tracing.observer import TraceObserver
from tests.support.node_harness import Core, eventually
from tests.support.plugin_kubelet import WHOLE, Kubelet, ids
from tests.support.scrapes import Page


class Watched(Core):
    async def watch(self, endpoint, **options):
        node_options = NodeOptions(node_name=self.name, state_dir=self.state_dir, interval=0.1, **options)
        settings = Settings(node=node_options, otlp_endpoint=endpoint)
        self.tracer, self.exporter = TraceObserver(settings), Exporter(settings, lambda: self.node.state())
        for part in (self.tracer, self.exporter):
            await part.start()
            self.stack.push_async_callback(part.stop)
        self.stack.push_async_callback(self.stop)
        await self.start(observers=[self.tracer, self.exporter], **options)

    def page(self):
        return Page(self.exporter.scrape(Form()).decode())

    def counts(self):
        counted = (each for each in self.page().series("npu_driver_operations_total") if each.value)
        return {tuple(map(each.labels.get, ("operation", "mode", "outcome"))): each.value for each in counted}


@pytest.fixture
async def core(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    monkeypatch.setattr(agent, "TICK_SECONDS", 0.05)
    monkeypatch.setattr("dra.node.controllers.reset.LEAST_NOTICE_SECONDS", 0.3)
    core = Watched()
    async with contextlib.AsyncExitStack() as core.stack:
        core.stack.callback(core.remove)
        await core.api.start(core.kubeconfig)
        core.stack.push_async_callback(core.api.stop)
        yield core


@pytest.fixture
async def kubelet(core):
    kubelet = Kubelet(core)
    await kubelet.start()
    for listener in kubelet.listeners:
        core.stack.push_async_callback(listener.stop)
    return kubelet


async def span(receiver, name):
    (found,) = await eventually(lambda: receiver.find(name))
    return found


async def test_a_device_plugins_allocation_is_one_trace_with_its_pod_and_is_charged(core, kubelet, receiver):
    await core.watch(receiver.grpc_endpoint, driver="device-plugin")
    pod = kubelet.run("train")
    await kubelet.allocate(*ids(1, 3))
    await kubelet.call("PreStartContainer", device_plugin_pb2.DeviceIds(ids=ids(1, 3)))
    kubelet.holders["train"] = ids(1, 3)
    call, container, bind = [
        await span(receiver, n) for n in ("Allocate", "allocateContainer", "npu.pod.bind")
    ]
    assert (call.parent_id, container.parent_id, bind.parent_id) == (None, call.span_id, container.span_id)
    assert call.trace_id == container.trace_id == bind.trace_id
    assert container.attributes["npu.resource.name"] == WHOLE
    assert list(container.attributes["npu.device.bus_ids"]) == ["0000:09:00.0", "0000:19:00.0"]
    identity = [bind.attributes[f"k8s.{key}"] for key in ("namespace.name", "pod.name", "container.name")]
    assert identity == ["default", "train", "main"]

    core.simulate(chips={"1": {"processes": [{"pid": 7, "memory": 1024, "podUid": pod["metadata"]["uid"]}]}})
    tenant = {"namespace": "default", "claim": "train/main"}
    used = {"npu-1": 2**30, "npu-3": 0}
    await eventually(lambda: core.page().by("npu_claim_memory_used_bytes", "device", **tenant) == used)
    assert core.page().value("npu_claim_info", device="npu-1", api="device-plugin", trace_id=call.trace_id)
    await eventually(lambda: core.page().value("npu_allocated_device_seconds_total", namespace="default"))
    await core.tracer.tick()

    core.simulate(chips={})
    core.api.delete("pods", "train", "default")
    kubelet.holders.clear()
    release = await span(receiver, "npu.unprepare")
    assert [(link["trace_id"], link["span_id"]) for link in release.links] == [(call.trace_id, call.span_id)]
    assert release.attributes["npu.claim.peak_memory_bytes"] == 2**30
    assert core.counts() == {(kind, "full", "success"): 1 for kind in ("allocate", "bind", "unprepare")}
    assert not core.page().series("npu_claim_info")
    (shown,) = (allocations.summary(each, core.tracer) for each in core.tracer.recent())
    assert (shown["pods"], shown["state"], shown["attempts"]) == (["train"], "released", 1)


async def test_a_refused_allocate_fails_both_its_spans_and_is_counted(core, kubelet, receiver):
    await core.watch(receiver.grpc_endpoint, driver="device-plugin")
    with pytest.raises(grpc.aio.AioRpcError):
        await kubelet.allocate(*ids(9))
    call, container = await span(receiver, "Allocate"), await span(receiver, "allocateContainer")
    assert (container.trace_id, container.parent_id) == (call.trace_id, call.span_id)
    assert call.error == container.error == f"this node has no {WHOLE} with id Ascend910-9"
    assert call.attributes["rpc.response.status_code"] == "INVALID_ARGUMENT"
    assert core.counts() == {("allocate", "none", "error"): 1}


async def test_an_eviction_and_the_reset_after_it_are_traced_and_counted(core, receiver):
    core.simulate(model="300I-Duo", count=4)
    await core.watch(receiver.grpc_endpoint, evict_from_failed=True, reset_failed=True)
    claim = await core.hold("train", 0)
    core.run(claim)
    root = await span(receiver, "npu.allocation")
    core.simulate(chips={"0": {"health": "critical", "faultCodes": ["80E18005"], "resetCures": True}})
    eviction = await span(receiver, "npu.evict")
    assert (eviction.error, eviction.parent_id, eviction.attributes["k8s.pod.name"]) == (None, None, "train")
    assert [(link["trace_id"], link["span_id"]) for link in eviction.links] == [(root.trace_id, root.span_id)]
    await core.unprepare(claim)
    reset = await span(receiver, "npu.reset")
    assert (reset.error, reset.attributes["npu.reset.attempt"]) == (None, 1)
    assert list(reset.attributes["npu.device.names"]) == ["npu-0", "npu-1"]
    done = {(kind, "full", "success"): 1 for kind in ("prepare", "evict", "unprepare")}
    assert core.counts() == done | {("reset", "none", "success"): 1}
    assert core.page().value("npu_driver_operation_duration_seconds_count", operation="reset") == 1
