"""Publishes this node's ResourceSlices, and restores them if they are changed or deleted."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from itertools import chain

from dra.kube import features
from dra.kube.client import RESOURCE_API, ApiError, Client, Json, object_path
from dra.kube.features import SHARING_GATE, TAINT_GATE
from dra.kube.informer import Informer
from dra.kube.objects import resourceslice
from dra.kube.objects.resourceslice import Difference
from dra.model.allocations import AllocatableDevice, TaintReason
from dra.model.devices import Mode
from dra.model.reports import Event
from dra.node.kube.own_node import OwnNode
from dra.util.backoff import Backoff
from dra.util.clock import Clock
from dra.util.tasks import Signal

log = logging.getLogger(__name__)
SETTLE_SECONDS = 15.0  # a slice that differs for longer makes the node not ready
_DIFFERENCES = {
    Difference.MISSING: "is missing",
    Difference.EXTRA: "should not be listed",
    Difference.TAINTS: "has the wrong taints",
    Difference.DESCRIPTION: "has the wrong attributes or capacities",
}
_CONSEQUENCES = {
    SHARING_GATE: "chips in hard or soft mode are not offered; enable it on every Kubernetes component",
    TAINT_GATE: "a withheld chip leaves the slice instead of being tainted",
}


class SlicePublisher:
    """Keeps the stored ResourceSlices equal to the node's allocatable devices."""

    def __init__(
        self,
        client: Client,
        node: OwnNode,
        vendor: resourceslice.DeviceDescriber,
        placeholders: str,
        notify: Callable[[Event], None],
        clock: Clock | None = None,
    ) -> None:
        self._clock = clock or Clock()
        self._client = client
        self._node = node
        self._vendor = vendor
        self._placeholders = placeholders
        self._notify = notify
        self._selector = resourceslice.selector(vendor.driver_name, node.name)
        self._wanted: Sequence[AllocatableDevice] | None = None
        self._published: Sequence[AllocatableDevice] = ()
        self._stored: dict[str, Json] = {}  # the slices as last seen, by name
        self._versions: dict[str, str] = {}  # of the slices as we left them
        self._is_old_server: bool | None = None
        self._probed = False
        self._wake = Signal()
        self._failure = "the ResourceSlice is not published yet"
        self._difference = ""
        self._differs_since = 0.0
        self.gates_off: set[str] = set()
        self.watch = Informer(
            client,
            resourceslice.PATH,
            dict,
            self._changed,
            field_selector=self._selector,
            on_connect=self._connected,
        )

    @property
    def problem(self) -> str:
        """Why the scheduler may not see this node as it is. It does not depend on `run` being alive."""
        is_lasting = self._difference and self._clock.monotonic() - self._differs_since > SETTLE_SECONDS
        lasting = (
            f"the stored ResourceSlice is not what it should be: {self._difference}" if is_lasting else ""
        )
        return self._failure or lasting

    def want(self, offers: Sequence[AllocatableDevice]) -> None:
        if offers != self._wanted:
            self._wanted = offers
            self._compare()
            self._wake()

    def withholds(self, name: str) -> bool:
        """Whether the scheduler has been told to keep new pods off the chip."""
        entries = (each for item in self._stored.values() for each in item["spec"].get("devices", ()))
        is_open = any(each["name"] == name and not each.get("taints") for each in entries)
        return not is_open and any(offer.device.name == name and offer.taint for offer in self._published)

    def _connected(self) -> None:
        self._is_old_server, self._probed = None, False  # a restarted server may be newer, or gated otherwise
        self._wake()

    def _changed(self, _: Json | None, item: Json, deleted: bool) -> None:
        name = item["metadata"]["name"]
        known = self._versions.get(name)
        if known is not None if deleted else known != item["metadata"]["resourceVersion"]:
            self._wake()
        if deleted:
            self._stored.pop(name, None)
        else:
            self._stored[name] = item
        self._compare()

    def _compare(self) -> None:
        if self._wanted is None:
            return
        if not self._difference:
            self._differs_since = self._clock.monotonic()
        specs, is_complete = resourceslice.newest_generation([item["spec"] for item in self._stored.values()])
        differences = resourceslice.differences(
            chain.from_iterable(self._slices(self._wanted, placeholders=False)),
            (device for spec in specs for device in spec.get("devices", ())),
        )
        listed = [f"{name} {_DIFFERENCES[kind]}" for name, kind in differences.items()]
        more = f", and {len(listed) - 3} more chips differ" if len(listed) > 3 else ""
        self._difference = ", ".join(listed[:3]) + more or ("" if is_complete else "its pool is incomplete")

    def _slices(self, offers: Sequence[AllocatableDevice], *, placeholders: bool) -> list[list[Json]]:
        offers = features.supported(offers, self.gates_off)
        taints = TAINT_GATE not in self.gates_off
        return resourceslice.slices(offers, self._vendor, taints=taints, placeholders=placeholders)

    async def run(self) -> None:
        backoff = Backoff()
        retry_in = None
        while True:
            await self._wake.wait(retry_in)
            if (offers := self._wanted) is None:
                continue
            try:
                await self._publish(offers)
            except ApiError as error:
                self._failed(error)
                self._compare()
                retry_in = backoff.pause()
                await asyncio.sleep(error.pause(0))
            else:
                self._published, self._failure = offers, ""
                self._compare()
                retry_in = backoff.pause() if self._difference else None  # a webhook may have changed it
                if not self._difference:
                    backoff.reset()
                await asyncio.sleep(0.1)  # never a tight loop against another writer

    def _failed(self, error: ApiError) -> None:
        failure = f"cannot publish the ResourceSlice: {error}"
        if error.status == 404:
            failure += "; DRA needs Kubernetes 1.34, so on older clusters use --driver device-plugin"
        if error.status != 409 and failure != self._failure:  # a conflict matters only if it lasts
            log.warning("%s", failure)
            self._failure = failure

    async def _publish(self, offers: Sequence[AllocatableDevice]) -> None:
        is_shared = any(offer.sharing.mode is not Mode.FULL for offer in offers)
        if not self._probed and (
            is_shared or any(offer.taint not in (None, TaintReason.UNUSABLE) for offer in offers)
        ):
            self._learn(
                await features.disabled_gates(self._client, self._vendor.driver_name, self._node.name)
            )
            self._probed = True
        wanted = self._slices(offers, placeholders=is_shared and await self._needs_placeholders())
        items = await self._client.items(resourceslice.PATH, fieldSelector=self._selector)
        self._stored = {item["metadata"]["name"]: item for item in items}
        await self._reconcile(wanted, items, await self._node.uid())

    async def _reconcile(self, wanted: list[list[Json]], items: list[Json], node_uid: str) -> None:
        generation = max((item["spec"]["pool"]["generation"] for item in items), default=0)
        items.sort(key=lambda item: (-item["spec"]["pool"]["generation"], item["metadata"]["name"]))
        kept = [item for item in items if item["spec"]["pool"]["name"] == self._node.name][: len(wanted)]
        bodies = [self._body(devices, generation, len(wanted), node_uid) for devices in wanted]
        unmatched = [body for body in bodies if not any(_same(body, item) for item in kept)]
        if unmatched and (
            len(wanted) > 1 or len(kept) < len(wanted)
        ):  # the scheduler must not mix old and new
            unmatched = bodies = [
                self._body(devices, generation + 1, len(wanted), node_uid) for devices in wanted
            ]
        self._versions = {item["metadata"]["name"]: item["metadata"]["resourceVersion"] for item in kept}
        for item in items:
            if item not in kept:
                await self._delete(item["metadata"])
        for index, body in enumerate(unmatched):
            await self._write(body, kept[index]["metadata"] if index < len(kept) else None)

    async def _write(self, body: Json, existing: Json | None) -> None:
        if existing:
            body["metadata"] = {**existing, **body["metadata"]}
            stored = await self._client.request(
                "PUT", object_path(RESOURCE_API, "resourceslices", existing["name"]), body
            )
        else:
            stored = await self._client.request("POST", resourceslice.PATH, body)
        self._stored[stored["metadata"]["name"]] = stored
        self._versions[stored["metadata"]["name"]] = stored["metadata"]["resourceVersion"]
        if stripped := features.dropped_gates(
            body, stored
        ):  # one server of several can differ from the one we probed
            self._learn(self.gates_off | stripped)
            raise ApiError("the API server dropped a field", 409)

    async def _delete(self, metadata: Json) -> None:
        options = {"preconditions": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}}
        try:
            await self._client.request(
                "DELETE", object_path(RESOURCE_API, "resourceslices", metadata["name"]), options
            )
        except ApiError as error:
            if error.status != 404:
                raise
        self._stored.pop(metadata["name"], None)

    def _body(self, devices: list[Json], generation: int, count: int, node_uid: str) -> Json:
        body = resourceslice.body(self._vendor.driver_name, self._node.name, devices, generation, count)
        owner = {
            "apiVersion": "v1",
            "kind": "Node",
            "name": self._node.name,
            "uid": node_uid,
            "controller": True,
        }
        body["metadata"]["ownerReferences"] = [owner]
        return body

    def _learn(self, gates_off: set[str]) -> None:
        is_shared = any(offer.sharing.mode is not Mode.FULL for offer in self._wanted or ())
        for gate in sorted(gates_off - self.gates_off):
            message = (
                f"the API server strips `{features.GATED_FIELDS[gate]}` because feature gate {gate} is off: "
            )
            self._notify(
                Event("FeatureGateOff", message + _CONSEQUENCES[gate], gate == SHARING_GATE and is_shared)
            )
        self.gates_off = gates_off

    async def _needs_placeholders(self) -> bool:
        if self._placeholders != "auto":
            return self._placeholders == "on"
        if self._is_old_server is None:
            self._is_old_server = features.has_scheduler_bugs(await features.minor_version(self._client))
        return self._is_old_server


async def withdraw(client: Client, driver: str, node: str) -> None:
    """Remove what a DRA driver left. Where we may not, kubelet does it 30 s after that driver ended."""
    with contextlib.suppress(ApiError):
        for item in await client.items(
            resourceslice.PATH, fieldSelector=resourceslice.selector(driver, node)
        ):
            await client.request(
                "DELETE", object_path(RESOURCE_API, "resourceslices", item["metadata"]["name"])
            )


def _same(body: Json, item: Json) -> bool:
    return bool(
        body["spec"]["pool"].items() <= item["spec"]["pool"].items()
        and body["metadata"]["ownerReferences"] == item["metadata"].get("ownerReferences")
        and list(map(resourceslice.comparable, body["spec"]["devices"]))
        == list(map(resourceslice.comparable, item["spec"].get("devices", ())))
    )
