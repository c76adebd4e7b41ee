"""What we rely on in an API server. Each check runs against the real server and against the fake."""

import json
import ssl
import uuid

import aiohttp
import yaml

from dra.kube.client import RESOURCE_API
from tests.support import manifests

CLAIMS = f"{RESOURCE_API}/namespaces/default/resourceclaims"
SLICES = f"{RESOURCE_API}/resourceslices"


class RawApi:
    """Plain HTTP, so that our own client hides nothing."""

    def __init__(self, kubeconfig):
        config = yaml.safe_load(kubeconfig.read_text())
        cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"].get("token", "none")
        authority = cluster.get("certificate-authority")
        tls = ssl.create_default_context(cafile=kubeconfig.parent / authority) if authority else True
        self.session = aiohttp.ClientSession(
            cluster["server"],
            connector=aiohttp.TCPConnector(ssl=tls),
            headers={"Authorization": f"Bearer {token}"},
        )
        self.tag = f"t{uuid.uuid4().hex[:8]}"  # keeps one check's objects apart from the others'

    async def send(self, method, path, body=None, **query):
        headers = {
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"
        }
        data = json.dumps(body) if isinstance(body, dict) else body
        async with self.session.request(method, path, data=data, params=query, headers=headers) as response:
            return response.status, await response.read()

    async def ok(self, method, path, body=None, **query):
        status, text = await self.send(method, path, body, **query)
        assert status < 300, text
        return json.loads(text)

    async def refused(self, method, path, body=None):
        status, text = await self.send(method, path, body)
        assert (json.loads(text)["kind"], json.loads(text)["code"]) == ("Status", status)
        return status

    async def watch(self, path, **query):
        status, text = await self.send("GET", path, watch="true", **{"timeoutSeconds": 1} | query)
        assert status == 200, text
        return [json.loads(line) for line in text.splitlines()]

    async def claim(self, name, **labels):
        claim = manifests.claim(f"{self.tag}-{name}", manifests.whole())
        claim["metadata"]["labels"] = {self.tag: name, **labels}
        return await self.ok("POST", CLAIMS, claim)

    def slice(self, devices, node="n"):
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {
            "driver": f"{self.tag}.example",
            "nodeName": f"{self.tag}-{node}",
            "pool": pool,
            "devices": devices,
        }
        return {"metadata": {"generateName": "contract-"}, "spec": spec}

    def names(self, items):
        return [each["metadata"]["labels"][self.tag] for each in items]


async def a_slice_without_devices_has_null(api):
    made = await api.ok("POST", SLICES, api.slice([]))
    (listed,) = (await api.ok("GET", SLICES, fieldSelector=f"spec.driver={api.tag}.example"))["items"]
    assert made["spec"]["devices"] is listed["spec"]["devices"] is None


async def quantities_are_rewritten_and_taints_are_stamped(api):
    capacity = {"a": {"value": "32768Mi"}, "b": {"value": "1025Mi"}, "c": {"value": "100"}}
    taints = [{"key": "k", "effect": "NoSchedule"}]
    made = await api.ok("POST", SLICES, api.slice([{"name": "d", "capacity": capacity, "taints": taints}]))
    (device,) = made["spec"]["devices"]
    assert [each["value"] for each in device["capacity"].values()] == ["32Gi", "1025Mi", "100"]
    assert device["taints"][0]["timeAdded"]


async def a_dry_run_stores_nothing_and_an_oversized_slice_is_refused(api):
    await api.ok("POST", SLICES, api.slice([{"name": f"d{n}"} for n in range(128)]), dryRun="All")
    assert await api.refused("POST", SLICES, api.slice([{"name": f"d{n}"} for n in range(129)])) == 422
    assert (await api.ok("GET", SLICES, fieldSelector=f"spec.driver={api.tag}.example"))["items"] == []


async def lists_follow_selectors_and_namespaces(api):
    for name, labels in (("c", {}), ("a", {"tier": "x"}), ("b", {"tier": "y"})):
        await api.claim(name, **labels)
    cases = {
        "tier=x": "a",
        "tier!=x": "bc",
        "tier": "ab",
        "!tier": "c",
        "tier in (x, y)": "ab",
        "tier notin (y)": "ac",
    }
    for selector, names in cases.items():
        listing = await api.ok("GET", CLAIMS, labelSelector=f"{api.tag},{selector}")
        assert api.names(listing["items"]) == list(names), selector
    others = await api.ok("GET", CLAIMS, labelSelector=api.tag, fieldSelector=f"metadata.name!={api.tag}-a")
    assert api.names(others["items"]) == ["b", "c"]
    assert (await api.ok("GET", CLAIMS.replace("default", "kube-system"), labelSelector=api.tag))[
        "items"
    ] == []


