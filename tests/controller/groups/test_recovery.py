"""From a fault to running again, through the API server."""

import re

import pytest

from dra.model.groups import JOB_INDEX_LABEL


def fields(fleet, group, *names):
    return tuple(fleet.status(group).get(name) for name in names)


async def train(fleet, nodes="abc", size=2, plugin=False, **options):
    fleet.add_nodes(*nodes, plugin=plugin)
    fleet.add_job("train", size, plugin=plugin, **options)
    await fleet.run("train")
    assert fields(fleet, "train", "phase", "attempt") == ("Running", 1)


@pytest.mark.parametrize("plugin", [False, True], ids=["dra", "device-plugin"])
async def test_a_failed_chip_restarts_the_whole_group_elsewhere_though_the_controller_restarts(
    fleet, spans, plugin
):
    await train(fleet, plugin=plugin)
    old = {link.trace_id for link in spans[0].links}
    fleet.change_chip("a", "npu-3", healthy=False, schedulable=False)  # withheld, but its pods may stay
    await fleet.skip()
    assert not fleet.terminating("train")

    fleet.fail_chip("a", "npu-3")
    await fleet.settle()
    assert len(fleet.terminating("train")) == 2
    assert fields(fleet, "train", "phase", "restarts", "rankTableComplete") == ("Recovering", 1, False)
    assert fleet.status("train")["running"] == 0
    await fleet.restart()
    await fleet.skip(100)
    fleet.remove(*fleet.terminating("train"))
    await fleet.restart()
    fleet.make_pods("train")
    await fleet.restart()
    await fleet.run("train")

    assert fleet.nodes_of("train") == ["b", "c"]
    assert fields(fleet, "train", "phase", "restarts", "attempt", "rankTableComplete") == (
        "Running",
        1,
        2,
        True,
    )
    message = "evicting 2 pods (restart 1 of 3): npu-3 on a, of rank 0, has failed: fault 80E01801"
    assert [each for each in fleet.events() if each[0] == "GroupRestarting"] == [("GroupRestarting", message)]
    (root,) = (each for each in spans if each.name == "npu.group.recovery")
    seconds = (root.end_ns - root.start_ns) / 1e9
    lost = float(re.search(r"npu_group_lost_device_seconds_total{.*} (.*)", fleet.page())[1])
    assert seconds > 100
    assert lost == pytest.approx(16 * seconds, abs=0.1)
    assert {link.trace_id for link in root.links if link.relation == "evicted claim"} == old
    assert len({link.trace_id for link in root.links if link.relation == "claim"} - old) == 2
    children = [each for each in spans if each.trace_id == root.trace_id and each is not root]
    assert {each.name.rpartition(".")[2] for each in children} == {
        "evict",
        "wait_for_pods",
        "place",
        "member",
    }
    assert all(root.start_ns <= each.start_ns <= each.end_ns <= root.end_ns for each in children)


async def test_a_rank_that_dies_before_the_fault_is_known_still_restarts_its_peers(fleet):
    await train(fleet)
    first = fleet.pods("train")[0]["metadata"]["name"]
    fleet.patch("pods", first, {"status": {"phase": "Failed"}})
    fleet.patch("resourceclaims", first, {"status": None})
    await fleet.skip()
    assert fields(fleet, "train", "rankTableComplete", "message") == (False, "there is no pod for rank 0")
    assert not fleet.terminating("train")
    fleet.fail_chip("a")
    await fleet.settle()
    assert len(fleet.terminating("train")) == 1


@pytest.mark.parametrize("budget", [0, 1])
async def test_the_restart_budget_holds(fleet, budget):
    await train(fleet, nodes="abcd", max_restarts=str(budget))
    for _ in range(budget):
        fleet.fail_chip(fleet.nodes_of("train")[0])
        await fleet.replace_evicted("train")
    fleet.fail_chip(fleet.nodes_of("train")[0])
    await fleet.skip(1000)
    assert not fleet.terminating("train")
    assert fields(fleet, "train", "restarts", "reason") == (budget, "RestartsExhausted")
    assert f"{budget} of the {budget} restarts" in dict(fleet.events("Job"))["RestartsExhausted"]


async def test_past_the_budget_a_pod_that_the_daemon_evicts_is_replaced_beside_its_peers(fleet):
    await train(fleet, max_restarts="0")
    fleet.fail_chip("a")
    evicted, peer = fleet.pods("train")
    status = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}
    change = {"metadata": {"deletionTimestamp": fleet.stamp(30)}, "status": status}
    fleet.patch("pods", evicted["metadata"]["name"], change)
    await fleet.replace_evicted("train")
    assert (fleet.nodes_of("train"), fleet.pods("train")[1]) == (["c", "b"], peer)
    assert fields(fleet, "train", "phase", "restarts", "rankTableComplete") == ("Running", 0, True)


