"""A small OTLP trace receiver, over gRPC and HTTP, on loopback.

    with otlp.Receiver() as receiver:
        ...  # export to receiver.grpc_endpoint or receiver.http_endpoint
        root = receiver.wait_for("npu.allocation", {"k8s.pod.name": "train"})

As a program it appends each span to a file as a line of JSON, after printing its two endpoints:

    python -m tests.support.otlp spans.jsonl [--grpc-port N] [--http-port N]
"""

import argparse
import contextlib
import dataclasses
import gzip
import json
import signal
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


@dataclasses.dataclass
class Span:
    name: str
    trace_id: str
    span_id: str
    parent_id: str | None
    server: bool
    start_ns: int
    end_ns: int
    attributes: dict
    resource: dict
    error: str | None  # the status message of a failed span
    events: list  # of {"name", "attributes"}
    links: list  # of {"trace_id", "span_id", "attributes"}


def _value(value):
    kind = value.WhichOneof("value")
    return (
        [_value(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)
    )


def _attributes(message):
    return {pair.key: _value(pair.value) for pair in message.attributes}


def _span(span, resource):
    return Span(
        name=span.name,
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex() or None,
        server=span.kind == span.SPAN_KIND_SERVER,
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        attributes=_attributes(span),
        resource=_attributes(resource),
        error=span.status.message if span.status.code == span.status.STATUS_CODE_ERROR else None,
        events=[{"name": event.name, "attributes": _attributes(event)} for event in span.events],
        links=[
            {"trace_id": link.trace_id.hex(), "span_id": link.span_id.hex(), "attributes": _attributes(link)}
            for link in span.links
        ],
    )


def read_spans(path):
    """What the program has written so far."""
    lines = Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []
    return [Span(**json.loads(line)) for line in lines]


class Receiver:
    """`tls` is the paths of a certificate and its key. With `output`, spans go there and are not kept.

    With `client_ca`, a client must show a certificate of that authority.
    """

    def __init__(self, *, grpc_port=0, http_port=0, tls=None, client_ca=None, output=None):
        self._client_ca = client_ca
        self.spans = []
        self.headers = []  # of each request, in lower case; over HTTP also ":path"
        self._output = output
        self._arrival = threading.Condition()
        self._grpc, grpc_port = self._grpc_server(f"127.0.0.1:{grpc_port}", tls)
        self._http = self._http_server(http_port, tls)
        self.grpc_endpoint = f"{'https://' if tls else ''}127.0.0.1:{grpc_port}"
        self.http_endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}/v1/traces"

    def __enter__(self):
        self._grpc.start()
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._grpc.stop(None).wait()
        self._http.shutdown()
        self._http.server_close()

    def find(self, name=None, attributes=None, *, trace_id=None):
        return [
            span
            for span in list(self.spans)
            if name in (None, span.name)
            and trace_id in (None, span.trace_id)
            and (attributes or {}).items() <= span.attributes.items()
        ]

    def wait_for(self, name=None, attributes=None, *, trace_id=None, timeout=20):
        """The first such span. Blocks: call it in a thread if the exporter shares your event loop."""
        deadline = time.monotonic() + timeout
        with self._arrival:
            while not (found := self.find(name, attributes, trace_id=trace_id)):
                if not self._arrival.wait(deadline - time.monotonic()):
                    seen = sorted({span.name for span in self.spans})
                    raise AssertionError(f"no span {name} {attributes or ''} in {timeout} s; saw {seen}")
        return found[0]

    def _take(self, request, headers):
        spans = [
            _span(span, batch.resource)
            for batch in request.resource_spans
            for scope in batch.scope_spans
            for span in scope.spans
        ]
        with self._arrival:
            if self._output:
                with open(self._output, "a") as file:
                    file.writelines(json.dumps(vars(span)) + "\n" for span in spans)
            else:
                self.headers.append({key.lower(): value for key, value in headers})
                self.spans += spans
            self._arrival.notify_all()

    def _grpc_server(self, address, tls):
        take = self._take

        class Service(trace_service_pb2_grpc.TraceServiceServicer):
            def Export(self, request, context):
                take(request, context.invocation_metadata())
                return trace_service_pb2.ExportTraceServiceResponse()

        server = grpc.server(ThreadPoolExecutor(2))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), server)
        if not tls:
            return server, server.add_insecure_port(address)
        certificate, key = (Path(path).read_bytes() for path in tls)
        authority = self._client_ca and self._client_ca.read_bytes()
        credentials = grpc.ssl_server_credentials([(key, certificate)], authority, bool(authority))
        return server, server.add_secure_port(address, credentials)

    def _http_server(self, port, tls):
        take = self._take

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if self.headers["Content-Encoding"] == "gzip":
                    body = gzip.decompress(body)
                request = trace_service_pb2.ExportTraceServiceRequest.FromString(body)
                take(request, [*self.headers.items(), (":path", self.path)])
                self.send_response(200)
                self.send_header("Content-Type", "application/x-protobuf")
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            if self._client_ca:
                context.load_verify_locations(self._client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        return server


def main():
    parser = argparse.ArgumentParser(description="Append OTLP spans to a JSON-lines file.")
    parser.add_argument("output")
    parser.add_argument("--grpc-port", type=int, default=0)
    parser.add_argument("--http-port", type=int, default=0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Receiver(**vars(parser.parse_args())) as receiver, contextlib.suppress(KeyboardInterrupt):
        print(receiver.grpc_endpoint, receiver.http_endpoint, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
