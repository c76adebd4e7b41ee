"""What a scraper sees, and an exporter on a clock that the test moves."""

import dataclasses

from prometheus_client.parser import text_string_to_metric_families

from dra.model.options import NodeOptions
from npu_observe.history.observer import HistoryObserver
from npu_observe.metrics.exporter import Exporter, Form
from npu_observe.settings import Settings
from tests.support.clocks import ManualClock


class Page:
    def __init__(self, text):
        self.text = text
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def series(self, metric, /, **labels):
        return [s for s in self.samples if s.name == metric and labels.items() <= s.labels.items()]

    def value(self, metric, /, **labels):
        """That of the one matching series, or None if there is none."""
        found = self.series(metric, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def by(self, metric, label, /, **labels):
        return {sample.labels[label]: sample.value for sample in self.series(metric, **labels)}


class Rig:
    """Stands in for the core around a real Exporter."""

    def __init__(self, state, state_dir, *, use_api=True, compat=None, **options):
        self.state = state
        self.clock = ManualClock(state.taken_at)
        self.views = 0
        options |= {"driver": state.driver, "interval": state.interval, "use_api": use_api}
        self.settings = Settings(
            node=NodeOptions(node_name=state.name, state_dir=state_dir, **options), compat=compat
        )
        self.history = HistoryObserver(self.settings.node, self.view, self.clock)

    @property
    def now(self):
        """Unix time. Setting it lets that much time pass."""
        return self.clock.time()

    @now.setter
    def now(self, moment):
        self.clock.skip(moment - self.now)

    async def start(self):
        """Also a restart after a crash: the previous exporter is not stopped."""
        self.exporter = Exporter(self.settings, self.view, self.clock, history=self.history.entries)
        await self.exporter.start()
        await self.sample(0)
        return self

    def view(self):
        self.views += 1
        return dataclasses.replace(self.state, taken_at=self.now)

    def change(self, **changes):
        self.state = dataclasses.replace(self.state, **changes)

    async def sample(self, after=None):
        self.now += self.state.interval if after is None else after
        chips = [dataclasses.replace(c, sampled_at=self.now) if c.reading else c for c in self.state.devices]
        self.change(devices=tuple(chips), taken_at=self.now)
        self.exporter.observe(self.state)
        await self.exporter.saved()

    async def run(self, seconds):
        """Samples, with a scrape after every third."""
        for count in range(round(seconds / self.state.interval)):
            await self.sample()
            if count % 3 == 0:
                self.exporter.scrape(Form())

    def page(self):
        return Page(self.exporter.scrape(Form()).decode())