async def test_an_evicted_group_has_its_whole_grace_period_to_save(fleet):
    await train(fleet, spec={"terminationGracePeriodSeconds": 300})
    plain, options = fleet.api.intercept, []

    async def noted(request):
        options.append(list((await request.json())["deleteOptions"]))
        return plain(request)

    fleet.api.intercept = lambda request: (noted if request.path.endswith("/eviction") else plain)(request)
    fleet.fail_chip("a")
    await fleet.skip(100)
    await fleet.restart()
    await fleet.skip(199)
    sent = [each for each in fleet.writes() if "/pods/" in each.path][2:]  # after the two releases
    assert [each.path.rpartition("/")[2] for each in sent] == ["eviction"] * 2
    assert options == [["preconditions"]] * 2
    assert (len(fleet.terminating("train")), fleet.status("train")["phase"]) == (2, "Recovering")


@pytest.mark.parametrize("fleet", [{"breaker_restarts": 2}], indirect=True)
async def test_the_breaker_stops_groups_that_fail_together_and_closes_by_itself(fleet):
    fleet.add_nodes("a")
    for number in range(4):
        fleet.add_job(f"job{number}", 1, chips=1)
        await fleet.run(f"job{number}")
    await fleet.stop()
    for number in range(4):
        fleet.fail_chip("a", f"npu-{number}")

    def evicted():
        return sum(len(fleet.terminating(f"job{number}")) for number in range(4))

    await fleet.start()
    await fleet.restart()
    await fleet.skip(500)
    assert evicted() == 2
    assert "npu_group_breaker_open{} 1" in fleet.page()
    await fleet.skip(101)
    assert evicted() == 4


async def test_no_group_is_restarted_while_most_nodes_are_not_ready(fleet):
    await train(fleet, nodes="abcd")
    for node in "abc":
        fleet.set_ready(node, "Unknown")
    await fleet.skip(100)
    assert fleet.status("train")["reason"] == "BreakerOpen"
    assert not fleet.terminating("train")


@pytest.mark.parametrize(
    ("fleet", "phase"), [({}, "Failed"), ({"keep_lost_pods": True}, "Running")], indirect=["fleet"]
)
async def test_a_lost_nodes_pod_is_failed_so_that_its_owner_replaces_it(fleet, phase):
    await train(fleet)
    fleet.set_ready("a", "Unknown")
    await fleet.skip(20)
    fleet.set_ready("a", "True")
    await fleet.skip(20)
    fleet.set_ready("a", "Unknown")
    await fleet.skip(20)
    assert not fleet.terminating("train")
    await fleet.skip(11)
    assert [pod["status"]["phase"] for pod in fleet.terminating("train")] == ["Running", "Running"]
    await fleet.skip(31)
    assert [pod["status"]["phase"] for pod in fleet.terminating("train")] == [phase, "Running"]
    await fleet.replace_evicted("train")
    assert fleet.nodes_of("train") == ["b", "c"]


async def test_a_deleted_node_is_lost_at_once(fleet):
    await train(fleet)
    fleet.api.delete("nodes", "b")
    await fleet.settle()
    assert "node b of rank 1 was deleted" in dict(fleet.events())["GroupRestarting"]


async def test_a_disruption_budget_is_named_and_waited_for(fleet):
    await train(fleet)
    fleet.blocked_evictions = True
    fleet.fail_chip("a")
    await fleet.skip()
    assert "disruption budget; let the budget allow all" in fleet.status("train")["message"]
    fleet.blocked_evictions = False
    await fleet.skip(10)
    assert len(fleet.terminating("train")) == 2
    assert fields(fleet, "train", "reason", "restarts") == ("ChipFailed", 1)


async def test_an_elastic_job_shrinks_to_whole_blocks_rather_than_wait(fleet):
    fleet.add_nodes(*"abcd", labels={"switch": "s"})
    await train(fleet, nodes="", size=4, min_size="1", topology="switch=2")
    fleet.fail_chip("a")
    await fleet.replace_evicted("train")
    assert fleet.get("jobs", "train")["spec"]["completions"] == 4
    await fleet.skip(15)
    spec = fleet.get("jobs", "train")["spec"]
    assert (spec["completions"], spec["parallelism"]) == (2, 2)
    fleet.make_pods("train")
    await fleet.run("train")
    assert fields(fleet, "train", "phase", "size", "shrunkFrom", "rankTableComplete") == (
        "Running",
        2,
        4,
        True,
    )


