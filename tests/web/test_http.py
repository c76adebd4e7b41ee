import asyncio
import contextlib
import logging
import shutil
import ssl

import aiohttp
import pytest
from aiohttp import web

from dra.util.errors import InputError
from npu_observe.settings import WebOptions
from npu_observe.web import credentials, listener
from npu_observe.web.server import WebServer
from tests.support import snapshots
from tests.support.certificates import self_signed
from tests.support.scrapes import Page, Rig


@pytest.fixture
async def rig(tmp_path):
    return await Rig(snapshots.busy_node(), tmp_path / "state").start()


@pytest.fixture
async def serve(rig, monkeypatch):
    monkeypatch.setattr(credentials, "CHECK_SECONDS", 0)
    servers = []

    async def page(request):
        return web.Response(text="page")

    async def start(**options):
        options = WebOptions(**{"listen": ("127.0.0.1", 0)} | options)
        servers.append(WebServer(options, rig.exporter, rig.view, [web.get("/", page)]))
        await servers[-1].start()
        return servers[-1]

    yield start
    for server in servers:
        await server.stop()


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Self-signed pairs, each of which is its own authority."""
    directory = tmp_path_factory.mktemp("keys")
    for name in ("old", "new", "client"):
        self_signed(directory, name)
    return directory


def trusting(keys, server, client=None):
    context = ssl.create_default_context(cafile=keys / f"{server}.crt")
    if client:
        context.load_cert_chain(keys / f"{client}.crt", keys / f"{client}.key")
    return context


async def fetch(server, path="/metrics", method="GET", tls=None, **arguments):
    url = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}{path}"
    async with (
        aiohttp.ClientSession() as session,
        session.request(method, url, ssl=tls or True, **arguments) as response,
    ):
        response.content_text = await response.text()
        return response


async def status(*arguments, **named):
    return (await fetch(*arguments, **named)).status


async def test_it_logs_its_real_port_and_serves_metrics_and_the_given_routes(serve, caplog):
    caplog.set_level(logging.INFO)
    server = await serve()
    assert f"listening on http://127.0.0.1:{server.port}" in caplog.text
    assert Page((await fetch(server)).content_text).value("npu_node_devices") == 4
    assert (await fetch(server, "/")).content_text == "page"
    assert await status(server, "/absent") == 404


@pytest.mark.parametrize(
    ("codings", "coding"),
    [("gzip", "gzip"), ("br, gzip;q=0.5", "gzip"), ("gzip;q=0", None), ("identity", None)],
)
async def test_format_and_compression_are_negotiated(serve, codings, coding):
    accept = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5"
    response = await fetch(await serve(), headers={"Accept": accept, "Accept-Encoding": codings})
    assert response.headers.get("Content-Encoding") == coding
    assert response.content_type == "application/openmetrics-text"
    assert response.content_text.endswith("# EOF\n")


async def test_each_probe_fails_for_its_own_reasons(serve, rig):
    server = await serve()
    rig.change(not_ready=("no chips found",))
    ready = await fetch(server, "/readyz")
    assert (ready.status, ready.content_text, await status(server, "/healthz")) == (
        503,
        "no chips found\n",
        200,
    )
    rig.change(not_ready=(), not_alive=("the socket is gone",))
    assert (await status(server, "/readyz"), await status(server, "/healthz")) == (503, 503)
    rig.change(devices=(), claims=(), searched=True)
    assert await status(server, "/readyz?idle=ok") == 503


async def test_a_reason_with_a_lone_surrogate_is_still_shown(serve, rig):
    rig.change(not_ready=("cannot read /dev/\udcff",))
    ready = await fetch(await serve(), "/readyz")
    assert (ready.status, ready.content_text) == (503, "cannot read /dev/\\udcff\n")


async def test_a_node_with_neither_chips_nor_claims_may_count_as_ready(serve, rig):
    server, claims = await serve(), rig.state.claims
    rig.change(not_ready=("no NPU was found",), devices=(), claims=(), searched=False)
    assert await status(server, "/readyz?idle=ok") == 503
    rig.change(searched=True)
    assert (await status(server, "/readyz?idle=ok"), await status(server, "/readyz")) == (200, 503)
    rig.change(claims=claims)
    assert await status(server, "/readyz?idle=ok") == 503


async def test_a_taken_port_is_named(serve):
    port = (await serve()).port
    with pytest.raises(InputError, match=f"127.0.0.1:{port}: Address already in use"):
        await serve(listen=("127.0.0.1", port))


async def test_only_small_reads_are_accepted_and_bad_requests_are_not_logged(serve, caplog):
    server = await serve()
    assert [await status(server, method=method) for method in ("HEAD", "POST", "PUT", "DELETE")] == [
        200,
        405,
        405,
        405,
    ]
    assert await status(server, data=b"x") == 413
    assert await status(server, headers={"X-Long": "x" * 9000}) == 400
    assert await status(server, headers={f"X-{number}": "x" for number in range(70)}) == 400
    assert not caplog.records


async def test_a_token_guards_all_but_the_probes_and_follows_its_file(serve, tmp_path):
    path = tmp_path / "token"
    path.write_bytes(b"\xef\xbb\xbffirst\r\n")
    server = await serve(token_file=path)

    def authorized(value):
        return status(server, headers={"Authorization": value})

    assert [await status(server, each) for each in ("/", "/metrics", "/healthz", "/readyz")] == [
        401,
        401,
        200,
        200,
    ]
    assert [await authorized(each) for each in ("Bearer first", "Basic eDpmaXJzdA==")] == [200, 200]
    assert [await authorized(each) for each in ("Bearer firs", "Bearer", "Basic é", "first")] == [401] * 4
    path.write_text("the-second")
    assert [await authorized(each) for each in ("Bearer first", "Bearer the-second")] == [401, 200]
    path.write_text("")
    assert [await authorized(each) for each in ("Bearer ", "Bearer the-second")] == [401, 200]


async def test_tls_follows_rotation_and_survives_half_of_one(serve, keys, tmp_path):
    cert, key = (
        shutil.copy(keys / "old.crt", tmp_path / "crt"),
        shutil.copy(keys / "old.key", tmp_path / "key"),
    )
    server = await serve(tls_cert=cert, tls_key=key)
    shutil.copy(keys / "new.crt", cert)
    assert await status(server, tls=trusting(keys, "old")) == 200
    shutil.copy(keys / "new.key", key)
    assert await status(server, tls=trusting(keys, "new")) == 200


async def test_a_client_certificate_guards_all_but_the_probes(serve, keys):
    server = await serve(
        tls_cert=keys / "old.crt", tls_key=keys / "old.key", tls_client_ca=keys / "client.crt"
    )
    assert await status(server, tls=trusting(keys, "old", "client")) == 200
    assert await status(server, tls=trusting(keys, "old")) == 403
    assert await status(server, "/readyz", tls=trusting(keys, "old")) == 200
    with pytest.raises(aiohttp.ClientError):
        await fetch(server, tls=trusting(keys, "old", "new"))


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"tls_cert": "old.crt"}, "needs both"),
        ({"tls_cert": "old.crt", "tls_key": "absent"}, "absent: cannot read"),
        ({"tls_cert": "old.crt", "tls_key": "new.key"}, "its own key"),
        ({"tls_cert": "old.crt", "tls_key": "old.key", "tls_client_ca": "old.key"}, "no PEM certificate"),
        ({"token_file": "old.crt"}, "one token"),
    ],
)
async def test_bad_credentials_stop_start_up(serve, keys, files, complaint):
    with pytest.raises(InputError, match=complaint):
        await serve(**{option: keys / name for option, name in files.items()})


@contextlib.asynccontextmanager
async def silent_clients(server, count):
    streams = [await asyncio.open_connection("127.0.0.1", server.port) for _ in range(count)]
    try:
        yield streams
    finally:
        for _, writer in streams:
            writer.close()


@pytest.mark.parametrize("secure", [False, True])
async def test_idle_connections_make_way_for_a_probe(serve, keys, secure, monkeypatch):
    monkeypatch.setattr(listener, "FIRST_REQUEST_SECONDS", 100)
    server = await serve(**{"tls_cert": keys / "old.crt", "tls_key": keys / "old.key"} if secure else {})
    async with silent_clients(server, listener.MAX_CONNECTIONS + 5) as streams:
        assert await status(server, "/healthz", tls=trusting(keys, "old") if secure else None) == 200
        await asyncio.wait_for(streams[5][0].read(), 20)
        assert [reader.at_eof() for reader, _ in streams] == [True] * 6 + [False] * (len(streams) - 6)


async def test_an_unfinished_request_is_cut_off_but_a_scraper_keeps_its_connection(serve, monkeypatch):
    monkeypatch.setattr(listener, "SWEEP_SECONDS", 0.05)
    server = await serve()
    async with silent_clients(server, 1) as ((answers, scraper),):
        scraper.write(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
        await answers.readuntil(b"page")
        monkeypatch.setattr(listener, "FIRST_REQUEST_SECONDS", 0.1)
        async with silent_clients(server, 1) as ((reader, writer),):
            writer.write(b"GET /metrics HTT")
            with contextlib.suppress(ConnectionError):
                assert await asyncio.wait_for(reader.read(), 20) == b""
        scraper.write(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
        assert b"200 OK" in await answers.readuntil(b"page")


async def answer(stream, target=b"/", header=b"X: y"):
    """The status line of the answer to a request that is sent byte for byte."""
    reader, writer = stream
    writer.write(b"GET %s HTTP/1.1\r\nHost: x\r\n%s\r\n\r\n" % (target, header))
    return (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0].decode()


@pytest.mark.parametrize("probes", [2, listener.RESERVED_CONNECTIONS])
async def test_probes_that_come_together_are_all_answered_beside_idle_keep_alive_clients(serve, probes):
    server = await serve()
    async with silent_clients(server, listener.MAX_CONNECTIONS) as idle:
        for stream in idle:
            assert await answer(stream) == "HTTP/1.1 200 OK"
        async with silent_clients(server, probes) as streams:
            answers = [await answer(stream, b"/healthz") for stream in reversed(streams)]
            assert answers == ["HTTP/1.1 200 OK"] * probes


async def test_silent_clients_do_not_displace_a_scraper(serve, monkeypatch):
    monkeypatch.setattr(listener, "FIRST_REQUEST_SECONDS", 1000)
    server = await serve()
    async with silent_clients(server, 1) as (scraper,):
        await answer(scraper)
        await scraper[0].readuntil(b"page")
        async with silent_clients(server, listener.MAX_CONNECTIONS + 5):
            assert await status(server, "/healthz") == 200
            assert await answer(scraper) == "HTTP/1.1 200 OK"


@pytest.mark.parametrize(
    ("target", "header", "expected"),
    [
        (b"/metrics", b"Expect: \xff", 417),
        (b"/healthz", b"Expect: more", 417),
        (b"/absent", b"Expect: \xed\xa0\xbd", 417),
        (b"/metrics", b"Expect: 100-Continue", 100),
        (b"/metrics", b"Accept: \xff", 200),
        (b"/metrics", b"Accept: application/openmetrics-text;version=abc", 200),
        (b"/metrics", b"Accept: application/openmetrics-text;version=1.\xc2\xb2;escaping", 200),
        (b"/metrics", b"Accept: text/plain;version=" + b"9" * 5000, 200),
        (b"/metrics", b"Accept: text/plain;version=;=;escaping=\xff=", 200),
        (b"/metrics", b"Accept-Encoding: gzip;q=\xff", 200),
        (b"/metrics", b"Connection: upgrade\r\nUpgrade: \xff", 200),
        (b"/metrics", b"Content-Length: \xff", 400),
        (b"/metrics", b"Transfer-Encoding: \xff", 400),
        (b"/metrics", b"\xff: x", 400),
        (b"/readyz?idle=%ff%ed%a0%bd", b"Cookie: \xff", 200),
        (b"/%ff%00", b"X: y", 404),
        (b"/\xff", b"X: y", (400, 404)),
        (b"//[", b"X: y", 404),
        (b"http://[/", b"X: y", 400),
        (b"http://x:99999/", b"X: y", 400),
        (b"http://xn--/metrics", b"X: y", 200),
        (b"http://x", b"X: y", (200, 404)),
        (b"*", b"X: y", (400, 404)),
    ],
    ids=lambda value: ascii(value)[:40],
)
async def test_an_odd_request_is_answered_and_not_logged(serve, caplog, target, header, expected):
    async with silent_clients(await serve(), 1) as (stream,):
        line = await asyncio.wait_for(answer(stream, target, header), 5)
    assert int(line.split()[1]) in (expected if isinstance(expected, tuple) else (expected,))
    assert not caplog.records
