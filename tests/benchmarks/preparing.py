"""How long kubelet waits for a prepare."""

import asyncio
from functools import partial
from pathlib import Path
from statistics import median

from dra.kubelet import sockets
from npu_observe.demo.fake_kubelet import FakeKubelet
from tests.benchmarks.figures import Figure, check, each, in_turns, p99, timed
from tests.benchmarks.node import CHIPS, Driver, Node

_BURST = 64
_SHARED_CHIP = 8  # has a tenant among 10 claims, and room among 1,000


async def _floor(lab, node, kind="floor"):
    """It writes the bytes that this node writes."""
    tenant = await node.schedule(0, soft=False)
    await node.prepare(tenant)
    files = (*node.root.glob("cdi/*.json"), *node.checkpoint())
    check(len(files) == 2, f"a prepare left {files}, not a CDI file and a checkpoint")
    directory, api = lab.directory("floor"), await lab.api()
    channel = sockets.dial(Path(await lab.baseline(kind, directory, api.kubeconfig, *files)))
    lab.push_async_callback(channel.close)
    await node.unprepare(tenant)
    await tenant.end()
    return Driver(directory.name, api, FakeKubelet(channel))


async def prepare(lab):
    """A whole card against the floor, and tracing on against off"""
    collector = await lab.collector()
    traced, untraced = await asyncio.gather(
        Node.start(lab, soft=(), endpoint=collector.endpoint), Node.start(lab, soft=())
    )
    drivers = traced, untraced, await _floor(lab, traced), await _floor(lab, traced, "writes")
    rivals = [partial(one.time_prepare, 0, soft=False) for one in drivers]
    times = await in_turns(lab.sizes.prepares, *rivals, partial(rivals[0], named=True))
    rivals = (partial(one.time_prepare, *range(8), soft=False) for one in drivers[::2])
    eight, floors_eight = map(median, await in_turns(max(lab.sizes.prepares // 5, 1), *rivals))
    await collector.expect(traced, traced.prepared)
    check(not collector.prepares(untraced), "spans were exported with tracing off")
    on, off, floor, writes, named = map(median, times)
    tails = f"p99 {p99(times[0]):.1f} ms, and {p99(times[2]):.1f} ms for the floor"
    note = f"{len(times[0])} new claims each, tracing on; {tails}"
    return [
        Figure("Whole-card prepare, median", on, "ms", floor, "floor", max_ratio=0.75, note=note),
        Figure("Prepare of a named claim, which makes the GET", named, "ms", floor, "floor"),
        Figure("The floor without its GET", writes, "ms", floor, "floor"),
        Figure("Eight of those at once", eight, "ms", floors_eight, "floor", max_ratio=1.0),
        Figure("Prepare, tracing on", on, "ms", off, "no export", max_ratio=1.25, max_excess=1.5),
    ]


async def burst(lab):
    """64 prepares at once against 64 in a row"""
    node = await Node.start(lab, endpoint=(await lab.collector()).endpoint)
    tenants = await each(lambda number: node.schedule(number % CHIPS, soft=True), range(_BURST))

    async def prepare_all(at_once):
        elapsed = await timed(each(node.prepare, tenants, at_once))
        check(len(node.checkpoint()) == _BURST, "the checkpoint lacks claims")
        await each(node.unprepare, tenants)
        check(not node.checkpoint(), "claims were not released")
        return elapsed

    times = await in_turns(lab.sizes.bursts, partial(prepare_all, _BURST), partial(prepare_all, 1), pause=0.2)
    ours, theirs = map(median, times)
    note = f"soft shares, a call each; none of {node.prepared:,} failed"
    return [Figure(f"{_BURST} prepares at once", ours, "ms", theirs, "in a row", max_ratio=1.2, note=note)]


async def held(lab):
    """A prepare with 1,000 claims held against 10"""
    most = lab.sizes.most
    nodes = await asyncio.gather(Node.start(lab, claims=most), Node.start(lab, claims=10))
    rivals = (partial(node.time_prepare, _SHARED_CHIP, soft=True) for node in nodes)
    ours, theirs = await in_turns(lab.sizes.prepares, *rivals)
    check([len(node.checkpoint()) for node in nodes] == [most, 10], "the claims were not all held")
    note = f"a soft share; p99 {p99(ours):.1f} ms, and {p99(theirs):.1f} ms with 10"
    measure = f"Prepare, {most:,} claims held"
    return [Figure(measure, median(ours), "ms", median(theirs), "10 held", max_ratio=1.5, note=note)]
