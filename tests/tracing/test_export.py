import asyncio
import random
import socket
import subprocess
import sys
import threading
import uuid

import pytest

from dra.model.reports import OperationKind
from dra.util.errors import InputError, RefusedError
from npu_observe.tracing import ids, sampling
from npu_observe.tracing.observer import JOURNAL_NAME
from npu_observe.tracing.otlp_config import find_otlp_config
from tests.support import certificates, otlp, traced

ENDPOINT, PROTOCOL = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_PROTOCOL"


def cycle(tracer, clock, **changes):
    claim = traced.claim(prepared_at=clock.seconds, **changes)
    tracer.observe(traced.prepare(clock, claim))
    tracer.observe(traced.unprepare(clock, claim))
    return claim


@pytest.mark.parametrize(
    ("option", "environ", "expected"),
    [
        (None, {}, None),
        (" ", {ENDPOINT: ""}, None),
        ("c:4317", {"OTEL_SDK_DISABLED": "True"}, None),
        ("c:4317", {"OTEL_TRACES_EXPORTER": "none"}, None),
        ("c:4317", {ENDPOINT: "other:1"}, "grpc http://c:4317"),
        (" c \n", {}, "grpc http://c:4317"),
        ("[::1]:55", {}, "grpc http://[::1]:55"),
        ("HTTPS://C/", {}, "grpc https://c:443"),
        ("c:4317", {"OTEL_EXPORTER_OTLP_INSECURE": "false"}, "grpc https://c:4317"),
        ("c:4317", {"OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE": "ca.crt"}, "grpc https://c:4317"),
        ("c:443", {}, "grpc https://c:443"),
        (None, {ENDPOINT: "c:443/otlp"}, "http/protobuf https://c:443/otlp/v1/traces"),
        ("c:443", {"OTEL_EXPORTER_OTLP_INSECURE": "true"}, "grpc http://c:443"),
        ("http://c:443", {}, "grpc http://c:443"),
        ("c:8443", {}, "grpc http://c:8443"),
        ("http://c:4318", {}, "http/protobuf http://c:4318/v1/traces"),
        ("http://c:4318", {PROTOCOL: "grpc"}, "grpc http://c:4318"),
        ("https://c/otlp/v1/traces", {}, "http/protobuf https://c:443/otlp/v1/traces"),
        (None, {ENDPOINT: "http://c:9/", PROTOCOL: "http/protobuf"}, "http/protobuf http://c:9/v1/traces"),
        (
            None,
            {ENDPOINT: "x:1", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://c/in"},
            "http/protobuf http://c:80/in",
        ),
    ],
)
def test_the_option_and_the_standard_variables_choose_the_destination(option, environ, expected):
    found = find_otlp_config(option, environ)
    assert (found and f"{found.protocol} {found.url}") == expected
    assert sampling.export_ratio(option, environ) == (1 if expected else 0)


@pytest.mark.parametrize(
    "endpoint",
    ["c:port", "c:99999", "c:0", "ftp://c", "http://", "[::1", "a b:1", "u:secret@c:1", "c/?k=secret"],
)
def test_a_bad_endpoint_is_refused_without_being_quoted(endpoint):
    with pytest.raises(InputError, match="the OTLP endpoint") as refusal:
        find_otlp_config(endpoint, {})
    assert "secret" not in str(refusal.value)
    assert sampling.export_ratio(endpoint, {}) == 0


@pytest.mark.parametrize(
    ("environ", "complaint"),
    [
        ({ENDPOINT: "127.0.0.1:port"}, "bad port"),
        ({PROTOCOL: "http/json"}, "use grpc or http/protobuf"),
        ({ENDPOINT: "https://127.0.0.1:1", "OTEL_EXPORTER_OTLP_CLIENT_KEY": __file__}, "set both"),
        ({"OTEL_EXPORTER_OTLP_CERTIFICATE": "/absent.crt"}, "cannot read /absent.crt"),
        ({"OTEL_EXPORTER_OTLP_COMPRESSION": "zip"}, "use gzip or none"),
        ({"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "1k"}, "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT must be"),
    ],
)
async def test_a_bad_setting_is_logged_and_the_store_still_works(
    start, clock, receiver, monkeypatch, caplog, tmp_path, environ, complaint
):
    for name, value in ({ENDPOINT: receiver.grpc_endpoint} | environ).items():
        monkeypatch.setenv(name, value)
    tracer = await start(None)
    claim = cycle(tracer, clock)
    await tracer.stop()

    assert complaint in caplog.text
    assert len(tracer.find(claim.trace_id).spans) == 9
    assert not tracer.is_exported(claim.trace_id)
    assert not receiver.spans
    assert not (tmp_path / "state" / JOURNAL_NAME).exists()


@pytest.mark.parametrize(
    ("environ", "warning"),
    [
        ({"OTEL_TRACES_SAMPLER": "xray"}, "use always_on"),
        ({"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "10%"}, "from 0 to 1"),
        ({"OTEL_EXPORTER_OTLP_COMPRESSION": "none"}, None),
        ({"OTEL_EXPORTER_OTLP_TRACES_COMPRESSION": ""}, None),
    ],
)
async def test_a_bad_sampler_or_no_compression_leaves_export_on(
    start, clock, receiver, monkeypatch, caplog, environ, warning
):
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    tracer = await start()
    claim = cycle(tracer, clock)
    await tracer.stop()

    assert receiver.wait_for("npu.allocation").trace_id == claim.trace_id
    assert sampling.export_ratio("c:4317", environ) == 1
    warnings = [each.getMessage() for each in caplog.records if each.levelname == "WARNING"]
    assert [warning in each for each in warnings] == ([True] if warning else [])


@pytest.mark.parametrize("protocol", ["grpc", "http"])
async def test_a_client_certificate_is_shown_whichever_form_names_the_ca(
    start, clock, tmp_path, monkeypatch, protocol
):
    tls, (certificate, key) = (certificates.self_signed(tmp_path, name) for name in ("collector", "daemon"))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE", str(tls[0]))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", str(certificate))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", str(key))
    with otlp.Receiver(tls=tls, client_ca=certificate) as receiver:
        tracer = await start(getattr(receiver, f"{protocol}_endpoint"))
        cycle(tracer, clock)
        await tracer.stop()
    assert receiver.find("npu.allocation")


def test_opentelemetry_is_not_imported_while_export_is_off():
    script = (
        "import asyncio, sys; from dra.model.options import NodeOptions;"
        "from npu_observe import logging_setup, settings;"
        "from npu_observe.api.routes import TraceObserver;"
        "asyncio.run(TraceObserver(settings.Settings(node=NodeOptions(node_name='n'))).start());"
        "print([name for name in sys.modules if name.startswith('opentelemetry')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("protocol", ["grpc", "http"])
@pytest.mark.parametrize("secured", [False, True])
async def test_both_protocols_carry_headers_and_the_resource(
    start, clock, tmp_path, monkeypatch, caplog, protocol, secured
):
    tls = certificates.self_signed(tmp_path, "collector") if secured else None
    if tls:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(tls[0]))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificates.self_signed(tmp_path, "other")[0]))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20abc,x-tenant=ml")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "npus")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "k8s.cluster.name=east")
    with otlp.Receiver(tls=tls) as receiver:
        tracer = await start(getattr(receiver, f"{protocol}_endpoint"))
        cycle(tracer, clock)
        await tracer.stop()

    resource = receiver.wait_for("npu.allocation").resource
    assert [resource[key] for key in ("service.name", "k8s.cluster.name", "k8s.node.name")] == [
        "npus",
        "east",
        "node-1",
    ]
    assert ("headers travel in the clear" in caplog.text) is not secured
    assert "abc" not in caplog.text.replace(str(tmp_path), "")
    headers = receiver.headers[0]
    assert (headers["authorization"], headers["x-tenant"]) == ("Bearer abc", "ml")
    assert headers.get(":path") == ("/v1/traces" if protocol == "http" else None)


async def test_a_root_is_exported_while_the_daemon_runs(start, clock, receiver, monkeypatch):
    monkeypatch.setattr("npu_observe.tracing.observer.TICK_SECONDS", 0.01)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.prepare(clock, claim))
    clock.advance(61)
    root = await asyncio.to_thread(receiver.wait_for, "npu.allocation")
    assert root.trace_id == claim.trace_id


@pytest.mark.parametrize("form", ["127.0.0.1:{}", "http://127.0.0.1:{}/v1/traces"])
async def test_a_silent_collector_does_not_hold_up_shutdown(start, clock, monkeypatch, caplog, form):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "100000")
    before = set(threading.enumerate())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        tracer = await start(form.format(silent.getsockname()[1]))
        monkeypatch.setattr("npu_observe.tracing.observer.DRAIN_SECONDS", 0.05)
        for _ in range(30):
            cycle(tracer, clock)
        await asyncio.wait_for(tracer.stop(), 15)
        left = [
            thread for thread in set(threading.enumerate()) - before if not thread.name.startswith("asyncio")
        ]
        assert all(thread.daemon for thread in left)
    assert "did not take the last spans" in caplog.text


