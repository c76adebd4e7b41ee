import asyncio
import time

import pytest

from dra.kube import client as client_module
from dra.kube.informer import Informer
from tests.support import odd_objects
from tests.support.node_harness import eventually


def pod(name, value=1, namespace="default", **labels):
    return {"metadata": {"name": name, "namespace": namespace, "uid": name, "labels": labels}, "value": value}


@pytest.fixture
async def follow(server, client):
    tasks = []

    async def follow(**options):
        def changed(before, after, deleted):
            informer.changes.append((before, after, deleted))
            assert after != "trips the handler"

        informer = Informer(client, "/api/v1/pods", lambda each: each["value"], changed, **options)
        informer.changes = []
        tasks.append(asyncio.create_task(informer.run()))
        await eventually(lambda: server._watchers)
        return informer

    yield follow
    for task in tasks:
        assert task.cancel(), "the loop ended"


async def test_the_cache_holds_what_the_selector_matches_in_all_namespaces(server, follow, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 1)
    for each in (pod("a", group="g"), pod("b", 2, "other", group="g"), pod("c")):
        server.put("pods", each)
    informer = await follow(label_selector="group")
    assert informer.cache == {"a": 1, "b": 2}
    for each in (pod("a", group="unkept change"), pod("a", 3, group="g"), pod("b", 2, "other")):
        server.put("pods", each)
    await eventually(lambda: informer.cache == {"a": 3})
    assert informer.changes[2:] == [(1, 3, False), (2, 2, True)]


@pytest.mark.parametrize("fault", ["ended", "broken", "busy"])
async def test_a_watch_resumes_without_a_new_list_and_misses_nothing(server, follow, fault):
    informer = await follow()
    version = server.put("pods", pod("a"))["metadata"]["resourceVersion"]
    await eventually(lambda: informer.cache)
    if fault == "broken":
        server.watches()[0].transport.abort()
    else:
        server.refuse(429, retry_after=1, times=int(fault == "busy"))
        server.tell_watchers(b"")
    began = time.monotonic()
    server.put("pods", pod("b"))
    await eventually(lambda: "b" in informer.cache)
    assert (len(server.lists()), server.watches()[-1].query["resourceVersion"]) == (1, version)
    assert (informer.current, informer.error) == (True, "")
    assert fault != "busy" or time.monotonic() - began >= 1


async def test_a_bookmark_moves_the_version_on(server, follow):
    informer = await follow()
    server.tell_watchers(b'{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "77"}}}\n')
    server.tell_watchers(b"")
    await eventually(lambda: server.watches()[-1].query["resourceVersion"] == "77")
    assert informer.changes == []


@pytest.mark.parametrize("last_line", [b"", b"<html>\n", b'{"kind": "Status"}\n'])
async def test_an_expired_or_garbled_watch_lists_again_and_tells_what_went(server, follow, last_line):
    server.put("pods", pod("a"))
    informer = await follow()
    server.tell_watchers(last_line)
    server.delete("pods", "a", "default")
    if not last_line:
        server.compact()
    await eventually(lambda: not informer.cache)
    assert (informer.changes[-1], len(server.lists())) == ((1, 1, True), 2)


async def test_an_odd_object_costs_only_itself(server, follow):
    server.put("pods", {"metadata": {"name": "unreadable"}})
    server.put("pods", pod("a"))
    informer = await follow()
    server.put("pods", {"metadata": pod("a")["metadata"]})
    server.put("pods", pod("b", "trips the handler"))
    deep = {"type": "ADDED", "object": pod("c") | {"more": "@deep-map"}}
    server.tell_watchers(odd_objects.encoded(deep) + b"\n")
    await eventually(lambda: "c" in informer.cache)
    assert informer.cache == {"a": 1, "b": "trips the handler", "c": 1}
    server.delete("pods", "a", "default")
    await eventually(lambda: "a" not in informer.cache)
    assert len(server.requests) == 2
