import asyncio
import json
import ssl
import subprocess
from datetime import UTC, datetime

import pytest
from aiohttp import web

from dra.kube import credentials
from dra.kube.client import ApiError, Client
from dra.util.errors import InputError
from npu_observe.demo.fake_apiserver import refusal
from tests.support import certificates, tools
from tests.support.clocks import SkippingClock

VERSION = "client.authentication.k8s.io/v1"


def connect(server, user, clock=None):
    config = json.loads(server.kubeconfig.read_text())
    config["users"][0]["user"] = user
    server.kubeconfig.write_text(json.dumps(config))
    return Client.connect(server.kubeconfig, clock=clock)


async def token_sent(server, client):
    await client.get("/version")
    return server.requests[-1].headers["Authorization"].removeprefix("Bearer ")


def plugin(directory, script='echo "$KUBERNETES_EXEC_INFO" >> "$HERE/runs"; cat "$HERE/answer"', **more):
    (directory / "plugin").write_text(f"#!/bin/sh\n{script}\n")
    (directory / "plugin").chmod(0o755)
    variables = [{"name": "HERE", "value": str(directory)}]
    return {
        "exec": {
            "apiVersion": VERSION,
            "command": "./plugin",
            "env": variables,
            "interactiveMode": "Never",
            **more,
        }
    }


def answer(directory, **status):
    (directory / "answer").write_text(
        json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})
    )


async def test_a_token_file_is_read_again_each_minute_and_may_be_briefly_gone(server, tmp_path):
    clock, file = SkippingClock(), tmp_path / "token"
    file.write_text("one\n")
    async with await connect(server, {"tokenFile": "token", "token": "stale"}, clock) as client:
        file.write_text("two\n")
        assert await token_sent(server, client) == "one"
        clock.skip(61)
        assert await token_sent(server, client) == "two"
        file.unlink()
        clock.skip(61)
        assert await token_sent(server, client) == "two"


async def test_a_plugin_runs_once_for_each_expiry(server, tmp_path):
    clock = SkippingClock()
    answer(
        tmp_path, token="one", expirationTimestamp=datetime.fromtimestamp(clock.time() + 900, UTC).isoformat()
    )
    async with await connect(server, plugin(tmp_path, provideClusterInfo=True), clock) as client:
        answer(tmp_path, token="two")
        assert await token_sent(server, client) == "one"
        clock.skip(901)
        assert await asyncio.gather(*(token_sent(server, client) for _ in range(3))) == ["two"] * 3
    _, request = map(json.loads, (tmp_path / "runs").read_text().splitlines())
    assert request["spec"] == {
        "interactive": False,
        "cluster": {"server": str(server.requests[0].url.origin())},
    }


async def test_a_refused_token_is_replaced_at_once_but_a_failing_plugin_sends_nothing(server, tmp_path):
    answer(tmp_path, token="revoked")
    async with await connect(server, plugin(tmp_path)) as client:
        answer(tmp_path, token="new")
        server.refuse(401)
        assert await token_sent(server, client) == "new"
        (tmp_path / "answer").unlink()
        server.intercept = lambda request: refusal(401, "Unauthorized")
        for _ in range(2):
            with pytest.raises(ApiError, match="ended with status 1: cat: "):
                await client.get("/version")
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"command": "no-such-plugin", "installHint": "ask\nyour admin"}, "was not found; ask your admin"),
        ({"script": "echo log in first >&2; exit 3"}, "ended with status 3: log in first"),
        ({"script": "echo hello"}, "printed no valid ExecCredential"),
        ({"script": "exec sleep 60"}, "did not end"),
        ({"apiVersion": f"{VERSION}beta1"}, "correct its apiVersion"),
        ({}, "gave neither a token nor a certificate"),
    ],
)
async def test_a_plugin_that_gives_no_credential_is_an_error(server, tmp_path, monkeypatch, options, cause):
    if cause == "did not end":
        monkeypatch.setattr(credentials, "PLUGIN_SECONDS", 0.1)
    answer(tmp_path)
    with pytest.raises(InputError, match=cause):
        await connect(server, plugin(tmp_path, **options))


