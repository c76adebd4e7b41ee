"""The benchmark still runs, and judges rightly. Nothing here depends on how fast anything is."""

import asyncio
import sys

import pytest

from tests.benchmarks.figures import Figure, markdown
from tests.support.tools import require


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
async def test_the_daemon_is_measured_beside_its_baselines():
    require("cc")
    from tests.benchmarks.__main__ import BENCHMARKS
    from tests.benchmarks.lab import Lab, Sizes

    sizes = Sizes(interval=0.3, cpu_intervals=2, few=2, many=4, scrapes=3, renders=2, prepares=2)

    async def run(name):
        async with Lab(sizes, "/tmp") as lab:  # socket paths must stay short
            return await BENCHMARKS[name](lab)

    footprint, scrape, prepare = await asyncio.gather(*map(run, ("footprint", "scrape", "prepare")))
    assert all(figure.value > 0 and figure.baseline > 0 for figure in scrape + prepare)
    table = markdown(footprint + scrape + prepare)
    assert all(text in table for text in ("≤ 110 MiB", "(bare aiohttp)", "(prometheus-client)", "(floor)"))


@pytest.mark.parametrize(
    ("value", "limits", "met"),
    [
        (10, {"at_most": 10}, True),
        (1, {"at_most": 0}, False),
        (9, {"max_ratio": 1.25, "max_excess": 1.5}, True),
        (9.9, {"max_ratio": 1.25, "max_excess": 1.5}, False),
        (9, {"max_ratio": 1.1, "max_excess": 1.5}, False),
        (9, {"max_excess": 0}, False),
        (9, {}, None),
    ],
)
def test_a_target_is_met_only_within_every_limit(value, limits, met):
    assert Figure("prepare", value, baseline=8, **limits).met is met
