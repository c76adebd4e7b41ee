"""Hands finished spans to OpenTelemetry's batching and exporters. Imported only when export is on."""

import os
import threading
from collections.abc import Iterable

from opentelemetry import trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from dra.util.errors import InputError
from npu_observe import __version__
from npu_observe.tracing.otlp_config import OtlpConfig, otlp_variable
from npu_observe.tracing.spans import Span

DEFAULT_DELAY_MILLISECONDS = 1000
DEFAULT_BATCH_SPANS = 128  # the SDK's 512 costs several MiB more while a collector is down
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)
_UNSET = trace.Status()


def _exporter(config: OtlpConfig) -> SpanExporter:
    for name in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY") if config.tls else ():
        path = otlp_variable(name, os.environ)
        if path and not os.access(path, os.R_OK):
            raise InputError(f"OTEL_EXPORTER_OTLP_{name}: cannot read {path}")
    if config.protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter(endpoint=config.url, insecure=not config.tls)
    import requests
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    session = None
    if otlp_variable("CERTIFICATE", os.environ):  # or REQUESTS_CA_BUNDLE would silently replace it
        session = requests.Session()
        session.trust_env, session.proxies = False, requests.utils.get_environ_proxies(config.url)
    return over_http.OTLPSpanExporter(endpoint=config.url, session=session)


def _context(trace_id: str, span_id: str, *, remote: bool = False) -> trace.SpanContext:
    return trace.SpanContext(int(trace_id, 16), int(span_id, 16), remote, _SAMPLED)


class OtlpExporter:
    """Queues finished spans, and sends them to an OTLP endpoint from another thread."""

    def __init__(self, config: OtlpConfig, node: str) -> None:
        ours = {"service.name": "npu-observe", "service.version": __version__, "k8s.node.name": node}
        self._resource = Resource.create(ours).merge(OTELResourceDetector().detect())
        self._scope = InstrumentationScope("npu-observe", __version__)
        self._exporter = _exporter(config)
        delay = None if os.environ.get("OTEL_BSP_SCHEDULE_DELAY") else DEFAULT_DELAY_MILLISECONDS
        sized = os.environ.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") or os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE")
        self._processor = BatchSpanProcessor(
            self._exporter,
            schedule_delay_millis=delay,
            max_export_batch_size=None if sized else DEFAULT_BATCH_SPANS,
        )

    def send(self, spans: Iterable[Span]) -> None:
        """Queue the spans. A full queue drops its oldest."""
        for span in spans:
            self._processor.on_end(self._readable(span))

    def _readable(self, span: Span) -> ReadableSpan:
        # The SDK's tracer is passed by: these spans have ended already, and their ids are not its to choose.
        attributes = span.identity | span.attributes
        status, events = _UNSET, []
        if failure := span.failure:
            attributes["error.type"] = failure.type
            status = trace.Status(trace.StatusCode.ERROR, failure.message)
            details = {"exception.type": failure.type, "exception.message": failure.message}
            if failure.traceback:
                details["exception.stacktrace"] = failure.traceback
            events.append(Event("exception", details, span.end_ns))
        links = [
            trace.Link(_context(trace_id, span_id, remote=relation == "traceparent"), {"npu.link": relation})
            for trace_id, span_id, relation in span.links
        ]
        return ReadableSpan(
            span.name,
            _context(span.trace_id, span.span_id),
            _context(span.trace_id, span.parent_id) if span.parent_id else None,
            self._resource,
            attributes,
            events,
            links,
            trace.SpanKind.SERVER if span.server else trace.SpanKind.INTERNAL,
            status=status,
            start_time=span.start_ns,
            end_time=span.end_ns,
            instrumentation_scope=self._scope,
        )

    def close(self, seconds: float) -> bool:
        """Block while the queue drains, for at most that long; return whether it did."""
        draining = threading.Thread(target=self._processor.shutdown, name="drain spans", daemon=True)
        draining.start()
        draining.join(seconds)
        if not draining.is_alive():
            return True
        self._exporter.shutdown()  # ends its retries
        return False
