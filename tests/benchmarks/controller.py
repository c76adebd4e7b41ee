"""The real controller, in a process of its own."""

import re

from tests.benchmarks.figures import eventually
from tests.benchmarks.scraper import Scraper


class Controller:
    @classmethod
    async def start(cls, lab, kubeconfig, *flags):
        """Returns once it leads, which it does only with full caches."""
        made = cls()
        made.process, listening = await lab.spawn(
            *("npu_observe", "controller", "--kubeconfig", kubeconfig, "--listen", "127.0.0.1:0"),
            *("--lease-namespace", "default", *flags),
            ready=re.compile(r"listening on \S+:(\d+)\s").search,
        )
        made.pid, made.scraper = made.process.pid, Scraper(int(listening[1]))
        lab.callback(made.scraper.close)
        await eventually(lambda: made.total("npu_controller_leader"), "the controller to lead", 300)
        return made

    async def total(self, metric):
        return sum(float(line.split()[-1]) for line in await self.scraper.series(metric))
