import asyncio

import pytest

from dra.kube.client import Client
from dra.node.controllers import reset
from dra.node.kube import own_npunode
from npu_observe.maintenance import drain, target
from tests.node.conftest import site, start  # noqa: F401
from tests.support.node_harness import eventually

NO_RIGHT = 'it is forbidden: User "demo" cannot do this to the resource'


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(own_npunode, "WRITE_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(reset, "LEAST_NOTICE_SECONDS", 0.1)
    monkeypatch.setattr(target, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(drain, "LIST_AGAIN_SECONDS", 0.02)
    monkeypatch.setattr(drain, "EVICT_AGAIN_SECONDS", 0.1)


@pytest.fixture
async def ask():
    """Starts a command as a task, whose `lines` are what it has printed."""
    tasks = []

    def begin(core, verb, *devices, reason="repair", dry_run=False, timeout=20, **options):
        lines = []

        async def run():
            await eventually(lambda: core.npu_node().get("status"))
            async with await Client.connect(core.kubeconfig) as client:
                node = target.MaintenanceTarget(
                    client, core.name, lines.append, dry_run=dry_run, timeout=timeout
                )
                await verb(node, devices, await node.action(reason), **options)
            return lines

        tasks.append(asyncio.create_task(run()))
        tasks[-1].lines = lines
        return tasks[-1]

    yield begin
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
