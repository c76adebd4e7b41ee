import pytest

from dra.kube.client import Client
from npu_observe.controller.election import LeaderElection
from npu_observe.controller.leader import LeaderClient, NotLeaderError
from npu_observe.demo.fake_apiserver import refusal
from tests.support import fake_api
from tests.support.clocks import ManualClock


@pytest.fixture
async def rig(tmp_path):
    """Two candidates whose wall clocks are a day apart. `skip` moves both."""
    async with fake_api.serving(tmp_path) as api, await Client.connect(api.kubeconfig) as client:
        api.client, api.clocks = client, [ManualClock(2e9), ManualClock(2e9 + 86400)]
        api.pair = [
            LeaderElection(client, "ns", "lease", str(n), 15, each) for n, each in enumerate(api.clocks)
        ]
        api.skip = lambda seconds: [clock.skip(seconds) for clock in api.clocks]
        for each in api.pair:
            await each.attempt()
        yield api


def leaders(rig):
    return [each.is_leader for each in rig.pair]


async def test_a_leader_that_renews_keeps_the_lease(rig):
    for _ in range(10):
        rig.skip(3)
        for each in rig.pair[::-1]:
            await each.attempt()
        assert leaders(rig) == [True, False]
    assert rig.pair[0].term == 1


@pytest.mark.parametrize("how", ["paused", "partitioned", "its Lease is deleted"])
async def test_a_leader_stops_writing_before_another_begins(rig, how):
    first, second = rig.pair
    if how == "its Lease is deleted":
        rig.delete("leases", "lease", "ns")
    history = []
    for _ in range(16):
        rig.skip(1)
        if how == "partitioned":
            rig.intercept = lambda _: refusal(503, "no route")
            await first.attempt()
            rig.intercept = lambda _: None
        await second.attempt()
        history.append(leaders(rig))
    assert history == [[True, False]] * 9 + [[False, False]] * 5 + [[False, True]] * 2
    sent = len(rig.requests)
    with pytest.raises(NotLeaderError):
        await LeaderClient(rig.client, first).write("POST", "/api/v1/namespaces/ns/events", {"metadata": {}})
    assert len(rig.requests) == sent
    await first.attempt()
    assert leaders(rig) == [False, True]


async def test_a_suspended_machine_notices_by_the_wall_clock(rig):
    rig.clocks[0].step(60)
    assert leaders(rig) == [False, False]
    await rig.pair[0].attempt()
    assert rig.pair[0].term == 2


async def test_a_leader_that_resigns_is_followed_at_once(rig):
    await rig.pair[0].resign()
    await rig.pair[1].attempt()
    assert leaders(rig) == [False, True]
    assert rig.objects["leases"]["ns", "lease"]["spec"]["leaseTransitions"] == 1
