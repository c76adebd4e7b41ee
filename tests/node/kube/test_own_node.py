import asyncio

from dra.kube.client import Client
from dra.node.kube import own_node
from dra.util.backoff import Backoff
from tests.support import fake_api
from tests.support.node_harness import eventually


async def test_the_pause_after_a_failed_labelling_starts_short_again_after_a_success(tmp_path, monkeypatch):
    pauses = []

    class Recorded(Backoff):
        def pause(self):
            pauses.append(super().pause())
            return 0

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(own_node, "Backoff", Recorded)
    async with fake_api.serving(tmp_path) as server, await Client.connect(server.kubeconfig) as client:
        server.put("nodes", {"metadata": {"name": "n"}})
        node = own_node.OwnNode(client, "n", lambda labels: None)
        task = asyncio.create_task(node.keep_labels())
        for labels in ({"a": "1"}, {"a": "2"}):
            server.refuse(500, times=3)
            node.want_labels(labels)
            await eventually(
                lambda now=labels: server.objects["nodes"]["", "n"]["metadata"].get("labels") == now
            )
        task.cancel()
    assert pauses[3] <= 1 < pauses[2]


async def test_a_default_label_that_an_administrator_has_set_stays(tmp_path):
    async with fake_api.serving(tmp_path) as server, await Client.connect(server.kubeconfig) as client:
        server.put("nodes", {"metadata": {"name": "n", "labels": {"a": "theirs", "b": "theirs"}}})
        node = own_node.OwnNode(client, "n", lambda labels: None)
        await node.read()
        task = asyncio.create_task(node.keep_labels())
        node.want_labels(dict.fromkeys("abc", "ours"), defaults="ac")
        wanted = {"a": "theirs", "b": "ours", "c": "ours"}
        await eventually(lambda: server.objects["nodes"]["", "n"]["metadata"]["labels"] == wanted)
        task.cancel()
