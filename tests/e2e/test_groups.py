"""Jobs whose ranks talk and checkpoint, on three real kubelets. The controller has the chart's rights."""

import json

import pytest

from dra.model.groups import GROUP_LABEL, PLACEMENT_GATE
from tests.support.manifests import BUSYBOX, IDLE
from tests.support.real_node import until
from tests.support.training import FAULT, Rig, Training

EVICTION = '{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "serve-1"}}'


@pytest.fixture
def rig(cluster, receiver):
    made = Rig(cluster, receiver.environment)
    yield made
    assert "Traceback" not in made.controller.log
    assert "forbidden" not in made.controller.log


@pytest.mark.timeout(300)
def test_a_job_lands_in_one_domain_and_survives_a_chip_even_if_the_controller_is_killed(
    cluster, rig, receiver
):
    rig.set_rack("node-1", "other")
    job = Training(cluster, "chip")
    assert job.trains(1) == ["node-2", "node-3"]
    rig.set_rack("node-1", "main")
    rig.set_chip("node-2", FAULT)
    assert job.trains(2) == ["node-1", "node-3"]
    assert rig.metrics.value("npu_group_restarts_total", group="chip") == 1
    assert rig.metrics.value("npu_group_lost_device_seconds_total", group="chip") > 20  # the Job waits 10 s
    recovery = receiver.wait_for("npu.group.recovery", {"npu.group.name": "chip"})
    allocation = receiver.wait_for("npu.allocation", {"k8s.pod.name": job.status["members"][0]["pod"]})
    assert (allocation.trace_id, allocation.span_id) in [
        (e["trace_id"], e["span_id"]) for e in recovery.links
    ]
    assert len(recovery.links) == 4
    assert "Job/chip   Running   2      2         true    1" in cluster.kubectl("get", "npugroups")
    rig.set_chip("node-2", {})
    job.ends_exactly()
    cluster.delete("Job", "chip")
    until(lambda: not cluster.list("NpuGroup"), "the group to go with its Job")
    assert not rig.metrics.samples("npu_group_phase")

    rig.set_rack("node-2", "other")
    rig.set_rack("node-3", "third")
    job = Training(cluster, "killed")
    until(lambda: job.status.get("reason") == "NoDomain", "the group to wait")
    rig.kill_controller()
    rig.set_rack("node-3", "main")
    job.reach(1, "Starting", "Running")
    rig.kill_controller()
    assert job.trains(1) == ["node-1", "node-3"]
    rig.kill_controller()
    rig.set_rack("node-2", "main")
    rig.set_chip("node-3", FAULT)
    until(lambda: job.status["restarts"] == 1, "the eviction to be decided", period=0.02)
    rig.kill_controller()
    job.reach(2, "Pending", "Starting")
    rig.kill_controller()
    job.reach(2, "Starting", "Running")
    rig.kill_controller()
    assert job.trains(2) == ["node-1", "node-2"]
    job.ends_exactly()
    assert job.status["restarts"] == 1


@pytest.mark.timeout(300)
def test_two_jobs_take_turns_and_jobs_survive_a_lost_node_or_shrink(cluster, rig):
    pair = [Training(cluster, name, steps=4) for name in ("first", "second")]
    for job in pair:
        job.ends_exactly()
    assert not any("GroupRestarting" in each for job in pair for each in cluster.events(job.name))

    rig.set_rack("node-1", "other")
    job = Training(cluster, "lost")
    assert job.trains(1) == ["node-2", "node-3"]
    rig.set_rack("node-1", "main")
    cluster.lose_node("node-3")
    assert job.trains(2) == ["node-1", "node-2"]
    job.ends_exactly()

    job = Training(cluster, "elastic", min_size="1")
    assert job.trains(1) == ["node-1", "node-2"]
    rig.set_chip("node-1", FAULT)
    assert job.trains(2) == ["node-2"]
    assert (job.status["shrunkFrom"], cluster.get("Job", "elastic")["spec"]["completions"]) == (2, 1)
    job.ends_exactly(ranks=1)


@pytest.mark.timeout(300)
def test_the_charts_controller_serves_a_stateful_set_under_the_device_plugin(bare_cluster, release):
    cluster, scenario = bare_cluster, {"nodes": ["node-1"], "chips": "910B4:4"}
    controller = {"enabled": True, "hostNetwork": True}
    release.set("helm", driver="device-plugin", simulation=scenario, controller=controller)
    main = {
        "name": "main",
        "image": BUSYBOX,
        "command": ["/run/npu-observe/group/run", "sh", "-c", f"echo rank $NODE_RANK of $WORLD_SIZE; {IDLE}"],
        "resources": {"limits": {"huawei.com/Ascend910": 2}},
    }
    pod = {"hostNetwork": True, "schedulingGates": [{"name": PLACEMENT_GATE}], "containers": [main]}
    labels = {GROUP_LABEL: "serve"}
    spec = {"replicas": 2, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod}
    cluster.apply(
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "serve"}, "spec": spec}
    )
    for rank in "01":
        cluster.wait_running(f"serve-{rank}")
        assert until(
            lambda rank=rank: cluster.kubectl("logs", f"serve-{rank}").endswith(f"rank {rank} of 4\n"), "run"
        )

    def ranks_in_top():
        chips = json.loads(cluster.cli("top", "--group=serve", "--json").stdout)["chips"]
        return [chip["rank"] for chip in chips if chip["utilization_mean_ratio"] is not None]

    until(lambda: ranks_in_top() == [0, 0, 1, 1], "top to show every chip")
    cluster.kubectl(
        "create", "--raw=/api/v1/namespaces/default/pods/serve-1/eviction", "-f", "-", input=EVICTION
    )
    keys = ("phase", "attempt", "rankTableComplete")
    until(
        lambda: [cluster.get("NpuGroup", "serve")["status"][key] for key in keys] == ["Running", 2, True],
        "a restart",
    )
    assert any(each.startswith("GroupRestarting: evicting 2 pods") for each in cluster.events("serve"))
