"""Reads a server's odd objects in every way that the daemon and `explain` do."""

import json
from dataclasses import asdict

from dra.kube.client import RESOURCE_API
from dra.kube.objects import resourceslice
from dra.kube.objects.pod import parse_pod
from dra.kube.objects.resourceclaim import parse_claim
from npu_observe.demo.objects import DRIVER
from npu_observe.explain import render
from npu_observe.explain.workload import explain
from tests.support import manifests
from tests.support.odd_objects import NODE

CLASS = {"metadata": {"name": "odd-any"}, "spec": {}}
BYSTANDER = (  # a sound pod, whose explanation reads every claim and slice
    manifests.claim("bystander", manifests.request("odd-any")),
    manifests.pod("bystander", claims=["bystander"])[0],
)


async def read_everything(client):
    for claim in await client.items(f"{RESOURCE_API}/resourceclaims"):
        allocation = parse_claim(claim, DRIVER, NODE)
        allocation.config_error.encode()
        assert 0 <= (allocation.claim.allocated_at or 0) * 1e9 < 2**63
        assert all(0 <= each < 2**63 for result in allocation.results for each in result.consumed.values())
    for pod in await client.items("/api/v1/pods"):
        json.dumps(asdict(parse_pod(pod)), ensure_ascii=False).encode()
    for each in await client.items(resourceslice.PATH):
        devices = each["spec"].get("devices", ())
        assert resourceslice.differences(devices, devices) == {}
    for name in ("odd", "bystander"):
        explanation = await explain(client, "pod", "default", name)
        assert b"cannot read" not in render.as_text(explanation, everything=True).encode()
