import asyncio

import aiohttp
import pytest

from dra.hardware.backend import HardwareOptions
from dra.model.options import NodeOptions
from npu_observe.daemon import main
from npu_observe.settings import Settings, WebOptions


@pytest.fixture
async def daemon(tmp_path):
    settings = Settings(
        node=NodeOptions(node_name="n", driver="none", use_api=False, state_dir=tmp_path),
        hardware=HardwareOptions(backend="simulated", simulate="910B4:1", state_dir=tmp_path),
        web=WebOptions(listen=("127.0.0.1", 0)),
    )
    return main.running(settings)


async def get(web, path):
    async with aiohttp.request("GET", f"http://127.0.0.1:{web.port}{path}") as response:
        return response.status, await response.text()


async def broken():
    raise RuntimeError("a bug")


@pytest.mark.parametrize("part", ["TraceObserver", "Exporter", "WebServer", "NodeAgent"])
async def test_a_dead_loop_of_any_part_fails_both_probes(daemon, monkeypatch, part):
    made, build = [], getattr(main, part)
    monkeypatch.setattr(main, part, lambda *args, **named: made.append(build(*args, **named)) or made[0])
    async with daemon as (_, web):
        assert await get(web, "/healthz") == (200, "ok\n")
        tasks = getattr(made[0], "context", made[0]).tasks
        tasks.keep_running("counting", broken())
        await asyncio.sleep(0)
        for path in ("/healthz", "/readyz", "/readyz?idle=ok"):
            status, text = await get(web, path)
            assert (status, text.splitlines()[0]) == (503, "stopped counting")
        assert "stopped counting" in (await get(web, "/api/v1/node"))[1]


@pytest.mark.parametrize(
    ("loop", "name"),
    [
        ("npu_observe.tracing.observer.TraceObserver._tick_and_log", "tracing"),
        ("npu_observe.web.listener.Listener._sweep", "closing idle HTTP connections"),
    ],
)
async def test_the_tracers_and_the_listeners_own_loops_are_watched(daemon, monkeypatch, loop, name):
    monkeypatch.setattr("npu_observe.tracing.observer.TICK_SECONDS", 1e-6)
    monkeypatch.setattr(loop, lambda _: broken())
    async with daemon as (_, web):
        assert await get(web, "/healthz") == (503, f"stopped {name}\n")