async def test_a_written_token_comes_before_a_plugin(server, tmp_path):
    async with await connect(server, {"token": "written", **plugin(tmp_path, "exit 1")}) as client:
        assert await token_sent(server, client) == "written"


@pytest.fixture
async def https():
    """Starts a server that answers with the name in the client's certificate."""

    async def who(request):
        peer = request.transport.get_extra_info("peercert")
        return web.json_response({"name": peer["subject"][0][0][1] if peer else ""})

    app = web.Application()
    app.router.add_get("/version", who)
    runner = web.AppRunner(app)
    await runner.setup()

    async def start(own, *clients):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*own)
        for certificate, _ in clients:
            tls.load_verify_locations(certificate)
            tls.verify_mode = ssl.CERT_REQUIRED
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        return f"https://127.0.0.1:{runner.addresses[0][1]}"

    yield start
    await runner.cleanup()


async def connect_tls(server, url, authority, user, clock=None):
    config = json.loads(server.kubeconfig.read_text())
    config["clusters"][0]["cluster"] = {"server": url, "certificate-authority": authority}
    server.kubeconfig.write_text(json.dumps(config))
    return await connect(server, user, clock)


async def test_a_plugins_new_certificate_replaces_the_open_connections(server, https, tmp_path):
    own, *clients = (certificates.self_signed(tmp_path, name) for name in ("server", "old", "new"))
    clock = SkippingClock()

    def offer(certificate, key):
        expiry = datetime.fromtimestamp(clock.time() + 900, UTC).isoformat()
        answer(
            tmp_path,
            clientCertificateData=certificate.read_text(),
            clientKeyData=key.read_text(),
            expirationTimestamp=expiry,
        )

    offer(*clients[0])
    async with await connect_tls(
        server, await https(own, *clients), "server.crt", plugin(tmp_path), clock
    ) as client:
        assert await client.get("/version") == {"name": "old"}
        clock.skip(901)
        offer(*clients[1])
        assert await client.get("/version") == {"name": "new"}


async def test_an_older_clusters_authority_is_trusted_but_a_strangers_is_not(
    server, https, tmp_path, monkeypatch
):
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    bare = "-config bare.cnf"
    (tmp_path / "bare.cnf").write_text(
        "[req]\ndistinguished_name=req\nx509_extensions=bare\n[bare]\nbasicConstraints=CA:TRUE\n"
        "subjectKeyIdentifier=none\nauthorityKeyIdentifier=none\n"
    )
    for command in (
        f"req -x509 {key} {bare} -subj /CN=ca -keyout ca.key -out ca.crt",
        f"req -x509 {key} {bare} -subj /CN=api -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1",
    ):
        subprocess.run(
            [tools.require("openssl"), *command.split()], cwd=tmp_path, check=True, capture_output=True
        )
    lenient = ssl.create_default_context

    def as_from_python_3_13(*arguments, **options):
        context = lenient(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    url = await https((tmp_path / "api.crt", tmp_path / "api.key"))
    async with await connect_tls(server, url, "ca.crt", {}) as client:
        assert await client.get("/version") == {"name": ""}
    certificates.self_signed(tmp_path, "stranger")
    async with await connect_tls(server, url, "stranger.crt", {}) as client:
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            await client.get("/version")


async def test_the_user_that_a_context_impersonates_is_sent(server):
    user = {"as": "jo", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/team": ["ml"]}}
    async with await connect(server, {"token": "admin", **user}) as client:
        assert await token_sent(server, client) == "admin"
    assert [pair for pair in server.requests[-1].headers.items() if pair[0].startswith("Impersonate")] == [
        ("Impersonate-User", "jo"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
        ("Impersonate-Extra-x.io%2Fteam", "ml"),
    ]
