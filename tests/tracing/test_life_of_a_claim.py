import dataclasses

import pytest

from dra.model.claims import ClaimRef, PodRef
from dra.model.pods import Container
from dra.model.reports import Operation, OperationKind
from dra.util.errors import HardwareError, RefusedError, UserError
from npu_observe import __version__
from npu_observe.tracing import ids
from tests.support import traced
from tests.support.traced import GIB, SECOND, T0

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def one(receiver, name):
    (span,) = receiver.find(name)
    return span


def seconds(span):
    return (span.start_ns - T0 * SECOND) / SECOND, (span.end_ns - T0 * SECOND) / SECOND


async def test_one_trace_runs_from_the_request_to_the_containers(start, clock, receiver):
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.pod(claim))
    tracer.observe(traced.prepare(clock, claim))
    clock.advance(5)
    tracer.observe(traced.pod(claim, T0 + 4, traceparent=TRACEPARENT, job="resnet"))
    await tracer.stop()

    spans = receiver.find(trace_id=claim.ref.uid.replace("-", ""))
    names = {span.span_id: span.name for span in spans}
    assert sorted((span.name, names.get(span.parent_id)) for span in spans) == [
        ("npu.allocation", None),
        ("npu.cdi.write", "npu.prepare"),
        ("npu.checkpoint.write", "npu.prepare"),
        ("npu.claim.fetch", "npu.prepare"),
        ("npu.container.start", "npu.allocation"),
        ("npu.device.allocate", "npu.prepare"),
        ("npu.prepare", "npu.allocation"),
        ("npu.quota.write", "npu.device.allocate"),
        ("npu.schedule", "npu.allocation"),
    ]
    identity = {
        "k8s.namespace.name": "team-a",
        "k8s.pod.name": "train",
        "k8s.pod.uid": claim.pods[0].uid,
        "npu.claim.name": "train-npu",
        "npu.claim.uid": claim.ref.uid,
    }
    assert receiver.find(attributes=identity) == spans
    root = one(receiver, "npu.allocation")
    assert root.attributes == identity | {
        "k8s.job.name": "resnet",
        "npu.allocation.outcome": "running",
        "npu.device.names": ["npu-0"],
        "npu.device.bus_ids": ["0000:c0:00.0"],
        "npu.device.count": 1,
        "npu.mode": "soft",
        "npu.policy": "elastic",
        "npu.quota.core_ratio": 0.5,
        "npu.quota.memory_bytes": 16 * GIB,
        "npu.time.estimated": True,
    }
    assert [f"00-{link['trace_id']}-{link['span_id']}-01" for link in root.links] == [TRACEPARENT]
    resource = {"service.name": "npu-observe", "service.version": __version__, "k8s.node.name": "node-1"}
    assert resource.items() <= root.resource.items()
    assert seconds(root) == (-10, 4)
    assert seconds(one(receiver, "npu.schedule")) == (-10, -2)
    assert seconds(one(receiver, "npu.container.start")) == (0.006, 4)
    estimated = receiver.find(attributes={"npu.time.estimated": True})
    assert {span.name for span in estimated} == {"npu.allocation", "npu.schedule", "npu.container.start"}
    assert not receiver.find(attributes={"npu.time.clamped": True})


async def test_a_call_has_a_server_span_linked_to_each_of_its_claims(start, clock, receiver):
    tracer = await start()
    calls = [traced.prepare(clock, traced.claim()), traced.prepare(clock, traced.claim(), RefusedError("no"))]
    tracer.observe(traced.call(traced.PREPARE, *(call.operations[0] for call in calls)))
    await tracer.stop()

    server = one(receiver, traced.PREPARE)
    assert server.server
    assert server.attributes == {
        "rpc.system.name": "grpc",
        "rpc.method": traced.PREPARE,
        "rpc.status_code": "OK",
        "rpc.response.status_code": "OK",
        "npu.claim.count": 2,
        "npu.claim.failed_count": 1,
    }
    prepares = [(span.trace_id, span.span_id) for span in receiver.find("npu.prepare")]
    assert [(link["trace_id"], link["span_id"]) for link in server.links] == prepares


