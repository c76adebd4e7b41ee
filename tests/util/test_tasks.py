import asyncio

from dra.util.tasks import Tasks


async def test_work_with_a_period_of_zero_repeats_and_lets_other_tasks_run():
    tasks, runs = Tasks(), []

    async def work():
        runs.append(None)

    tasks.repeat("working", work, 0)
    for _ in range(10):
        await asyncio.sleep(0)
    assert (tasks.stopped, len(runs) > 1) == ([], True)
    await tasks.close()
