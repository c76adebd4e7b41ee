import asyncio
from types import SimpleNamespace

import pytest

from dra.kubelet.rpc import RpcRunner
from dra.model.claims import ClaimRef
from dra.model.reports import Operation, OperationKind, RpcCall, Step
from dra.util.tasks import Tasks
from tests.support.node_harness import eventually


async def call(runner, name, until):
    operation = Operation(OperationKind.PREPARE, Step("prepare"), ClaimRef("default", name, name))
    callbacks = []
    context = SimpleNamespace(time_remaining=lambda: None, add_done_callback=callbacks.append)
    await runner.run(RpcCall(name, Step(name)), [operation], lambda *_: until, context)
    for each in callbacks:
        each(context)


@pytest.mark.parametrize("ending", ["answered", "cancelled"])
async def test_reports_wait_for_the_end_of_a_burst_and_keep_their_order(ending):
    reports, done = [], asyncio.Event()
    runner = RpcRunner(Tasks(), reports.append, report_delay=3600)
    slow = asyncio.create_task(call(runner, "slow", done.wait()))
    await call(runner, "quick", asyncio.sleep(0.01))
    assert reports == []
    done.set() if ending == "answered" else slow.cancel()
    await asyncio.wait([slow])
    assert [each.work.name for each in reports] == ["quick", "slow"]
    done.set()


async def test_a_call_that_hangs_holds_back_no_report_for_long():
    reports, done = [], asyncio.Event()
    runner = RpcRunner(Tasks(), reports.append, report_delay=0.01)
    slow = asyncio.create_task(call(runner, "slow", done.wait()))
    await call(runner, "quick", asyncio.sleep(0.01))
    assert [each.work.name for each in await eventually(lambda: reports)] == ["quick"]
    done.set()
    await slow
