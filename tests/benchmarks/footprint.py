"""Memory and CPU of a daemon that is left to its routine."""

import asyncio
import time
from functools import partial
from statistics import median, median_low

from tests.benchmarks import machine
from tests.benchmarks.figures import Figure, check, eventually, in_turns
from tests.benchmarks.node import CHIPS, Node

_LOOKS = 3  # at memory in each interval
_STALL_SECONDS = 10  # on a busy machine, readings can expire between two samples


async def _keep_working(nodes):
    while True:
        for node in nodes:
            node.work()
        await asyncio.sleep(0.5)


async def _measures_all(node):
    fresh = [line for line in await node.scraper.series("npu_device_fresh{") if float(line.split()[-1])]
    measured = await node.scraper.series("npu_claim_core_used_ratio{")
    return (len(fresh), len(measured)) == (CHIPS, len(node.tenants))


async def _routine(nodes, sizes):
    """Each node's percentage of a core, and its memory readings from least to most."""
    readings = [[] for _ in nodes]
    before, began = [machine.cpu_seconds(node.pid) for node in nodes], time.monotonic()
    for look in range(sizes.cpu_intervals * _LOOKS):
        for node, memory in zip(nodes, readings, strict=True):
            if look % (2 * _LOOKS) == 0:
                check(await node.probe("/healthz") and await node.probe("/readyz"), "a probe failed")
            if look % (3 * _LOOKS) == 0:
                await eventually(node.shows_tenants, "the containers in the metrics", _STALL_SECONDS)
            memory.append(machine.memory(node.pid))
        await asyncio.sleep(began + (look + 1) * sizes.interval / _LOOKS - time.monotonic())
    spent = [machine.cpu_seconds(node.pid) - start for node, start in zip(nodes, before, strict=True)]
    return [100 * seconds / (time.monotonic() - began) for seconds in spent], list(map(sorted, readings))


def _memory(claims, readings, at_most=None):
    for kind, reading in (("median", median_low(readings)), ("peak", readings[-1])):
        check(reading.processes > 1, "no worker was counted")
        measure = f"Memory (PSS alone), {claims}, {kind}"
        yield Figure(measure, reading.pss_alone, "MiB", at_most=at_most, note=str(reading))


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
    await asyncio.sleep(sizes.interval / 2)  # for the last roots to be exported
    (few_cpu, many_cpu), (few_memory, many_memory) = await _routine(nodes, sizes)
    for node in nodes:
        await eventually(partial(_measures_all, node), "every chip and claim to be measured", _STALL_SECONDS)
    routine = (
        f"over {sizes.cpu_intervals * sizes.interval:g} s, with a sample every {sizes.interval:g} s, "
        f"both probes every {2 * sizes.interval:g} s and a scrape every {3 * sizes.interval:g} s"
    )
    whole, shared = f"{sizes.few} whole cards", f"{sizes.many} soft shares"
    return [
        *_memory(shared, many_memory, at_most=110),
        *_memory(whole, few_memory),
        Figure(f"CPU, {whole}", few_cpu, "%", at_most=0.7, note=f"of one core, {routine}"),
        Figure(f"CPU, {shared}", many_cpu, "%", at_most=1.5),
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
