"""The daemon's own condition."""

from prometheus_client import ProcessCollector

from dra.model.node import NodeState
from npu_observe import __version__
from npu_observe.metrics.exposition import Family, LabelScope, MetricWriter

BUILD = Family("npu_observe_build_info", "The daemon's version and role; always 1.")
READY = Family("npu_observe_ready", "1 if /readyz passes.")
CONFIG_OK = Family("npu_observe_config_ok", "0 while a broken edit of the configuration is being ignored.")
INTERVAL = Family("npu_observe_sample_interval_seconds", "Time between samples.")
DEVICES = Family("npu_node_devices", "Chips found on the node.")
ERRORS = Family(
    "npu_collector_errors_total", "Failed vendor calls; device is empty for a call about no chip."
)


def add_status(node: LabelScope, state: NodeState) -> None:
    node.add(BUILD, 1, version=__version__, driver=state.driver, backend=state.backend)
    node.add(READY, not state.not_ready)
    node.add(CONFIG_OK, state.config_ok)
    node.add(INTERVAL, state.interval)
    node.add(DEVICES, len(state.devices))
    for (device, call), count in state.errors.items():
        node.add(ERRORS, count, device=device, call=call)


def process_sheet(node: str, collector: ProcessCollector) -> MetricWriter:
    """The standard `process_*` series of the main process. Reads /proc."""
    sheet = MetricWriter(node)
    for metric in collector.collect():
        for sample in metric.samples:
            sheet.add(Family(sample.name, metric.documentation), sample.value)
    return sheet
