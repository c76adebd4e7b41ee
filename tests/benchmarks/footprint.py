"""Memory and CPU of a daemon that is left to its routine."""

import asyncio
import time
from statistics import median

from tests.benchmarks import machine
from tests.benchmarks.figures import Figure, check, in_turns
from tests.benchmarks.node import CHIPS, Node


async def _keep_working(nodes):
    while True:
        for node in nodes:
            node.work()
        await asyncio.sleep(0.5)


async def _routine(nodes, sizes):
    """Each node's percentage of a core, and its highest memory."""
    readings = [[] for _ in nodes]
    before, began = [machine.cpu_seconds(node.pid) for node in nodes], time.monotonic()
    for tick in range(sizes.cpu_intervals):
        for node, memory in zip(nodes, readings, strict=True):
            if tick % 2 == 0:
                check(await node.probe("/healthz") and await node.probe("/readyz"), "a probe failed")
            if tick % 3 == 0:
                check(await node.shows_tenants(), "containers left the metrics")
                memory.append(machine.memory(node.pid))
        await asyncio.sleep(began + (tick + 1) * sizes.interval - time.monotonic())
    spent = [machine.cpu_seconds(node.pid) - start for node, start in zip(nodes, before, strict=True)]
    return [100 * seconds / (time.monotonic() - began) for seconds in spent], list(map(max, readings))


async def footprint(lab):
    """Memory and CPU, with tracing on"""
    sizes, collector = lab.sizes, await lab.collector()
    few, many = nodes = await asyncio.gather(
        Node.start(lab, claims=sizes.few, soft=(), endpoint=collector.endpoint),
        Node.start(lab, claims=sizes.many, endpoint=collector.endpoint),
    )
    lab.callback(asyncio.create_task(_keep_working(nodes)).cancel)
    for node in nodes:
        await collector.expect(node, len(node.tenants))
    await asyncio.sleep(sizes.interval / 2)  # the last roots leave, and no edge falls on a sample
    (few_cpu, many_cpu), (few_memory, many_memory) = await _routine(nodes, sizes)
    for node in nodes:
        fresh = [line for line in await node.scraper.series("npu_device_fresh{") if float(line.split()[-1])]
        check(len(fresh) == CHIPS, f"only {len(fresh)} chips were being sampled")
        measured = await node.scraper.series("npu_claim_core_used_ratio{")
        check(len(measured) == len(node.tenants), f"only {len(measured)} claims had their core use measured")
    check(min(few_memory.processes, many_memory.processes) > 1, "no worker was counted")
    routine = (
        f"over {sizes.cpu_intervals * sizes.interval:g} s, with a sample every {sizes.interval:g} s, "
        f"both probes every {2 * sizes.interval:g} s and a scrape every {3 * sizes.interval:g} s"
    )
    whole, shared = f"{sizes.few} whole cards", f"{sizes.many} soft shares"
    return [
        Figure(
            f"Memory (PSS alone), {shared}", many_memory.pss_alone, "MiB", at_most=110, note=f"{many_memory}"
        ),
        Figure(f"Memory (PSS alone), {whole}", few_memory.pss_alone, "MiB", note=f"{few_memory}"),
        Figure(f"CPU, {whole}", few_cpu, "%", at_most=1, note=f"of one core, {routine}"),
        Figure(f"CPU, {shared}", many_cpu, "%", at_most=2),
        Figure(f"Series, {whole}", len(await few.scraper.series())),
        Figure(f"Series, {shared}", len(await many.scraper.series())),
    ]


async def scale(lab):
    """Scrapes and memory at ten times the claims"""
    most, usual = lab.sizes.most, lab.sizes.most // 10
    empty, small, large = await asyncio.gather(*(Node.start(lab, claims=count) for count in (0, usual, most)))
    scrapes = await in_turns(lab.sizes.scrapes, large.scraper.scrape, small.scraper.scrape)
    renders = await in_turns(lab.sizes.renders, large.time_render, small.time_render)
    # The interpreter's share would hide any growth.
    added = [
        machine.memory(node.pid).anonymous - machine.memory(empty.pid).anonymous for node in (large, small)
    ]
    return [
        Figure(f"{measure}, {most:,} claims", ours, unit, theirs, f"{usual} claims", max_ratio=10)
        for measure, unit, (ours, theirs) in (
            ("Scrape", "ms", map(median, scrapes)),
            ("First scrape after a change", "ms", map(median, renders)),
            ("Memory above an empty node's", "MiB", added),
        )
    ]
