"""Exports the daemon's own condition."""

from prometheus_client import ProcessCollector

from npu_observe import __version__
from npu_observe.attribution.snapshot import UsageSnapshot
from npu_observe.metrics.exposition import Family, MetricWriter

BUILD = Family("npu_observe_build_info", "The daemon's version and role; always 1.")
READY = Family("npu_observe_ready", "1 if /readyz passes.")
CONFIG_OK = Family("npu_observe_config_ok", "0 while a broken edit of the configuration is being ignored.")
INTERVAL = Family("npu_observe_sample_interval_seconds", "Time between samples.")
DEVICES = Family("npu_node_devices", "Chips found on the node.")
ERRORS = Family(
    "npu_collector_errors_total", "Failed vendor calls; device is empty for a call about no chip."
)


class StatusCollector:
    """Writes the daemon's condition, and the standard `process_*` series of its main process."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._process = ProcessCollector(registry=None)
        self.advance()

    def advance(self) -> None:
        """Read /proc now, so that a scrape does not."""
        self._process_lines = MetricWriter(self._node)
        for metric in self._process.collect():
            for sample in metric.samples:
                self._process_lines.add(Family(sample.name, metric.documentation), sample.value)

    def collect(self, snapshot: UsageSnapshot, writer: MetricWriter) -> None:
        state = snapshot.state
        writer.add(BUILD, 1, version=__version__, driver=state.driver, backend=state.backend)
        writer.add(READY, not state.not_ready)
        writer.add(CONFIG_OK, state.config_ok)
        writer.add(INTERVAL, state.interval)
        writer.add(DEVICES, len(state.devices))
        for (device, call), count in state.errors.items():
            writer.add(ERRORS, count, device=device, call=call)
        writer.include(self._process_lines)