async def test_a_recovering_group_keeps_its_nodes_from_a_later_group_for_a_while(fleet):
    await train(fleet, nodes="ab")
    fleet.add_job("later", 1)
    fleet.fail_chip("a")
    await fleet.settle()
    fleet.remove(*fleet.terminating("train"))
    await fleet.skip(100)
    assert fleet.nodes_of("later") == [None]
    await fleet.skip(30)
    assert fleet.nodes_of("later") == ["b"]


@pytest.mark.parametrize("budget", [{}, {"max_restarts": "0"}])
async def test_a_group_that_lost_its_chips_to_another_pod_is_placed_again(fleet, spans, budget):
    fleet.add_nodes("a", "b", "c")
    fleet.add_job("train", 2, **budget)
    await fleet.settle()
    fleet.bind(fleet.add_pod("quicker", chips=1), "b")
    await fleet.run("train")
    assert fields(fleet, "train", "reason") == ("WaitingForScheduler",)
    assert not fleet.terminating("train")
    await fleet.skip(30)
    await fleet.replace_evicted("train")
    assert fleet.nodes_of("train") == ["a", "c"]
    assert fields(fleet, "train", "phase", "restarts", "lostDeviceSeconds") == ("Running", 0, 0)
    assert [each.name for each in spans if each.parent_id is None] == ["npu.group.start"]


async def test_a_pod_that_crashed_is_replaced_beside_its_peers_or_else_they_all_move(fleet):
    fleet.add_nodes("b", "c", labels={"rack": "one"})
    await train(fleet, nodes="", topology="rack")
    fleet.add_nodes("a", labels={"rack": "two"})
    fleet.remove(fleet.pods("train")[1])
    fleet.make_pods("train")
    await fleet.run("train")
    assert fleet.nodes_of("train") == ["b", "c"]
    assert fields(fleet, "train", "phase", "attempt", "restarts") == ("Running", 2, 0)

    fleet.add_nodes("d", labels={"rack": "two"})
    fleet.remove(fleet.pods("train")[1])
    fleet.bind(fleet.add_pod("quicker", chips=1), "c")
    await fleet.settle()
    fleet.make_pods("train")
    await fleet.skip()
    assert fleet.nodes_of("train") == ["b", None]
    await fleet.skip(30)
    await fleet.replace_evicted("train")
    assert fleet.nodes_of("train") == ["a", "d"]


async def test_a_drained_rank_takes_its_peers_along_and_counts_only_if_a_fault_was_behind_it(fleet):
    await train(fleet)
    evicted = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}
    change = {"metadata": {"deletionTimestamp": fleet.stamp(30)}, "status": evicted}
    fleet.patch("pods", fleet.pods("train")[0]["metadata"]["name"], change)
    await fleet.settle()
    assert len(fleet.terminating("train")) == 2
    assert fields(fleet, "train", "reason", "restarts") == ("MemberEvicted", 0)
    fleet.fail_chip("a")
    await fleet.skip()
    assert fields(fleet, "train", "reason", "restarts") == ("ChipFailed", 1)


async def test_pods_that_would_not_be_made_again_are_not_evicted(fleet):
    await train(fleet)
    fleet.add_pod("bare-0", {JOB_INDEX_LABEL: "0"}, group="bare", group_size="1")
    await fleet.run("bare")
    fleet.patch("pods", fleet.pods("train")[0]["metadata"]["name"], {"status": {"phase": "Succeeded"}})
    await fleet.settle()
    assert fleet.status("train")["rankTableComplete"]
    for node in "bc":
        fleet.fail_chip(node)
    await fleet.skip()
    assert [fleet.status(name)["reason"] for name in ("train", "bare")] == ["RankCompleted", "NoOwner"]
    assert not [each for each in fleet.writes() if "eviction" in each.path]


async def test_a_suspended_or_finished_job_waits_for_nothing(fleet):
    await train(fleet)
    fleet.patch("jobs", "train", {"spec": {"suspend": True}})
    await fleet.settle()
    fleet.remove(*fleet.pods("train"))
    fleet.fail_chip("a")
    await fleet.skip(100)
    assert fields(fleet, "train", "phase", "waitingSince") == ("Suspended", None)
    fleet.patch("jobs", "train", {"spec": {"suspend": False}})
    fleet.make_pods("train")
    await fleet.run("train")
    assert fields(fleet, "train", "phase", "attempt", "restarts") == ("Running", 2, 0)
    fleet.patch("jobs", "train", {"status": {"conditions": [{"type": "Complete", "status": "True"}]}})
    await fleet.settle()
    assert fleet.status("train")["phase"] == "Succeeded"
    assert "npu_group_member_info" not in fleet.page()
