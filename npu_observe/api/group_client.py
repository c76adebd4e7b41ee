"""Reads a group's chips from the daemons of all its nodes, through the API server."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from dra.kube.client import Client
from dra.kube.objects import npugroup, npugroup_status
from dra.model.group_status import GroupPhase
from dra.model.groups import GROUP_LABEL, name_for
from dra.policy.stragglers import Pace, stragglers
from dra.util.errors import UserError
from npu_observe.api.client import parse_answer
from npu_observe.api.pod_proxy import PodProxy

Document = dict[str, Any]
_AT_ONCE = 16
_PACE = ("utilization_mean_ratio", "core_clock_peak_hertz", "link_speed_bytes_per_second")
_COPIED = (*_PACE, "temperature_celsius", "healthy")


class GroupClient:
    """A node that does not answer costs only its own rows."""

    def __init__(self, client: Client, namespace: str, name: str, proxy: Callable[[str], PodProxy]) -> None:
        self._client = client
        self._namespace = namespace
        self._name = name
        self._new_proxy = proxy
        self._proxies: dict[str, PodProxy] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def get(self) -> Document:
        found = await self._client.find(npugroup.path(self._namespace, self._name))
        if found is None and (name := name_for({GROUP_LABEL: self._name})) and name != self._name:
            found = await self._client.find(npugroup.path(self._namespace, name))  # given the label's value
        if found is None:
            listing = "`kubectl get npugroups --all-namespaces` lists the groups"
            raise UserError(f"found no group {self._name} in namespace {self._namespace}; {listing}")
        status = npugroup_status.parse(found).status
        members = status.present_members
        names = sorted({member.node for member in members if member.node and member.devices})
        self._proxies = {name: self._proxies.get(name) or self._new_proxy(name) for name in names}
        problems: list[str] = []
        nodes = await asyncio.gather(*(self._chips(name, problems) for name in names))
        readings = {
            (node, chip["name"]): chip for node, chips in zip(names, nodes, strict=True) for chip in chips
        }
        chips: list[Document] = [
            {"rank": member.rank, "pod": member.pod, "node": member.node, "name": device.name}
            | {key: readings.get((member.node or "", device.name), {}).get(key) for key in _COPIED}
            for member in members
            for device in member.devices
        ]
        paces = {index: Pace(*(chip[key] for key in _PACE)) for index, chip in enumerate(chips)}
        apart = stragglers(paces) if status.phase is GroupPhase.RUNNING else {}
        return {
            "namespace": self._namespace,
            "group": self._name,
            "time": round(time.time(), 3),
            "phase": status.phase.value,
            "message": status.message or None,
            "size": status.membership.size or None,
            "restarts": status.restarts,
            "problems": sorted(problems),
            "chips": [chip | {"stands_apart": apart.get(index, [])} for index, chip in enumerate(chips)],
        }

    async def _chips(self, node: str, problems: list[str]) -> list[Document]:
        try:
            async with self._turns:
                status, body = await self._proxies[node].get("/api/v1/node")
            answer = parse_answer(
                f"the daemon of {node}", status, body, "chips", "is it of an older release?"
            )
        except UserError as error:
            problems.append(f"{node}: {error}")
            return []
        return list(answer["chips"])
