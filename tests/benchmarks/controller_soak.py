"""Whether the controller keeps anything of groups that have gone."""

import asyncio

from tests.benchmarks import machine
from tests.benchmarks.controller import Controller
from tests.benchmarks.figures import Figure, check, each, eventually
from tests.support import fleet as made_up

_AT_ONCE = 25
_WARM_UP = 0.3  # of the groups


async def _life(fleet, name, rack):
    """A group of two starts, loses a chip, runs again, and is deleted."""

    def until(probe, what):
        async def look():
            return probe()

        return eventually(look, f"{what} of {name}", period=0.05)

    async def run(attempt):
        await until(lambda: all(fleet.nodes_of(name)), "the release")
        for pod in fleet.pods(name):
            fleet.bind(pod)
        await until(
            lambda: [fleet.status(name).get(key) for key in ("phase", "attempt")] == ["Running", attempt],
            "the start",
        )

    fleet.add_job(name, 2, spec={"nodeSelector": {"rack": rack}})
    await run(1)
    node = fleet.nodes_of(name)[0]
    fleet.fail_chip(node)
    await until(lambda: len(fleet.terminating(name)) == 2, "the eviction")
    fleet.remove(*fleet.pods(name))
    fleet.make_pods(name)
    await run(2)
    check(fleet.status(name)["restarts"] == 1, f"{name} was not restarted")
    fleet.change_chip(node, "npu-0", healthy=True, failed=False, schedulable=True, reason="")
    fleet.delete_job(name)
    await asyncio.sleep(0.2)  # its NpuGroup is not awaited: what is left is counted at the end


async def soak(lab):
    """1,000 groups made, failed and deleted"""
    fleet = await lab.enter_async_context(made_up.running(lab.directory("api"), start=False))
    for lane in range(_AT_ONCE):
        fleet.add_nodes(*(f"node-{lane}-{n}" for n in range(3)), labels={"rack": str(lane)})
    collector = await lab.collector()
    flags = "--breaker-restarts=100000", f"--otlp-endpoint={collector.endpoint}"
    controller = await Controller.start(lab, fleet.api.kubeconfig, *flags)

    async def churn(prefix, count):
        async def lane(number):
            for turn in range(count // _AT_ONCE):
                await _life(fleet, f"{prefix}{turn}x{number}", str(number))
                fleet.api.requests.clear()

        await each(lane, range(_AT_ONCE), _AT_ONCE)
        await asyncio.sleep(6)  # for the last spans to be exported
        return machine.memory(controller.pid).pss_alone, len(await controller.scraper.series())

    async def listed():
        return await controller.scraper.series("npu_group_info")

    groups, appeared = lab.sizes.groups, asyncio.create_task(eventually(listed, "a group's series"))
    memory_before, series_before = await churn("warm", max(int(_WARM_UP * groups), _AT_ONCE))
    await appeared
    memory, series = await churn("job", groups)
    left = len(fleet.api.objects["npugroups"]) + len(await listed())
    note = f"{groups:,} groups after {_WARM_UP:.0%} as many to warm up, with the API server stood in for"
    return [
        Figure(
            "Controller soak: memory", memory, "MiB", memory_before, "after warm-up", max_excess=5, note=note
        ),
        Figure("Controller soak: series", series, "", series_before, "after warm-up", max_excess=0),
        Figure("Controller soak: NpuGroups and their series left", left, at_most=0),
    ]
