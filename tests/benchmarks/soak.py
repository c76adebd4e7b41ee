"""Whether anything grows over many claims and scrapes while the collector is down."""

import asyncio
import socket

from tests.benchmarks import machine
from tests.benchmarks.figures import Figure, check, each
from tests.benchmarks.node import CHIPS, Node

_RESIDENTS = 4  # on the first chips, throughout
_SOFT = range(12)
_CHURNED = (0, 1, 8, 9, 12, 13, 14, 15)  # shares beside a resident, shares alone, whole cards
_SCRAPES_PER_CYCLE = 10


async def _churn(node, cycles):
    async def begin(chip):
        tenant = await node.schedule(chip, soft=chip in _SOFT)
        await node.prepare(tenant)
        await tenant.run()
        return tenant

    async def end(tenant):
        await node.unprepare(tenant)
        await tenant.end()

    for _ in range(cycles // len(_CHURNED)):
        tenants = await each(begin, _CHURNED)
        for _ in range(_SCRAPES_PER_CYCLE * len(tenants)):
            await node.scraper.scrape()
        await each(end, tenants)


async def _at_rest(node, seconds):
    """The least of a few looks: a file being written, or a worker being replaced, is not growth."""
    await asyncio.sleep(seconds)
    looks = []
    for _ in range(5):
        await asyncio.sleep(0.4)
        looks.append(
            (
                machine.memory(node.pid).pss_alone,
                machine.entries(node.pid, "fd"),
                machine.entries(node.pid, "task"),
                len(await node.scraper.series()),
                sum(1 for place in ("state", "cdi") for _ in (node.root / place).rglob("*")),
            )
        )
    check(len(node.checkpoint()) == _RESIDENTS and await node.shows_tenants(), "the residents are not alone")
    return map(min, zip(*looks, strict=True))


async def soak(lab):
    """10,000 claim cycles and 100,000 scrapes, collector down"""
    cycles, warm_up = lab.sizes.cycles, lab.sizes.warm_up
    refusing = lab.enter_context(socket.socket())  # bound, so that nothing else can listen there
    refusing.bind(("127.0.0.1", 0))
    endpoint = f"127.0.0.1:{refusing.getsockname()[1]}"
    # A real API server would spend many minutes on these objects.
    node = await Node.start(
        lab, claims=_RESIDENTS, soft=_SOFT, endpoint=endpoint, api=await lab.stand_in_api()
    )
    await _churn(node, warm_up)
    memory_before, *counts_before = await _at_rest(node, lab.sizes.rest_seconds)
    prepared = node.prepared
    await _churn(node, cycles)
    memory, *counts = await _at_rest(node, lab.sizes.rest_seconds)
    done = node.prepared - prepared
    note = (
        f"{done:,} claim cycles and {done * _SCRAPES_PER_CYCLE:,} scrapes on {CHIPS} chips after {warm_up:,} "
        "cycles of warm-up, with the collector down and the API server stood in for"
    )
    names = ("descriptors", "threads", "series", "files")
    return [
        Figure("Soak: memory", memory, "MiB", memory_before, "after warm-up", max_excess=5, note=note),
        *(
            Figure(f"Soak: {name}", after, "", before, "after warm-up", max_excess=0)
            for name, after, before in zip(names, counts, counts_before, strict=True)
        ),
    ]