@pytest.mark.parametrize("skew", [-500, 500])
async def test_times_from_a_skewed_clock_are_clamped_and_marked(start, clock, receiver, skew):
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.prepare(clock, claim))
    clock.advance(3)
    tracer.observe(traced.pod(claim, T0 + skew, created_at=T0 + 400, scheduled_at=T0 + 401))
    await tracer.stop()

    end = 0.006 if skew < 0 else 3.006
    assert seconds(one(receiver, "npu.schedule")) == (0, 0)
    assert seconds(one(receiver, "npu.container.start")) == (0.006, end)
    assert seconds(one(receiver, "npu.allocation")) == (0, end)
    assert len(receiver.find(attributes={"npu.time.clamped": True})) == 2


async def test_the_root_waits_for_every_container_that_uses_the_claim_and_no_other(start, clock, receiver):
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.prepare(clock, claim))
    first, bystander = traced.container(claim, "first", T0 + 1), Container(name="proxy")
    for second in (None, T0 + 7):
        clock.advance(5)
        containers = (first, traced.container(claim, "second", second), bystander)
        tracer.observe(traced.pod(claim, containers=containers))
    await tracer.stop()

    starts = receiver.find("npu.container.start")
    assert {span.attributes["k8s.container.name"]: seconds(span)[1] for span in starts} == {
        "first": 1,
        "second": 7,
    }
    assert seconds(one(receiver, "npu.allocation")) == (-10, 7)


async def test_an_init_container_has_one_span_and_is_not_booked_to_the_others(start, clock, receiver):
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.prepare(clock, claim))
    init = Container(name="weights", init=True, started_at=T0 + 1, finished_at=T0 + 16)
    clock.advance(20)
    for second in (None, T0 + 19):
        users = (traced.container(claim, "first", T0 + 18), traced.container(claim, "second", second))
        tracer.observe(traced.pod(claim, containers=(init, *users)))
    await tracer.stop()

    assert seconds(one(receiver, "npu.container.init")) == (1, 16)
    assert sorted(map(seconds, receiver.find("npu.container.start"))) == [(16, 18), (16, 19)]
    assert not [span for span in receiver.find() if not span.name.startswith(("npu.", "k8s."))]


async def test_the_root_ends_after_a_minute_and_a_late_container_still_joins_it(start, clock, receiver):
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.pod(claim))
    tracer.observe(traced.prepare(clock, claim))
    for wait, outcome in ((59, "open"), (2, "timeout")):
        clock.advance(wait)
        await tracer.tick()
        assert tracer.recent()[0].rebuilt[0].attributes["npu.allocation.outcome"] == outcome
    assert tracer.recent()[0].state == "starting"
    clock.advance(240)
    tracer.observe(traced.pod(claim, T0 + 300))
    tracer.observe(traced.pod(claim, T0 + 300, phase="Running"))
    await tracer.stop()

    root, late = one(receiver, "npu.allocation"), one(receiver, "npu.container.start")
    assert seconds(root) == (-10, 60)
    assert (late.parent_id, seconds(late)) == (root.span_id, (0.006, 300))
    assert tracer.recent()[0].state == "held"


async def test_every_attempt_joins_one_root_and_records_its_error(start, clock, receiver):
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.pod(claim))
    tracer.observe(traced.unfetched(clock, claim, UserError("the API server is down")))
    tracer.observe(traced.prepare(clock, claim, KeyError("bug \udcff")))
    tracer.observe(traced.prepare(clock, claim, RefusedError("npu-0 is held by \udcff")))
    clock.advance(70)
    await tracer.tick()
    tracer.observe(traced.prepare(clock, dataclasses.replace(claim, prepared_at=clock.seconds + 0.004)))
    clock.advance(3)
    tracer.observe(traced.pod(claim, T0 + 72))
    await tracer.stop()

    root, attempts = one(receiver, "npu.allocation"), receiver.find("npu.prepare")
    assert {(span.trace_id, span.parent_id) for span in attempts} == {(claim.trace_id, root.span_id)}
    assert [span.attributes.get("error.type") for span in attempts] == [
        "UserError",
        "KeyError",
        "RefusedError",
        None,
    ]
    assert attempts[0].error == "the API server is down"
    assert attempts[0].attributes["k8s.pod.name"] == "train"
    stacks = ["exception.stacktrace" in span.events[0]["attributes"] for span in attempts[:3]]
    assert stacks == [False, True, False]
    assert (root.error, root.attributes["npu.allocation.outcome"]) == ("npu-0 is held by \\udcff", "failed")
    assert seconds(one(receiver, "npu.container.start"))[1] == 72


