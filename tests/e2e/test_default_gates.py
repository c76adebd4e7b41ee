"""A cluster as Kubernetes 1.34 comes: no consumable capacity and no device taints."""

import pytest

from tests.support import cluster as clusters
from tests.support import real_node, simulation
from tests.support.real_node import until


def test_the_gate_is_named_and_a_sick_chip_leaves_the_slice():
    if obstacle := real_node.obstacle():
        pytest.skip(obstacle)
    with clusters.running(api_only=True, gates="DRAConsumableCapacity=false") as cluster:
        cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": clusters.NODE}})
        scenario = cluster.scratch("scenario.json")
        chips = simulation.write_scenario(scenario, count=3, chips={"1": {"health": "alarm"}})
        driver = cluster.serve("--simulate", chips, modes={2: "soft"}, ready=False)
        until(lambda: list(cluster.published()) == ["npu-0"], "the usable chip alone")
        assert "feature gate DRAConsumableCapacity is off" in driver.log
        until(lambda: "DRADeviceTaints" in " ".join(cluster.events(clusters.NODE)), "the Event")
        simulation.write_scenario(scenario, count=3)
        until(lambda: list(cluster.published()) == ["npu-0", "npu-1"], "its return")
        cluster.stop_processes()
