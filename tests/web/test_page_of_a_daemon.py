"""The page of a whole daemon, so that its words are those that the core really gives."""

import asyncio
import contextlib
import re

from dra.hardware.backend import HardwareOptions
from dra.model.options import DriverMode, NodeOptions
from dra.node.controllers import stopped_containers
from npu_observe.daemon.main import running
from npu_observe.settings import Settings, WebOptions
from tests.node.kube.test_taint_rules import rule
from tests.support.container_node import CURABLE


@contextlib.asynccontextmanager
async def page(browser, core, **options):
    """Yields a function that waits for a text, while the daemon's loop runs."""
    places = {"kubelet_dir": core.kubelet_dir, "cdi_dir": core.cdi_dir, "state_dir": core.state_dir}
    settings = Settings(
        node=NodeOptions(node_name=core.name, interval=0.1, link_interval=0, **places, **options),
        hardware=HardwareOptions(backend="simulated", simulate=str(core.scenario), state_dir=core.state_dir),
        web=WebOptions(listen=("127.0.0.1", 0)),
    )
    async with running(settings) as (_, web):
        await asyncio.to_thread(browser.open, f"http://127.0.0.1:{web.port}")
        yield lambda *wanted: asyncio.to_thread(browser.wait_for, *wanted)
        assert browser.complaints == []


async def test_a_cordon_and_a_taint_rule_show_on_their_chips(browser, core):
    core.api.put("devicetaintrules", rule("repair", {"device": "npu-1"}))
    core.api.put("devicetaintrules", rule("by-class", {"device": "npu-2", "deviceClassName": "any"}))
    async with page(browser, core, kubeconfig=core.kubeconfig) as shows:
        await shows(".reason", "DeviceTaintRule repair")
        core.ask(cordons={"npu-3": {"by": "ann", "reason": "new fan", "at": "2026-01-01T00:00:00Z"}})
        await shows(".history summary", "cordoned")
        assert list(zip(browser.texts(".chip h3"), browser.texts(".verdict"), strict=True)) == [
            ("npu-1", "withheld"),
            ("npu-2", "may be withheld"),
            ("npu-3", "cordoned"),
            ("npu-0", "healthy"),
        ]
        assert browser.texts(".reason.warn") == [
            "DeviceTaintRule repair taints it with sre/repair:NoSchedule",
            "DeviceTaintRule by-class may taint it: the daemon cannot evaluate its class or CEL",
            "cordoned by ann: new fan",
        ]


async def test_plain_containers_show_as_such(browser, core, monkeypatch):
    monkeypatch.setattr(stopped_containers, "START_PAUSES", ())
    core.docker.refused_starts = 1
    core.docker.run("chat", 0)
    core.docker.run("embed", 2)
    options = {"use_api": False, "host_root": core.root, "recover_containers": True}
    async with page(browser, core, driver=DriverMode.CONTAINERS, **options) as shows:
        await shows(".tenant", "docker/chat")
        core.simulate(chips={"0": CURABLE})
        await shows(".problem", "could not start it again")
        await shows("#totals dd", "25% to 1 container")
        await shows(".history summary", "container recovery failed")
        assert browser.texts(".tenant .holder") == ["docker/embed"]
        assert browser.texts("p.tenants") == ["No containers"] * 3
        assert browser.texts(".row.head")[0].startswith("Container ")
        words = browser.texts("body")[0] + browser.evaluate("document.querySelector('#filter').placeholder")
        assert not re.search(r"\b(pod|claim)s?\b", words, re.IGNORECASE)
