"""How long a scrape takes."""

import asyncio
from statistics import median

from tests.benchmarks.figures import Figure, check, eventually, in_turns, p99
from tests.benchmarks.node import Node
from tests.benchmarks.scraper import Scraper

_HUNG_CHIP = 5
_PAUSE_SECONDS = 0.002


async def scrape(lab):
    """A scrape against bare aiohttp and prometheus-client's server"""
    sizes = lab.sizes
    node = await Node.start(lab, claims=sizes.many)
    count, page = len(await node.scraper.series()), lab.root / "page"
    page.write_bytes(node.scraper.body)
    ports = await asyncio.gather(lab.baseline("bare", page), lab.baseline("stock", page))
    bare, stock = (Scraper(int(port)) for port in ports)
    for baseline in (bare, stock):
        lab.callback(baseline.close)
        check(len(await baseline.series()) == count, "a baseline serves other series than the daemon")
    ours, least = map(median, await in_turns(sizes.scrapes, node.scraper.scrape, bare.scrape))
    cached, rendered, theirs = map(
        median, await in_turns(sizes.renders, node.scraper.scrape, node.time_render, stock.scrape)
    )
    check(await node.shows_tenants(), "containers left the metrics")
    note = (
        f"{count:,} series of {sizes.many} claims, as OpenMetrics in {len(bare.body) / 1024:.0f} KiB of gzip"
    )
    return [
        Figure("Scrape, median", ours, "ms", least, "bare aiohttp", max_ratio=2, note=note),
        Figure("Scrape in turns with the stock server", cached, "ms", theirs, "prometheus-client"),
        Figure("First scrape after a change", rendered, "ms", theirs, "prometheus-client"),
    ]


async def hung(lab):
    """Scrapes while one chip hangs"""
    sick, healthy = await asyncio.gather(*(Node.start(lab, claims=lab.sizes.many) for _ in range(2)))

    async def is_noticed():
        lines = await sick.scraper.series("npu_device_fresh{")
        stale = [line for line in lines if not float(line.split()[-1])]
        return len(stale) == 1 and f'"npu-{_HUNG_CHIP}"' in stale[0]

    sick.host.hang(chip=_HUNG_CHIP)
    lab.callback(sick.host.recover)
    rounds = round(lab.sizes.hung_seconds / _PAUSE_SECONDS / 3)
    ours, theirs = await in_turns(rounds, sick.scraper.scrape, healthy.scraper.scrape, pause=_PAUSE_SECONDS)
    await eventually(is_noticed, "the hung chip, and no other, to go stale")
    check(await healthy.shows_tenants(), "containers left the healthy node's metrics")
    note = (
        f"{rounds:,} scrapes each; the slowest took {max(ours):.1f} ms, and {max(theirs):.1f} ms when healthy"
    )
    return [
        Figure("Scrape p99, one chip hung", p99(ours), "ms", p99(theirs), "healthy", max_ratio=1.5, note=note)
    ]
