import re
import subprocess
import sys

import aiohttp
import pytest

from npu_observe.cluster.scheduling.cel import attributes_read
from npu_observe.controller import main, metrics
from npu_observe.controller.groups import metrics as group_metrics
from npu_observe.controller.policy import metrics as policy_metrics
from npu_observe.demo.fake_apiserver import refusal
from npu_observe.metrics.exposition import Family, Form
from tests.support import tools


async def get(controller, path):
    async with aiohttp.request("GET", f"http://127.0.0.1:{controller.web.port}{path}") as response:
        return response.status, await response.text()


async def test_a_standby_is_ready_writes_nothing_and_exports_no_group(fleet):
    fleet.add_nodes("a")
    fleet.add_job("train", 1)
    await fleet.run("train")
    async with main.running(fleet.options, fleet.clock) as standby:
        await fleet.until(lambda: not standby.caches.not_current)
        assert await get(standby, "/readyz") == (200, "ok\n")
        page = (await get(standby, "/metrics"))[1]
        assert "npu_controller_leader{} 0" in page
        assert 'npu_controller_cached_objects{cache="npugroups"} 1' in page
        assert "npu_group_" not in page
        await fleet.stop()
        fleet.add_job("next", 1, chips=0)
        await standby.election.attempt()
        await fleet.until(lambda: fleet.nodes_of("next") == ["a"])


@pytest.mark.parametrize("fleet", [{"start": False}], indirect=True)
async def test_without_a_cache_it_is_not_ready_names_the_cause_and_does_not_lead(fleet):
    fleet.api.intercept = lambda r: refusal(403, "npunodes is forbidden") if "npunodes" in r.path else None
    async with main.running(fleet.options) as controller:
        await fleet.until(
            lambda: len(controller.caches.not_current) == 1 and "403" in controller.caches.not_current[0]
        )
        status, text = await get(controller, "/readyz")
        assert (status, "npunodes is forbidden" in text) == (503, True)
        assert (await get(controller, "/healthz"))[0] == 200
        assert not fleet.api.objects["leases"]


@pytest.mark.parametrize("fleet", [{"start": False}], indirect=True)
async def test_a_cluster_without_dra_is_served(fleet):
    fleet.api.intercept = lambda r: refusal(404, "not found") if "resource.k8s.io" in r.path else None
    fleet.add_nodes("a", plugin=True)
    fleet.add_job("train", 1, plugin=True)
    await fleet.start()
    await fleet.run("train")
    assert fleet.status("train")["rankTableComplete"]


async def test_the_page_passes_promtool_and_every_metric_is_documented(fleet):
    fleet.add_nodes("a")
    for name in ("runs", "waits"):
        fleet.add_job(name, 1)
        await fleet.run(name)
    package = {"version": "2", "path": "/a.run", "sha256": "0" * 64}
    fleet.api.put("npuclusterpolicies", {"metadata": {"name": "cluster"}, "spec": {"driver": package}})
    upgrade = {"state": "Draining", "reason": "WaitingForPods", "since": fleet.stamp()}
    fleet.patch("npunodes", "a", {"status": {"versions": {"driver": "1"}, "upgrade": upgrade}}, "")
    await fleet.settle()
    page = fleet.page()
    families = [
        each
        for m in (metrics, group_metrics, policy_metrics)
        for each in vars(m).values()
        if isinstance(each, Family)
    ]
    docs = "".join(
        (tools.REPOSITORY / f"docs/reference/{name}.md").read_text() for name in ("controller", "upgrades")
    )
    documented = re.findall(r"`(npu_\w+[a-z])`", docs)
    assert set(re.findall(r"# TYPE (npu_\w+)", page)) == {each.name for each in families} == set(documented)
    assert fleet.controller.metrics.scrape(Form(openmetrics=True)).endswith(b"\n# EOF\n")
    done = subprocess.run(
        [tools.require("promtool"), "check", "metrics"], input=page, text=True, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_a_bad_option_is_one_line():
    command = [sys.executable, "-m", "npu_observe", "controller", "--lease-name=My Lease"]
    done = subprocess.run(command, text=True, capture_output=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "'My Lease' is not a Kubernetes name" in done.stderr


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        ('device.driver == "d"', set()),
        ('device.attributes["d.io"].mode == "full" && "type" in device.attributes["d.io"]', {"mode", "type"}),
        ('device.attributes["d.io"]["type"].startsWith("910")', {"type"}),
        ('device.attributes["d.io"].size() > 3', None),
        ('device.attributes["d.io"].exists(k, k == "a")', None),
        ('"ty" + "pe" in device.attributes["d.io"]', None),
        ('cel.bind(a, device.attributes["d.io"], a.mode == "full")', None),
    ],
)
def test_chips_are_told_apart_by_every_attribute_that_a_selector_may_read(expression, names):
    assert attributes_read(expression) == names
