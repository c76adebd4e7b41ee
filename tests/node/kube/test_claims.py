from aiohttp import web

from dra.node.controllers import claim_gc
from tests.support import odd_objects
from tests.support.node_env import soft
from tests.support.node_harness import eventually

GROUP = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "team", "uid": "group-uid"}


def for_group(core, claim):
    claim["status"]["reservedFor"] = [GROUP]
    return core.api.put("resourceclaims", claim)


async def test_a_groups_claim_is_kept_while_its_pod_is_pending_and_while_it_is_reserved(start, monkeypatch):
    monkeypatch.setattr(claim_gc, "GRACE_SECONDS", 0)
    monkeypatch.setattr(claim_gc, "_RECHECK_SECONDS", 0)
    core = await start({0: "soft"}, scenario={"count": 1})
    claim = for_group(core, core.tenant("a", 0, **soft()))
    assert not (await core.prepare(claim)).error
    assert [pod.name for pod in (await eventually(lambda: core.operations("prepare")))[0].claim.pods] == ["a"]
    core.api.delete("pods", "a", "default")
    core.requests.clear()
    await eventually(lambda: sum(path.endswith("resourceclaims/a") for _, path, _ in core.requests) >= 2)
    assert (set(core.held()), core.notices("ClaimForgotten")) == ({"a"}, [])
    core.api.put("resourceclaims", claim | {"status": claim["status"] | {"reservedFor": None}})
    await eventually(lambda: not core.held())


async def test_a_groups_pod_is_found_even_if_the_watch_lags(start, monkeypatch):
    core = await start({0: "soft"}, scenario={"count": 1})
    monkeypatch.setattr(core.api, "_deliver", lambda *_: None)
    core.pod("stranger", {"main": ["other"]})
    assert not (await core.prepare(for_group(core, core.tenant("a", 0, **soft())))).error
    assert [pod.name for pod in (await eventually(lambda: core.operations("prepare")))[0].claim.pods] == ["a"]


async def test_another_drivers_deep_config_is_ignored(start, monkeypatch):
    core = await start(scenario={"count": 2})
    monkeypatch.setattr(
        "aiohttp.web.json_response",
        lambda data, status=200: web.Response(body=odd_objects.encoded(data), status=status),
    )
    ours, foreign = core.tenant("ours", 0), core.tenant("foreign", 1)
    for claim in (ours, foreign):
        opaque = {"driver": "other.example", "parameters": {"a": "@deep-map"}}
        claim["status"]["allocation"]["devices"]["config"] = [{"opaque": opaque}]
    core.run(foreign)
    assert not (await core.prepare(ours)).error
    await eventually(lambda: set(core.held()) == {"ours", "foreign"})
    assert core.node.state().not_alive == ()


async def test_an_event_names_its_chip_in_an_annotation(start):
    core = await start(scenario={"count": 2})
    core.simulate(chips={"1": {"health": "critical"}})
    (event,) = await eventually(lambda: core.events("DeviceUnhealthy"))
    assert event["metadata"]["annotations"] == {"npu-observe.io/device": "npu-1"}
