"""The fleet page in a real browser, on the demo's fleet and the real controller."""

import asyncio
import contextlib
import json
import subprocess
import sys

import aiohttp
import pytest

from dra.model.node_status import Availability
from dra.util.tasks import Tasks
from npu_observe.cli.main import main
from npu_observe.controller.options import ControllerOptions
from npu_observe.demo import run_fleet
from npu_observe.demo.fleet import DemoFleet
from npu_observe.web_options import WebOptions
from tests.support.browser import Browser

MARKUP = """"><img src=x onerror="document.title='owned'"><script>alert(1)</script>&amp;"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@contextlib.asynccontextmanager
async def serving(fleet, **web):
    options = ControllerOptions(web=WebOptions(listen=("127.0.0.1", 0), **web))
    async with run_fleet.running(fleet, options) as (port, kubeconfig):
        fleet.kubeconfig = kubeconfig
        yield f"http://127.0.0.1:{port}/"


@pytest.fixture(autouse=True)
def _restore_proxy_variables(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")


def type_filter(browser, text):
    field = "document.getElementById('filter')"
    browser.evaluate(f"{field}.value = {json.dumps(text)}; {field}.dispatchEvent(new Event('input'))")


async def test_the_demos_group_loses_a_chip_and_recovers_on_the_spare_node(browser):
    fleet, tasks = DemoFleet(12, second=0.4), Tasks()

    def watch(url):
        browser.open(url)
        browser.wait_for("#attention", "unhealthy: the chip's health is critical")
        browser.wait_for("#groups", "Running")
        browser.wait_for("#groups", "4 of 4 pods running, 1 restart node-")
        assert "node-05" in browser.texts("#groups")[0]
        browser.wait_for("#groups .tag", "Running")
        count = "document.querySelectorAll('#map .cell{}').length".format
        assert [browser.evaluate(count(each)) for each in ("", ".held.in-group", ".unknown")] == [96, 32, 8]
        assert "count needs 16 devices" in browser.texts("#waiting .entry")[0]
        assert "simulated chips as of" in browser.texts("#identity")[0]
        assert browser.complaints == []
        assert {each.partition(url)[0] for each in browser.requests} == {""}

    async with serving(fleet) as url:
        tasks.spawn("the story", fleet.run())
        try:
            await asyncio.to_thread(watch, url)
        finally:
            await tasks.close()


async def test_behind_a_token_a_large_fleet_is_filtered_and_its_text_stays_text(browser, tmp_path):
    (tmp_path / "token").write_text("sesame")
    fleet = DemoFleet(70)

    def look(url):
        browser.open(url.replace("//", "//ann:sesame@"))
        browser.wait_for("#attention", MARKUP)
        assert (browser.texts("#map.dense .name"), len(browser.texts("#map .node"))) == ([], 70)
        browser.evaluate("document.querySelector('#attention a[href=\"#node-03\"]').click()")
        browser.wait_for("#node h3", "node-03")
        assert MARKUP in browser.texts("#node li")[1]
        browser.evaluate("location.hash = 'node-99'")
        browser.wait_for("#node", "There is no NPU node named node-99.")
        type_filter(browser, "Cordoned")
        assert browser.texts("#map .name") == ["node-03", "node-06"]
        assert browser.texts("#waiting") == ["Nothing matches the filter."]
        assert browser.evaluate("[document.title, document.images.length]") == ["Fleet · npu-observe", 1]
        assert browser.complaints == []
        (tmp_path / "token").write_text("barley")
        browser.wait_for("#outage", "the controller does not accept the token")
        browser.evaluate(
            "document.getElementById('token').value = 'barley'; document.forms[0].requestSubmit()"
        )
        browser.wait_for("#live:not(.stale)")

    async with serving(fleet, token_file=tmp_path / "token") as url:
        fleet.nodes["node-03"].set_state("npu-1", Availability.CORDONED, MARKUP)
        fleet.nodes["node-03"].publish()
        async with aiohttp.ClientSession() as session:
            for path in ("", "api/v1/fleet", "assets/fleet.js"):
                assert (await session.get(url + path)).status == 401
        await asyncio.to_thread(look, url)
        await fleet.api.stop()
        await asyncio.to_thread(
            browser.wait_for, "#outage", "The controller has no current view: cannot reach"
        )
        assert browser.texts("#live.stale")


async def test_the_pages_json_is_that_of_status(capsys):
    fleet = DemoFleet(12)
    async with serving(fleet) as url, aiohttp.ClientSession(headers={"Accept-Encoding": ""}) as session:
        async with asyncio.timeout(20):
            while (answer := await session.get(f"{url}api/v1/fleet")).status == 503:
                await asyncio.sleep(0.05)
        assert "Content-Encoding" not in answer.headers
        served = await answer.json()
        await asyncio.to_thread(main, ["status", "--json", f"--kubeconfig={fleet.kubeconfig}"])
    assert served | {"time": 0} == json.loads(capsys.readouterr().out) | {"time": 0}
    assert (len(served["attention"]), len(served["waiting_pods"])) == (3, 1)


@pytest.mark.parametrize("size", [1, 2, 3])
async def test_the_group_recovers_in_the_smallest_fleets(size):
    fleet, tasks = DemoFleet(size, second=0.05), Tasks()
    async with serving(fleet), asyncio.timeout(30):
        tasks.spawn("the story", fleet.run())
        status = {}
        while not (status.get("phase") == "Running" and status["restarts"]):
            await asyncio.sleep(0.01)
            status = fleet.api.objects["npugroups"].get(("research", "pretrain"), {}).get("status", {})
        await tasks.close()


def test_the_demo_command_greets_and_leaves_nothing_behind(tmp_path):
    command = [
        sys.executable,
        "-m",
        "npu_observe",
        "demo",
        "--nodes=4",
        "--duration=0.5",
        "--listen=127.0.0.1:0",
    ]
    done = subprocess.run(command, env={"TMPDIR": str(tmp_path)}, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "4 made-up nodes" in done.stdout, list(tmp_path.iterdir())) == (0, True, [])
    assert "Traceback" not in done.stderr
