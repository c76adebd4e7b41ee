import pytest

from dra.kube.client import Client
from tests.support import fake_api


@pytest.fixture(autouse=True)
def no_other_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
async def server(tmp_path):
    async with fake_api.serving(tmp_path) as running:
        yield running


@pytest.fixture
async def client(server):
    async with await Client.connect(server.kubeconfig) as connected:
        yield connected