async def test_an_old_standalone_claim_is_not_taken_for_a_long_wait(start, clock, receiver):
    tracer = await start()
    claim = traced.claim(from_template=False, created_at=T0 - 86400)
    tracer.observe(traced.prepare(clock, claim))
    tracer.observe(traced.unprepare(clock, claim))
    await tracer.stop()

    root = one(receiver, "npu.allocation")
    assert (seconds(root)[0], root.attributes["npu.allocation.outcome"]) == (0, "released")
    assert not receiver.find("npu.schedule")


async def test_release_is_a_linked_trace_with_time_held_and_peak_memory(start, clock, receiver):
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.prepare(clock, claim))
    for used in (2 * GIB, 9 * GIB, None, 4 * GIB):
        clock.advance(900)
        tracer.observe(traced.node(clock, [claim], used_bytes=used))
        await tracer.tick()
    tracer.observe(traced.node(clock))
    await tracer.tick()
    report = traced.unprepare(clock, claim)
    tracer.observe(report)
    await tracer.stop()

    root, release = one(receiver, "npu.allocation"), one(receiver, "npu.unprepare")
    assert release.trace_id == ids.trace_id_of(report.operations[0]) != root.trace_id
    assert release.parent_id is None
    assert [(link["trace_id"], link["span_id"]) for link in release.links] == [(root.trace_id, root.span_id)]
    assert release.attributes["npu.claim.held_seconds"] == 3600.002
    assert release.attributes["npu.claim.peak_memory_bytes"] == 9 * GIB
    assert "npu.claim.peak_memory_partial" not in release.attributes
    assert release.attributes["k8s.pod.name"] == "train"


async def test_a_peak_that_was_not_seen_is_absent_and_one_seen_in_part_says_so(start, clock, receiver):
    tracer = await start()
    older, brief = traced.claim("older", prepared_at=T0 - 100), traced.claim("brief")
    tracer.observe(traced.node(clock, [older], used_bytes=GIB))
    await tracer.tick()
    tracer.observe(traced.unprepare(clock, older))
    tracer.observe(traced.unprepare(clock, brief))
    await tracer.stop()

    first, second = receiver.find("npu.unprepare")
    assert first.attributes["npu.claim.peak_memory_partial"] is True
    assert "npu.claim.peak_memory_bytes" not in second.attributes


async def test_releasing_a_claim_that_never_prepared_ends_its_root(start, clock, receiver):
    tracer, claim = await start(), traced.claim(trace_id="ab" * 16, from_template=False)
    tracer.observe(traced.prepare(clock, claim, RefusedError("no")))
    for _ in range(2):
        tracer.observe(Operation(OperationKind.UNPREPARE, traced.step(clock, "unprepare"), claim.ref))
    await tracer.stop()

    first, repeated = receiver.find("npu.unprepare")
    assert first.links[0]["span_id"] == one(receiver, "npu.allocation").span_id
    assert "npu.claim.held_seconds" not in first.attributes
    assert repeated.links == []
    (entry,) = tracer.recent()
    assert (entry.trace_id, entry.state, entry.failure.message) == (claim.trace_id, "abandoned", "no")


async def test_another_drivers_claim_is_traced_from_what_the_api_shows(start, clock, receiver):
    tracer, claim = await start(), traced.claim(foreign=True, prepared_at=T0 + 3)
    clock.advance(1000)
    tracer.observe(traced.pod(claim, T0 + 3))
    tracer.observe(traced.operation(clock, OperationKind.ADOPT, claim))
    tracer.observe(traced.operation(clock, OperationKind.LAPSE, claim))
    await tracer.stop()

    assert {span.name: seconds(span) for span in receiver.find(trace_id=claim.trace_id)} == {
        "npu.allocation": (-10, 3),
        "npu.schedule": (-10, -2),
        "npu.container.start": (-2, 3),
    }
    assert one(receiver, "npu.unprepare").attributes["npu.claim.held_seconds"] == 997.001
    assert receiver.find(attributes={"npu.time.estimated": True}) == receiver.spans


async def test_evictions_and_resets_are_traces_of_their_own(start, clock, receiver):
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.operation(clock, OperationKind.EVICT, claim, devices=("npu-0",)))
    tracer.observe(
        traced.operation(clock, OperationKind.RESET, None, HardwareError("-8005"), devices=("npu-0", "npu-9"))
    )
    await tracer.stop()

    evict, reset = one(receiver, "npu.evict"), one(receiver, "npu.reset")
    assert (evict.links[0]["trace_id"], evict.attributes["k8s.pod.name"]) == (claim.trace_id, "train")
    assert (reset.error, reset.attributes["npu.device.names"]) == ("-8005", ["npu-0", "npu-9"])
    assert "npu.device.bus_ids" not in reset.attributes
    assert (evict.parent_id, reset.parent_id) == (None, None)


