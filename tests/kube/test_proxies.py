import json

import pytest
from aiohttp import web

from dra.kube.client import Client
from dra.util.proxies import proxy_for


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_direct"),
    [
        ("10.96.0.1", "", False),
        ("10.96.0.1", ".svc, 10.96.0.0/12", True),
        ("10.96.0.1", "10.0.0.0/16,fd00::/8,0.1,bad/range,[,x:port,", False),
        ("10.96.0.1", "10.96.0.1:443", True),
        ("10.96.0.1:6443", "10.96.0.1:443", False),
        ("[fd00::1]", "fd00::/8", True),
        ("[fd00::1]", "fd00:0::1", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("api.example", "*", True),
        ("API.corp.example", "Corp.example", True),
        ("api.corp.example", "*.corp.example", True),
        ("corp.example", ".corp.example", False),
        ("mycorp.example", "corp.example,10.0.0.0/8", False),
        ("localhost:6443", "", True),
        ("127.0.0.2", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(server, no_proxy, is_direct):
    environ = {"https_proxy": "proxy:3128", "HTTP_PROXY": "http://other", "NO_PROXY": no_proxy}
    assert proxy_for(f"https://{server}", environ) == (None if is_direct else "http://proxy:3128")


async def test_the_client_uses_the_proxy_except_for_loopback(server, monkeypatch):
    config = json.loads(server.kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", cluster["server"])  # the fake server plays the proxy too
    server.intercept = lambda request: web.json_response({"asked": request.raw_path})
    for address, asked in ((cluster["server"], "/version"), ("http://k.invalid", "http://k.invalid/version")):
        cluster["server"] = address
        server.kubeconfig.write_text(json.dumps(config))
        async with await Client.connect(server.kubeconfig) as client:
            assert await client.get("/version") == {"asked": asked}
