"""A prepare uses the early copy of a claim only where that cannot be out of date."""

import pytest

from dra.node.kube import claim_prefetch
from npu_observe.demo import objects
from tests.support.node_harness import eventually


def reads(core):
    return sum(path.endswith("resourceclaims/a") for _, path, _ in core.requests)


def pod_in(core):
    return next(iter(core.node.state().pods.values()), None)


async def place(core, change=lambda claim: None):
    """The claim exists before its pod is bound. Returns once the daemon has its copy, on chip 0."""
    pod = objects.with_templates(objects.pod(core.name, "default", "a", {"main": ["a"]}))
    claim = objects.claim("a", [pod], [core.result(0)])
    change(claim)
    core.api.put("resourceclaims", claim)
    core.api.put("pods", pod)
    await eventually(lambda: reads(core))
    await core.sampled(2)
    return pod, claim


def move(core, claim):
    claim["status"]["allocation"] = {"devices": {"results": [core.result(1)]}}
    return core.api.put("resourceclaims", claim)


async def chip_of(core, claim):
    answer = await core.prepare(claim)
    assert not answer.error, answer.error
    return answer.devices[0].device_name


async def test_the_first_prepare_makes_no_request_and_a_second_one_reads_again(start):
    core = await start(scenario={"count": 2})
    _, claim = await place(core)
    assert (await chip_of(core, claim), reads(core)) == ("npu-0", 1)
    await core.unprepare(claim)
    assert (await chip_of(core, move(core, claim)), reads(core)) == ("npu-1", 2)


async def test_a_named_claim_is_not_read_early(start):
    core = await start(scenario={"count": 1})
    core.tenant("a", 0)
    await eventually(lambda: pod_in(core))
    await core.sampled(2)
    assert reads(core) == 0


async def grow_old(core, pod, claim):
    core.clock.skip(claim_prefetch.LIFETIME_SECONDS)


async def delete_the_pod(core, pod, claim):
    core.api.delete("pods", "a", "default")
    await eventually(lambda: not pod_in(core))


async def fail_the_pod(core, pod, claim):
    core.api.put("pods", pod | {"status": pod["status"] | {"phase": "Failed"}})
    await eventually(lambda: pod_in(core).finished)


async def share_the_claim(core, pod, claim):
    core.pod("b", {"main": ["a"]})
    await eventually(lambda: len(core.node.state().pods) == 2)


async def replace_the_claim(core, pod, claim):
    core.api.delete("resourceclaims", "a", "default")
    claim["metadata"]["uid"] = "0" * 8 + claim["metadata"]["uid"][8:]


async def break_the_watch(core, pod, claim):
    core.failing_path = "/api/v1/pods"
    core.api.tell_watchers(b"", "pods")
    await eventually(lambda: not core.node.driver.informers.pods.watch.current)


async def lose_the_bindings_answer(core, pod, claim):
    """The scheduler gives the claim up and says so. Kubelet then restores the condition."""
    failed = {"type": "PodScheduled", "status": "False", "reason": "SchedulerError"}
    core.api.put("pods", pod | {"status": pod["status"] | {"conditions": [failed]}})
    await eventually(lambda: pod_in(core).scheduled_at is None)
    core.api.put("pods", pod)
    await eventually(lambda: pod_in(core).scheduled_at)


@pytest.mark.parametrize(
    "event",
    [
        grow_old,
        delete_the_pod,
        fail_the_pod,
        share_the_claim,
        replace_the_claim,
        break_the_watch,
        lose_the_bindings_answer,
    ],
)
async def test_a_copy_that_could_be_stale_is_not_used(start, event):
    core = await start(scenario={"count": 2})
    pod, claim = await place(core)
    await event(core, pod, claim)
    await core.sampled(2)
    assert await chip_of(core, move(core, claim)) == "npu-1"


@pytest.mark.parametrize(
    "change",
    [
        lambda claim: claim["status"].pop("allocation"),
        lambda claim: claim["status"].update(reservedFor=[]),
        lambda claim: claim["status"]["reservedFor"].append({"resource": "pods", "name": "b", "uid": "b"}),
        lambda claim: claim["metadata"].update(deletionTimestamp="2026-01-01T00:00:00Z"),
    ],
)
async def test_a_copy_that_was_not_reserved_for_that_pod_alone_is_not_used(start, change):
    core = await start(scenario={"count": 2})
    _, claim = await place(core, change)
    assert await chip_of(core, move(core, claim)) == "npu-1"