async def test_the_device_plugins_trace_learns_its_pod_even_after_a_restart(start, clock, receiver):
    tracer = await start()
    claims = [traced.plugin_claim("cd" * 16, "rbln1", group_id=3), traced.plugin_claim("cd" * 16)]
    allocations = [traced.operation(clock, OperationKind.ALLOCATE, claim) for claim in claims]
    tracer.observe(traced.call(traced.ALLOCATE, *allocations))
    await tracer.stop()
    tracer = await start()
    ref = ClaimRef("team-a", "serve/main", claims[0].ref.uid)
    bound = dataclasses.replace(claims[0], ref=ref, pods=(PodRef("serve", ""),))
    tracer.observe(traced.pod(bound, uid="pod-uid"))
    tracer.observe(traced.operation(clock, OperationKind.BIND, bound))
    await tracer.stop()

    root, bind = one(receiver, "Allocate"), one(receiver, "npu.pod.bind")
    first, second = receiver.find("allocateContainer")
    assert receiver.find(trace_id="cd" * 16) == receiver.spans
    assert (root.server, root.parent_id) == (True, None)
    assert root.attributes["npu.resource.name"] == "rebellions.ai/npu"
    assert (first.parent_id, second.parent_id, bind.parent_id) == (root.span_id, root.span_id, first.span_id)
    assert first.attributes["npu.rsd.host_path"] == "/dev/rsd3"
    assert first.attributes["npu.device.bus_ids"] == ["0000:c1:00.0"]
    keys = ("k8s.namespace.name", "k8s.pod.name", "k8s.pod.uid", "k8s.container.name")
    assert [bind.attributes[key] for key in keys] == ["team-a", "serve", "pod-uid", "main"]


async def test_a_failed_allocate_records_its_cause_on_both_spans(start, clock, receiver):
    tracer = await start()
    failed = traced.operation(
        clock, OperationKind.ALLOCATE, traced.plugin_claim("cd" * 16), RefusedError("no rbln0")
    )
    tracer.observe(traced.call(traced.ALLOCATE, failed, status="INVALID_ARGUMENT"))
    await tracer.stop()

    assert {span.name: (span.error, span.attributes["error.type"]) for span in receiver.spans} == {
        "Allocate": ("no rbln0", "INVALID_ARGUMENT"),
        "allocateContainer": ("no rbln0", "RefusedError"),
    }


async def test_a_containers_restart_is_not_taken_for_its_start_up(start, clock, receiver):
    tracer, claim = await start(), traced.claim(foreign=True)
    clock.advance(90000)
    restarted = traced.container(claim, started_at=T0 + 86400, restarted=True)
    tracer.observe(traced.pod(claim, containers=(restarted,)))
    tracer.observe(traced.operation(clock, OperationKind.ADOPT, claim))
    await tracer.stop()

    assert {span.name: seconds(span) for span in receiver.spans} == {
        "npu.allocation": (-10, -2),
        "npu.schedule": (-10, -2),
    }
    assert one(receiver, "npu.allocation").attributes["npu.container.restarted"] is True


async def test_allocating_the_same_devices_again_never_repeats_a_span_id(start, clock, receiver):
    tracer, claim = await start(), traced.plugin_claim("cd" * 16, prepared_at=T0)
    for _ in range(2):
        refused = Operation(
            OperationKind.ALLOCATE, traced.step(clock, "allocate", RefusedError("no")), claim.ref
        )
        tracer.observe(traced.call(traced.ALLOCATE, refused, status="INVALID_ARGUMENT"))
    tracer.observe(traced.call(traced.ALLOCATE, traced.operation(clock, OperationKind.ALLOCATE, claim)))
    restored = traced.operation(clock, OperationKind.ALLOCATE, dataclasses.replace(claim, prepared_at=T0 + 9))
    tracer.observe(traced.call("v1beta1.DevicePlugin/PreStartContainer", restored))
    await tracer.stop()

    known = {span.span_id for span in receiver.spans}
    assert len(known) == len(receiver.spans) == 8
    assert {span.parent_id for span in receiver.spans} <= known | {None}
