"""Each module here turns a snapshot into one group of metrics."""

from typing import Protocol

from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.metrics.exposition import MetricWriter


class Collector(Protocol):
    """Writes one group of metrics from memory. A collector that keeps no state is a plain module."""

    def collect(self, snapshot: UsageSnapshot, writer: MetricWriter) -> None: ...
