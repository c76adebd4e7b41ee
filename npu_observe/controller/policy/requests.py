"""Sends the requests of an upgrade: it starts and deletes installer pods, and evicts the chips' holders."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from dra.kube.client import CORE_API, ApiError, Json, object_path
from dra.kube.objects import pod as pods
from dra.model.maintenance import Action, Eviction
from dra.model.pods import Pod
from dra.util.wording import some
from npu_observe.controller.cached.installers import INSTALLER, NAME_LABEL, CachedInstaller, parse_installer
from npu_observe.controller.leader import LeaderClient
from npu_observe.controller.policy.fleet_node import AUTHOR, FleetNode
from npu_observe.controller.policy.rollout import Wait
from npu_observe.installer.messages import REQUEST_VARIABLE, Request


@contextlib.contextmanager
def _unless(*statuses: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class InstallerPods:
    """Makes each pod from the chart's PodTemplate. The policy adds nothing to it but one variable."""

    def __init__(self, client: LeaderClient, namespace: str, template: str) -> None:
        self._client = client
        self._namespace = namespace
        self._template = template

    def _path(self, name: str) -> str:
        return object_path(CORE_API, "pods", name, self._namespace)

    async def find(self, name: str) -> CachedInstaller | None:
        found = await self._client.reader.find(self._path(name))
        return parse_installer(found) if found else None

    async def start(self, name: str, node: str, request: Request) -> None:
        path = object_path(CORE_API, "podtemplates", self._template, self._namespace)
        template = (await self._client.reader.get(path))["template"]
        metadata, spec = template.get("metadata", {}), template["spec"]
        spec["containers"][0].setdefault("env", []).append(
            {"name": REQUEST_VARIABLE, "value": request.encode()}
        )
        body: Json = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata
            | {"name": name, "labels": metadata.get("labels", {}) | {NAME_LABEL: INSTALLER}},
            "spec": spec | {"nodeName": node, "restartPolicy": "Never"},
        }
        with _unless(409):
            await self._client.write(
                "POST", object_path(CORE_API, "namespaces", self._namespace) + "/pods", body
            )

    async def delete(self, pod: CachedInstaller) -> None:
        with _unless(404, 409):
            await self._client.write("DELETE", self._path(pod.name), {"preconditions": {"uid": pod.uid}})


@dataclass(slots=True)
class EvictionRound:
    """What one round has done, and what it could not do."""

    evicted: dict[str, Eviction] = field(default_factory=dict)
    refusal: Wait | None = None


async def evict_holders(client: LeaderClient, node: FleetNode, now: float, *, unowned: bool) -> EvictionRound:
    """Idle holders leave too: their containers have the old driver's libraries mounted."""
    done, refused, status = EvictionRound(), [], node.npu.status
    holders = {(h.namespace, h.pod): h for h in (status.maintenance.holders if status.maintenance else ())}
    items = await client.reader.items(f"{CORE_API}/pods", fieldSelector=f"spec.nodeName={node.name}")
    named = (each for each in items if (each["metadata"]["namespace"], each["metadata"]["name"]) in holders)
    for pod in map(pods.parse_pod, named):
        holder = holders[pod.namespace, pod.name]
        if holder.pod_uid not in ("", pod.uid) or pod.terminating or pod.finished:
            continue
        if refusal := _objection(pod, node, unowned=unowned) or await _evict(client, pod):
            refused.append(f"pod {pod.namespace}/{pod.name}: {refusal}")
        elif chips := tuple(
            chip.name
            for chip in status.devices
            if any(holders.get((h.namespace, h.pod)) is holder for h in chip.holders)
        ):
            done.evicted[pod.uid] = Eviction(pod, chips, Action(AUTHOR, "an upgrade of the node", now))
    done.refusal = Wait("EvictionBlocked", some(refused, 3)) if refused else None
    return done


def _objection(pod: Pod, node: FleetNode, *, unowned: bool) -> str:
    if not pod.owner and not unowned:
        return "no controller would replace it; delete it, or set upgrade.evictUnownedPods"
    if node.upgrade and (pod.created_at or 0) > node.upgrade.since:  # evicting would never end
        return "it came after the chips were withheld; stop its owner from reusing the allocated claim"
    return ""


async def _evict(client: LeaderClient, pod: Pod) -> str:
    try:
        with _unless(404, 409):
            await client.write("POST", *pods.eviction(pod))
    except ApiError as error:
        if error.status not in (429, 500):  # 500: several disruption budgets select it
            raise
        return " ".join(error.causes) or str(error)
    return ""
