"""Sends the controller's spans to the OTLP endpoint, if there is one."""

import logging
import os
from collections.abc import Iterable

from npu_observe.tracing import sampling
from npu_observe.tracing.otlp_config import CLEARTEXT_FIX, find_otlp_config
from npu_observe.tracing.spans import Span

log = logging.getLogger(__name__)
_DRAIN_SECONDS = 1.0


class SpanSender:
    """Samples and queues finished spans. As in the daemon, a bad setting stops only the export."""

    def __init__(self, endpoint: str | None, service: str) -> None:
        self._exporter = None
        try:
            if config := find_otlp_config(endpoint):
                from npu_observe.tracing.otlp_exporter import OtlpExporter

                self._ratio, ignored = sampling.read_sampler(os.environ)
                self._exporter = OtlpExporter(config, None, service)
                log.info("exporting traces to %s", config.url)
                if ignored:
                    log.warning("%s", ignored)
                if config.cleartext_warning:
                    log.warning("%s; %s", config.cleartext_warning, CLEARTEXT_FIX)
        except Exception as error:  # the SDK raises its own kinds for bad variables
            log.error("traces are not exported: %s", error)

    def send(self, spans: Iterable[Span]) -> None:
        if self._exporter:
            self._exporter.send(span for span in spans if sampling.is_exported(span.trace_id, self._ratio))

    def close(self) -> None:
        if self._exporter and not self._exporter.close(_DRAIN_SECONDS):
            log.warning("the OTLP endpoint did not take the last spans in time")
