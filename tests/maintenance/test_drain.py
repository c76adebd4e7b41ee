import pytest
from aiohttp import web

from dra.util.errors import UserError
from npu_observe.demo import objects
from npu_observe.demo.fake_apiserver import refusal
from npu_observe.maintenance import target
from npu_observe.maintenance.cordon import uncordon
from npu_observe.maintenance.drain import drain
from tests.maintenance.conftest import NO_RIGHT
from tests.support.node_harness import eventually

JOB = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "job-uid", "controller": True}
BUDGET = "The disruption budget one needs 1 healthy pods and has 1 currently"


def own(core, claim):
    pod = objects.running(core.pod_of(claim))
    core.api.put("pods", pod | {"metadata": pod["metadata"] | {"ownerReferences": [JOB]}})
    return claim


def pods(core):
    return sorted(name for _, name in core.api.objects["pods"])


def budget(request):
    status = {"message": "Cannot evict pod", "details": {"causes": [{"message": BUDGET}]}}
    return web.json_response(status, status=429) if request.path.endswith("/eviction") else None


async def test_a_drain_waits_for_a_budget_an_outage_and_the_release_and_tells_the_node(start, ask):
    core = await start(scenario={"count": 2})
    claim = own(core, await core.hold("train", 0))
    own(core, await core.hold("bystander", 1))
    assert "evicted pod default/train on npu-0 (1 of 1) (dry run)" in await ask(
        core, drain, "npu-0", force=False, dry_run=True
    )
    assert (pods(core), core.npu_node()["spec"]) == (["bystander", "train"], {})

    core.intercept = budget
    running = ask(core, drain, "npu-0", force=False, reason="RMA 7")
    await eventually(lambda: f"waiting for pod default/train on npu-0: {BUDGET}" in running.lines)
    core.api_down, core.intercept = True, lambda request: None
    await eventually(lambda: "waiting for the API server" in running.lines[-1])
    core.api_down = False
    await eventually(lambda: "to release npu-0 from pod default/train" in running.lines[-1])
    await core.unprepare(claim)

    assert (await running)[-1] == "npu-0 of node-1 drained; 1 pod evicted"
    assert (pods(core), core.taint(0)) == (["bystander"], "cordoned")
    assert core.notices("PodEvicted") == ["evicted pod default/train from npu-0, drained by demo: RMA 7"]
    await eventually(lambda: "Job" in [each["involvedObject"]["kind"] for each in core.events("PodEvicted")])


async def test_a_pod_without_a_controller_needs_force_and_an_unprepared_one_is_found(start, ask):
    core = await start(scenario={"count": 2})
    core.tenant("not-prepared", 1)
    with pytest.raises(UserError, match="no controller would replace pod default/not-prepared; give --force"):
        await ask(core, drain, force=False)
    assert pods(core) == ["not-prepared"]
    assert (await ask(core, drain, force=True, reason=""))[
        -1
    ] == "npu-0, npu-1 of node-1 drained; 1 pod evicted"
    await eventually(lambda: core.notices("PodEvicted"))
    assert core.notices("PodEvicted")[0].endswith("from npu-1, drained by demo: repair")


async def test_a_replacement_that_returns_is_named_and_an_uncordon_ends_the_drain(start, ask):
    core = await start(scenario={"count": 1})
    own(core, await core.hold("first", 0))
    running = ask(core, drain, force=False)
    await eventually(lambda: not pods(core))
    own(core, core.tenant("second", 0))
    await eventually(lambda: any("second on npu-0, which came in spite of" in each for each in running.lines))
    core.api.delete("pods", "second", "default")
    with pytest.raises(UserError, match=r"gave up after 0\.3 s of waiting for .*release npu-0"):
        await ask(core, drain, force=False, timeout=0.3)
    await ask(core, uncordon)
    with pytest.raises(UserError, match="npu-0 was uncordoned during the drain"):
        await running


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (403, "unable to create new content in namespace default because it is being terminated"),
        (400, 'admission webhook "guard" denied the request'),
    ],
)
async def test_one_refused_eviction_is_waited_for_and_a_missing_right_is_not(start, ask, status, message):
    core = await start(scenario={"count": 2})
    own(core, core.tenant("guarded", 0))
    own(core, core.tenant("other", 1))
    core.intercept = lambda request: refusal(status, message) if "guarded/evict" in request.path else None
    running = ask(core, drain, force=False)
    await eventually(lambda: any(each.startswith("waiting") and message in each for each in running.lines))
    assert pods(core) == ["guarded"]
    core.intercept = lambda request: refusal(403, NO_RIGHT) if request.path.endswith("/eviction") else None
    with pytest.raises(UserError, match="npu-observe-maintainer"):
        await running


async def test_a_server_that_has_just_started_may_refuse_for_a_while(start, ask, monkeypatch):
    core = await start(scenario={"count": 1})
    own(core, await core.hold("train", 0))
    core.intercept = budget
    running = ask(core, drain, force=False)
    await eventually(lambda: any(BUDGET in each for each in running.lines))
    core.api_down = True
    await eventually(lambda: "waiting for the API server" in running.lines[-1])
    core.api_down, core.intercept = False, lambda request: refusal(403, NO_RIGHT)
    await eventually(lambda: running.done() or NO_RIGHT in running.lines[-1])
    assert not running.done()
    monkeypatch.setattr(target, "STARTING_SECONDS", 0)
    with pytest.raises(UserError, match="npu-observe-maintainer"):
        await running


async def test_a_pod_is_found_whose_other_claim_is_not_yet_prepared(start, ask):
    core = await start(scenario={"count": 2})
    pod = core.pod("both", {"main": ["first", "second"]}, "default")
    first, _ = (
        core.claim(name, [pod], [core.result(n)], "full") for n, name in enumerate(("first", "second"))
    )
    assert not (await core.prepare(first)).error
    await eventually(lambda: "both" in str(core.npu_node()))
    assert (await ask(core, drain, "npu-1", force=True))[-1] == "npu-1 of node-1 drained; 1 pod evicted"


async def test_two_drains_of_one_node_report_each_eviction_once(start, ask):
    core = await start(scenario={"count": 3})
    for chip, name in enumerate(("early", "late", "other")):
        own(core, core.tenant(name, chip))
    core.intercept = lambda request: budget(request) if "/late/" in request.path else None
    running = ask(core, drain, "0", "1", force=False)
    await eventually(lambda: core.notices("PodEvicted"))
    await ask(core, drain, "2", force=False)
    await eventually(lambda: len(core.notices("PodEvicted")) == 2)
    core.intercept = lambda request: None
    await running
    await eventually(lambda: "late" in core.notices("PodEvicted")[-1])
    assert len(core.notices("PodEvicted")) == 3