async def pages_share_one_version(api):
    for name in "abc":
        await api.claim(name)
    first = await api.ok("GET", CLAIMS, labelSelector=api.tag, limit=2)
    await api.claim("0")
    more = {"continue": first["metadata"]["continue"]}
    second = await api.ok("GET", CLAIMS, labelSelector=api.tag, limit=500, **more)
    assert (api.names(first["items"]), api.names(second["items"])) == (["a", "b"], ["c"])
    assert second["metadata"] == {"resourceVersion": first["metadata"]["resourceVersion"]}


async def stale_and_repeated_writes_conflict(api):
    old, path = await api.claim("a"), f"{CLAIMS}/{api.tag}-a"
    await api.ok("PATCH", path, {"metadata": {"labels": {"new": "1"}}})
    assert await api.refused("PUT", path, old) == 409
    assert await api.refused("POST", CLAIMS, manifests.claim(f"{api.tag}-a", manifests.whole())) == 409
    stale = {"preconditions": {"resourceVersion": old["metadata"]["resourceVersion"]}}
    assert await api.refused("DELETE", path, stale) == 409
    await api.ok("DELETE", path, {"preconditions": {"uid": old["metadata"]["uid"]}})
    assert await api.refused("GET", path) == 404


async def a_patch_merges_and_status_has_its_own_path(api):
    await api.claim("a", kept="1", gone="1")
    path, status = f"{CLAIMS}/{api.tag}-a", {"allocation": {"allocationTimestamp": "2026-01-01T00:00:00Z"}}
    status["allocation"]["devices"] = {
        "results": [{"request": "r0", "driver": "d.example", "pool": "p", "device": "d"}]
    }
    patched = await api.ok("PATCH", path, {"metadata": {"labels": {"gone": None}}, "status": status})
    assert (patched["metadata"]["labels"], patched.get("status", {})) == ({api.tag: "a", "kept": "1"}, {})
    patched = await api.ok(
        "PATCH", f"{path}/status", {"metadata": {"labels": {"kept": "2"}}, "status": status}
    )
    assert patched["metadata"]["labels"]["kept"] == "1"
    assert patched["status"]["allocation"]["devices"] == status["allocation"]["devices"]
    await api.ok("PATCH", f"{path}/status", {"status": {"allocation": None}})


async def a_watch_resumes_follows_its_selector_and_ends_with_a_bookmark(api):
    since = (await api.claim("a"))["metadata"]["resourceVersion"]
    path = f"{CLAIMS}/{api.tag}-a"
    for labels in ({"on": "1"}, {"on": "2"}, {"on": None}):
        await api.ok("PATCH", path, {"metadata": {"labels": labels}})
    query = {"labelSelector": f"{api.tag},on", "allowWatchBookmarks": "true", "timeoutSeconds": 5}
    async with api.session.get(CLAIMS, params={"watch": "true", "resourceVersion": since, **query}) as stream:
        first = await stream.content.readline()
        unseen = await api.ok(
            "PATCH", path, {"metadata": {"labels": {"other": "1"}}}
        )  # or no bookmark is due
        events = [json.loads(line) for line in (first + await stream.read()).splitlines()]
    seen = [(each["type"], each["object"]["metadata"].get("labels", {}).get("on")) for each in events[:4]]
    assert seen == [("ADDED", "1"), ("MODIFIED", "2"), ("DELETED", "2"), ("BOOKMARK", None)], seen
    assert int(events[-1]["object"]["metadata"]["resourceVersion"]) >= int(
        unseen["metadata"]["resourceVersion"]
    )


async def a_watch_without_a_version_starts_with_what_exists(api):
    await api.claim("a")
    assert [each["type"] for each in await api.watch(CLAIMS, labelSelector=api.tag)] == ["ADDED"]


async def an_expired_watch_is_answered_with_200_and_an_error_event(api):
    (event,) = await api.watch(CLAIMS, resourceVersion="1")
    assert (event["type"], event["object"]["code"]) == ("ERROR", 410)


CHECKS = [
    a_slice_without_devices_has_null,
    quantities_are_rewritten_and_taints_are_stamped,
    a_dry_run_stores_nothing_and_an_oversized_slice_is_refused,
    lists_follow_selectors_and_namespaces,
    pages_share_one_version,
    stale_and_repeated_writes_conflict,
    a_patch_merges_and_status_has_its_own_path,
    a_watch_resumes_follows_its_selector_and_ends_with_a_bookmark,
    a_watch_without_a_version_starts_with_what_exists,
    an_expired_watch_is_answered_with_200_and_an_error_event,
]


async def run(check, kubeconfig):
    api = RawApi(kubeconfig)
    async with api.session:
        await check(api)
