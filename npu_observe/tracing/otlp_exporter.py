"""Exports finished spans through the OpenTelemetry SDK. This module is imported only when export is on."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from dra.util.errors import InputError
from npu_observe import __version__
from npu_observe.tracing.otlp_config import OtlpConfig, otlp_variable
from npu_observe.tracing.spans import Span, valid_attributes

DEFAULT_DELAY_MILLISECONDS = 1000
DEFAULT_BATCH_SPANS = 128  # the SDK's 512 costs several MiB more while a collector is down
_TLS_FILES = ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)


def _grpc_exporter(config: OtlpConfig) -> SpanExporter:
    """Left to itself, the SDK drops a client certificate unless a CA is set too, and refuses `none`."""
    import grpc
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

    compression = otlp_variable("COMPRESSION", os.environ).lower() or "none"
    if compression not in ("gzip", "none"):
        raise InputError(f"OTEL_EXPORTER_OTLP_COMPRESSION is {compression[:40]!r}; use gzip or none")
    credentials = None
    if config.tls:
        paths = (otlp_variable(name, os.environ) for name in _TLS_FILES)
        authority, certificate, key = (Path(path).read_bytes() if path else None for path in paths)
        if bool(certificate) != bool(key):  # gRPC would abort the process
            raise InputError("set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY, or neither")
        credentials = grpc.ssl_channel_credentials(authority, key or None, certificate or None)
    return OTLPSpanExporter(
        endpoint=config.url,
        insecure=not config.tls,
        credentials=credentials,
        compression=grpc.Compression.Gzip if compression == "gzip" else grpc.Compression.NoCompression,
    )


def _exporter(config: OtlpConfig) -> SpanExporter:
    for name in _TLS_FILES if config.tls else ():
        path = otlp_variable(name, os.environ)
        if path and not os.access(path, os.R_OK):
            raise InputError(f"OTEL_EXPORTER_OTLP_{name}: cannot read {path}")
    if config.protocol == "grpc":
        return _grpc_exporter(config)
    import requests
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    session = None
    if otlp_variable("CERTIFICATE", os.environ):  # or REQUESTS_CA_BUNDLE would silently replace it
        session = requests.Session()
        session.trust_env, session.proxies = False, requests.utils.get_environ_proxies(config.url)
    return over_http.OTLPSpanExporter(endpoint=config.url, session=session)


def _span_context(trace_id: str, span_id: str) -> trace.SpanContext:
    return trace.SpanContext(int(trace_id, 16), int(span_id, 16), False, _SAMPLED)


def _links(span: Span) -> list[trace.Link]:
    linked = [(_span_context(link.trace_id, link.span_id), link.relation) for link in span.links]
    if span.traceparent:
        submitter = TraceContextTextMapPropagator().extract({"traceparent": span.traceparent})
        linked.append((trace.get_current_span(submitter).get_span_context(), "traceparent"))
    return [trace.Link(context, {"npu.link": relation}) for context, relation in linked if context.is_valid]


class _PresetIds(IdGenerator):
    """Gives the SDK's tracer the ids that were derived for the next span."""

    trace_id = span_id = ""

    def generate_trace_id(self) -> int:
        return int(self.trace_id, 16)

    def generate_span_id(self) -> int:
        return int(self.span_id, 16)


class OtlpExporter:
    """Queues finished spans, and sends them to an OTLP endpoint from another thread."""

    def __init__(self, config: OtlpConfig, node: str | None, service: str = "npu-observe") -> None:
        ours = {"service.name": service, "service.version": __version__}
        ours |= {} if node is None else {"k8s.node.name": node}
        self._ids = _PresetIds()
        self._provider = TracerProvider(
            ALWAYS_ON,  # the observer samples, since a call's span follows the traces that it links to
            Resource.create(ours).merge(OTELResourceDetector().detect()),
            shutdown_on_exit=False,  # that would wait up to 30 s for a collector that is down
            id_generator=self._ids,
        )
        self._tracer = self._provider.get_tracer("npu-observe", __version__)
        self._exporter = _exporter(config)
        delay = None if os.environ.get("OTEL_BSP_SCHEDULE_DELAY") else DEFAULT_DELAY_MILLISECONDS
        sized = os.environ.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") or os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE")
        processor = BatchSpanProcessor(
            self._exporter,
            schedule_delay_millis=delay,
            max_export_batch_size=None if sized else DEFAULT_BATCH_SPANS,
        )
        self._provider.add_span_processor(processor)

    def send(self, spans: Iterable[Span]) -> None:
        """Queue the spans. A full queue drops its oldest."""
        for span in spans:
            self._record(span)

    def _record(self, span: Span) -> None:
        context = Context()
        if span.parent_id:
            parent = trace.NonRecordingSpan(_span_context(span.trace_id, span.parent_id))
            context = trace.set_span_in_context(parent, context)
        # A limit on the count drops the last attributes, so the error and the claim's names go first.
        attributes = (
            ({"error.type": span.failure.type} if span.failure else {}) | span.identity | span.attributes
        )
        kind = trace.SpanKind.SERVER if span.server else trace.SpanKind.INTERNAL
        self._ids.trace_id, self._ids.span_id = span.trace_id, span.span_id
        started = self._tracer.start_span(
            span.name, context, kind, valid_attributes(attributes), _links(span), span.start_ns
        )
        if failure := span.failure:
            started.set_status(trace.StatusCode.ERROR, failure.message)
            details = {"exception.type": failure.type, "exception.message": failure.message}
            if failure.traceback:
                details["exception.stacktrace"] = failure.traceback
            started.add_event("exception", details, span.end_ns)
        started.end(span.end_ns)

    def close(self, seconds: float) -> bool:
        """Block while the queue drains, for at most that long; return whether it did."""
        draining = threading.Thread(target=self._provider.shutdown, name="drain spans", daemon=True)
        draining.start()
        draining.join(seconds)
        if not draining.is_alive():
            return True
        self._exporter.shutdown()  # ends its retries
        return False
