import asyncio
import json

import pytest

from npu_observe.cli.main import main
from npu_observe.doctor import cluster_checks
from tests.support.node_harness import Core, eventually


@pytest.fixture
async def core(monkeypatch):
    """A node whose daemon has published three chips, and has then stopped."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(cluster_checks, "SETTLE_SECONDS", 0)
    core = Core(modes={1: "soft", 2: "hard"}, count=3)
    await core.api.start(core.kubeconfig)
    core.simulate(chips={"all": {"switchID": "leaf-1"}})
    await core.start(link_interval=0.1)
    await eventually(lambda: all("switchID" in each["attributes"] for each in core.published().values()))
    await core.stop()
    yield core
    await core.api.stop()
    core.remove()


async def slices(core, capsys):
    places = {"state-dir": core.state_dir, "kubelet-dir": core.kubelet_dir, "cdi-dir": core.cdi_dir}
    files = {"kubeconfig": core.kubeconfig, "config": core.config, "simulate": core.scenario}
    flags = [f"--{name}={value}" for name, value in (places | files).items()]
    await asyncio.to_thread(
        main, ["doctor", "--json", f"--node-name={core.name}", f"--host-root={core.root}", *flags]
    )
    checks = json.loads(capsys.readouterr().out)
    return [f"{each['status']}: {each['message']}" for each in checks if each["check"] == "slices"]


async def test_the_stored_slice_is_compared_with_what_the_node_should_offer(core, capsys):
    assert await slices(core, capsys) == ["ok: 3 chips offered"]
    (stored,) = core.api.objects["resourceslices"].values()
    core.simulate(chips={"0": {"health": "critical"}})
    stored["spec"]["devices"][1]["capacity"]["shareCount"]["value"] = "1"
    stored["spec"]["devices"][2]["name"] = "npu-9"
    assert await slices(core, capsys) == [
        "fail: npu-0 cannot be used, but is still offered",
        "warn: npu-1 is offered with other attributes or capacities than it should have",
        "fail: npu-2 can be used, but is not offered",
        "fail: npu-9 cannot be used, but is still offered",
    ]


async def test_without_taints_one_missing_chip_warns_but_an_empty_slice_fails(core, capsys):
    core.stripped = {"taints"}
    (stored,) = core.api.objects["resourceslices"].values()
    stored["spec"]["devices"].pop()
    assert await slices(core, capsys) == ["warn: npu-2 is not offered"]
    stored["spec"]["devices"].clear()
    assert await slices(core, capsys) == [f"fail: npu-{n} can be used, but is not offered" for n in range(3)]
