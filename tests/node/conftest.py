import pytest

from dra.node import agent
from tests.support.node_harness import Core


@pytest.fixture
async def site(monkeypatch):
    """Makes a node's surroundings; `await it.start()` runs the core in them."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(agent, "TICK_SECONDS", 0.05)
    made = []

    async def make(modes=None, **scenario):
        core = Core(modes=modes, **scenario)
        made.append(core)
        await core.api.start(core.kubeconfig)
        return core

    yield make
    for core in made:
        await core.stop()
        await core.api.stop()
        core.remove()


@pytest.fixture
def start(site):
    async def start(modes=None, scenario=None, **options):
        return await (await site(modes, **scenario or {})).start(**options)

    return start
