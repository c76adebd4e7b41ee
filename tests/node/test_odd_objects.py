"""The odd objects that the API server accepts, sent to a running node rather than to its parsers."""

import asyncio
import json
import logging

from aiohttp import web
from hypothesis import given

from dra.kube.decoding import decode
from tests.support import odd_objects
from tests.support.node_harness import eventually


def examples(count):
    found = []

    @odd_objects.seeded(count)
    @given(odd_objects.claims(), odd_objects.pods(), odd_objects.slices())
    def collect(claim, pod, resource_slice):
        found.append({"resourceclaims": claim, "pods": pod, "resourceslices": resource_slice})

    collect()
    return found


async def test_no_odd_object_ends_a_loop_or_fails_a_task(site, caplog):
    core = await site(name=odd_objects.NODE, count=2)
    await core.start()

    def read_claim(request):
        """The fake server cannot write the deepest JSON itself."""
        if request.path.endswith("/resourceclaims/odd"):
            claim = core.api.objects["resourceclaims"]["default", "odd"]
            return web.Response(body=odd_objects.encoded(claim), content_type="application/json")
        return None

    core.intercept = read_claim
    prepared = 0
    for number, example in enumerate(examples(60)):
        for resource, item in example.items():
            uid = "u" if resource == "pods" else f"00000000-0000-4000-8000-{number:012}"
            plain = decode(json.dumps(item).encode()) if resource == "resourceslices" else item
            stored = core.api.put(resource, plain | {"metadata": item["metadata"] | {"uid": uid}})
            # The same again, with the nulls and the depth that the fake server cannot hold.
            change = {"type": "MODIFIED", "object": item | {"metadata": stored["metadata"]}}
            core.api.tell_watchers(odd_objects.encoded(change) + b"\n", resource)
        claim = core.api.objects["resourceclaims"]["default", "odd"]
        prepared += not (await core.prepare(claim)).error
        await asyncio.sleep(0.02)
        assert await core.unprepare(claim) == "", json.dumps(example)
    await core.sampled(2)

    assert prepared
    assert core.node.context.tasks.stopped == []
    assert [
        each.getMessage() for each in caplog.records if each.exc_info or each.levelno >= logging.ERROR
    ] == []
    await eventually(lambda: not core.node.state().not_ready)
    await core.hold("sound", 1)