@pytest.mark.parametrize("ratio", [0, 0.01, 0.25, 0.5, 0.9, 1])
def test_the_ratio_holds_for_ids_that_are_uuids(ratio):
    bits = random.Random(1).getrandbits
    kept = sum(sampling.is_exported(uuid.UUID(int=bits(128), version=4).hex, ratio) for _ in range(20000))
    assert kept / 20000 == pytest.approx(ratio, rel=0.1 if 0 < ratio < 1 else 0)


async def test_a_claims_spans_are_sampled_together_with_its_release(start, clock, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    tracer = await start()
    kept, dropped = (cycle(tracer, clock, trace_id="1" * 18 + digit * 14) for digit in "c3")
    await tracer.stop()

    assert sampling.export_ratio(receiver.grpc_endpoint) == 0.5
    assert len(receiver.find(attributes={"npu.claim.uid": kept.ref.uid})) == 9
    assert [span.name for span in receiver.spans if "npu.claim.uid" not in span.attributes] == [
        traced.PREPARE,
        traced.UNPREPARE,
    ]
    assert len(receiver.spans) == 11
    assert len(tracer.find(dropped.trace_id).spans) == 9
    assert sampling.is_exported(ids.trace_id_of(traced.operation(clock, OperationKind.EVICT, kept)), 0.5)


@pytest.mark.parametrize(
    ("header", "valid"),
    [
        (f" 00-{'A' * 32}-{'b' * 16}-00\n", True),
        (f"01-{'a' * 32}-{'b' * 16}-01-more", True),
        (f"00-{'a' * 32}-{'b' * 16}-01-more", False),
        (f"ff-{'a' * 32}-{'b' * 16}-01", False),
        (f"00-{'0' * 32}-{'b' * 16}-01", False),
        (f"00-{'a' * 32}-{'0' * 16}-01", False),
        (f"00-{'a' * 31}-{'b' * 16}-01", False),
        ("", False),
        ("\ud83d", False),
        pytest.param(f"00-{'a' * 32}-{'b' * 16}-01{'-' * 200_000}", False, id="huge"),
    ],
)
async def test_only_a_valid_traceparent_is_linked(start, clock, receiver, header, valid):
    tracer, claim = await start(), traced.claim()
    tracer.observe(traced.prepare(clock, claim))
    tracer.observe(traced.pod(claim, traced.T0, traceparent=header))
    await tracer.stop()
    link = {"trace_id": "a" * 32, "span_id": "b" * 16, "attributes": {"npu.link": "traceparent"}}
    assert receiver.wait_for("npu.allocation").links == ([link] if valid else [])


async def test_plaintext_without_headers_is_not_warned_of(start, caplog):
    await start()
    assert not caplog.records


async def test_the_sdks_limits_apply_to_exported_spans_only(start, clock, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "8")
    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "6")
    monkeypatch.setenv("OTEL_SPAN_LINK_COUNT_LIMIT", "0")
    tracer, claim = await start(), traced.claim("a-long-pod-name")
    tracer.observe(traced.prepare(clock, claim, RefusedError("npu-0 is full")))
    await tracer.stop()

    prepare = receiver.wait_for("npu.prepare")
    assert len(prepare.attributes) == 6
    assert (prepare.attributes["k8s.pod.name"], prepare.attributes["error.type"]) == ("a-long-p", "RefusedE")
    assert prepare.events[0]["attributes"]["exception.message"] == "npu-0 is"
    assert not receiver.wait_for(traced.PREPARE).links
    assert tracer.find(claim.trace_id).identity["k8s.pod.name"] == "a-long-pod-name"
