"""Cordons chips, and evicts their pods within the pods' disruption budgets."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Sequence

from dra.kube.client import CORE_API, RESOURCE_API, ApiError, object_path
from dra.kube.objects import pod as pods
from dra.kube.objects.npunode import NpuNode
from dra.kube.objects.resourceclaim import allocation_results
from dra.model.maintenance import Action, Eviction, NpuNodeSpec
from dra.model.node_status import NpuNodeStatus, StatusConditionType
from dra.model.pods import Pod
from dra.util.errors import UserError
from dra.util.wording import counted, some
from npu_observe.maintenance.cordon import cordon
from npu_observe.maintenance.target import MaintenanceTarget, chosen_devices, explained, lacks_right

EVICT_AGAIN_SECONDS = 5.0
LIST_AGAIN_SECONDS = 2.0
# These concern one pod: admission or a namespace that is being deleted, a budget, or several budgets.
_REFUSALS = (400, 403, 422, 429, 500)
_MIRROR = "kubernetes.io/config.mirror"


def _named(pod: Pod) -> str:
    return f"pod {pod.namespace}/{pod.name}"


async def drain(target: MaintenanceTarget, given: Sequence[str], action: Action, *, force: bool) -> None:
    found = await cordon(target, given, action)
    devices = chosen_devices(found, given) or [each.name for each in found.status.devices]
    missing = [name for name in devices if not found.status.device(name)]
    if missing or not devices:
        raise UserError(
            f"the daemon on {target.name} lists no {some(missing) or 'chip'}, so it cannot tell the pods"
        )
    cordoned = found.spec.cordon_of(devices[0])
    reason = action.reason or (cordoned.reason if cordoned else "")
    await _Drain(target, devices, dataclasses.replace(action, reason=reason), force).run()


class _Drain:
    """Evicts until the daemon says that nothing holds the chips."""

    def __init__(
        self, target: MaintenanceTarget, devices: Sequence[str], action: Action, force: bool
    ) -> None:
        self._target = target
        self._devices = devices
        self._action = action
        self._force = force
        self._pods: dict[str, Pod] = {}  # the node's, by UID
        self._static: set[str] = set()
        self._allocations: dict[str, list[str]] = {}  # by UID, the chips that a pod's claims name
        self._listed_at = -LIST_AGAIN_SECONDS
        self._first: set[str] | None = None  # the pods that were on the node at the start
        self._evicted: dict[str, Eviction] = {}
        self._unrecorded: dict[str, Eviction] = {}  # not yet in the NpuNode
        self._refusals: dict[str, tuple[float, str]] = {}  # by UID: when, and why

    async def run(self) -> None:
        target = self._target
        async for found in target.follow():
            try:
                waits = await self._round(found)
            except ApiError as error:
                if not target.is_transient(error):
                    raise explained(error) from error
                waits = [f"the API server: {error}"]
            if target.dry_run:
                for cause in waits:
                    target.did(f"would wait for {cause}")
            elif waits:
                target.wait_for(waits)
                continue
            evicted = counted(len(self._evicted), "pod")
            target.did(f"{some(list(self._devices), 16)} of {target.name} drained; {evicted} evicted")
            return

    async def _round(self, found: NpuNode) -> list[str]:
        """Evict what can be evicted now, and return what is still waited for."""
        lifted = [name for name in self._devices if not found.spec.cordon_of(name)]
        if lifted and not self._target.dry_run:
            raise UserError(f"{some(lifted)} was uncordoned during the drain")
        if time.monotonic() - self._listed_at >= LIST_AGAIN_SECONDS:
            await self._list_pods(found.status)
            found = found if self._target.dry_run else await self._target.read()  # no older than the list
        users, waits = self._users(found)
        bare = [
            p for p in users if not (p.owner or p.terminating or p.uid in self._static | set(self._evicted))
        ]
        if bare and not self._force:
            raise UserError(
                f"no controller would replace {some([_named(pod) for pod in bare])}; give --force to evict "
                "such pods" + ("" if self._target.dry_run else ". The chips stay cordoned")
            )
        try:
            for pod, devices in users.items():
                waits += filter(None, [await self._evict(pod, devices, len(users))])
        finally:
            if self._unrecorded and not self._target.dry_run:
                await self._target.change(self._with_evictions)
                self._unrecorded = {}
        return waits

    async def _list_pods(self, status: NpuNodeStatus) -> None:
        client, node = self._target.client, self._target.name
        items = await client.items(f"{CORE_API}/pods", fieldSelector=f"spec.nodeName={node}")
        self._pods = {pod.uid: pod for pod in map(pods.parse_pod, items) if not pod.finished}
        metadata = (each["metadata"] for each in items)
        self._static = {each["uid"] for each in metadata if _MIRROR in each.get("annotations", {})}
        self._first = set(self._pods) if self._first is None else self._first
        # The status lacks a pod that was scheduled just before the cordon, or whose prepare fails.
        listed = {holder.pod_uid for device in status.devices for holder in device.holders}
        for uid, pod in self._pods.items():
            # Kubelet prepares each claim by itself, so one of several can be missing too.
            if uid not in self._allocations and (uid not in listed or len(pod.claims) > 1):
                self._allocations[uid] = await self._allocated(pod, status.driver_name)
        self._listed_at = time.monotonic()

    async def _allocated(self, pod: Pod, driver: str) -> list[str]:
        found: list[str] = []
        for name in pod.claims:
            claim = await self._target.client.find(
                object_path(RESOURCE_API, "resourceclaims", name, pod.namespace)
            )
            for result in allocation_results(claim or {}):
                is_ours = (result["driver"], result["pool"]) == (driver, self._target.name)
                if is_ours and result["device"] in self._devices and not result.get("adminAccess"):
                    found.append(result["device"])
        return found

    def _users(self, found: NpuNode) -> tuple[dict[Pod, list[str]], list[str]]:
        """Return the pods on the chips, and whatever else keeps the chips from being known as empty."""
        users: defaultdict[Pod, list[str]] = defaultdict(list)
        waits = []
        by_name = {(pod.namespace, pod.name): pod for pod in self._pods.values()}
        for name in self._devices:
            device = found.status.device(name)
            if device is None or not device.holders_known:
                known = found.status.condition(StatusConditionType.HOLDERS_KNOWN)
                waits.append(f"the daemon to know every holder: {known.message if known else 'no answer'}")
            holding = [pod for uid, pod in self._pods.items() if name in self._allocations.get(uid, ())]
            for holder in device.holders if device else ():
                pod = by_name.get((holder.namespace, holder.pod))
                # A StatefulSet's new pod has the name of the old one.
                if pod and holder.pod_uid in ("", pod.uid):
                    holding.append(pod)
                else:
                    waits.append(f"kubelet and the daemon to release {name} from {holder}")
            for pod in dict.fromkeys(holding):
                users[pod].append(name)
        return users, list(dict.fromkeys(waits))

    async def _evict(self, pod: Pod, devices: Sequence[str], left: int) -> str | None:
        """Return what is waited for, if anything."""
        target, place = self._target, f"{_named(pod)} on {some(list(devices))}"
        if pod.terminating or pod.uid in self._evicted:
            return f"{place} to end"
        if pod.uid in self._static:
            return f"{place}, a static pod: remove its manifest from the node"
        owners = {each.pod.owner for each in self._evicted.values()}
        if (
            pod.owner and pod.owner in owners and pod.uid not in (self._first or ())
        ):  # evicting would never end
            return f"{place}, which came in spite of the cordon: it tolerates the taint, or reuses a claim"
        tried_at, refusal = self._refusals.get(pod.uid, (-EVICT_AGAIN_SECONDS, ""))
        if time.monotonic() - tried_at < EVICT_AGAIN_SECONDS:
            return f"{place}: {refusal}"
        try:
            await target.client.request("POST", *pods.eviction(pod), query=target.query, retry=False)
        except ApiError as error:
            if error.status in (404, 409):  # it has gone, or another pod has its name
                return None if target.dry_run else f"{place} to end"
            if error.status not in _REFUSALS or lacks_right(error):
                raise
            refusal = " ".join(error.causes) or str(error)
            self._refusals[pod.uid] = time.monotonic(), refusal
            return f"{place}: {refusal}"
        self._evicted[pod.uid] = self._unrecorded[pod.uid] = Eviction(
            pod, tuple(devices), dataclasses.replace(self._action, at=time.time())
        )
        target.did(f"evicted {place} ({len(self._evicted)} of {max(left, len(self._evicted))})")
        return None if target.dry_run else f"{place} to end"

    def _with_evictions(self, found: NpuNode) -> NpuNodeSpec:
        """Other drains' entries go once the daemon has seen them. It would report one that came back."""
        stored = found.spec.evictions
        kept = {uid: each for uid, each in stored.items() if uid in self._evicted or not found.is_observed}
        return dataclasses.replace(found.spec, evictions=kept | self._unrecorded)
