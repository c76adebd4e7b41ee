"""Holds the API objects from which the view is made, in the small forms that the controller caches."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dra.kube.client import Json
from dra.kube.objects.devicetaintrule import DeviceTaintRule
from dra.kube.objects.npugroup_status import NpuGroup
from dra.kube.objects.npunode import NpuNode
from dra.kube.objects.resourceslice import newest_generation
from dra.vendors.names import vendor_names
from npu_observe.controller.cached.daemons import CachedDaemon
from npu_observe.controller.cached.devices import CachedClaim, CachedSlice, DeviceUse
from npu_observe.controller.cached.nodes import CachedNode
from npu_observe.controller.cached.pods import PodLoad
from npu_observe.controller.cached.waiting import PendingPod


def is_npu_resource(name: str) -> bool:
    return any(name.startswith(f"{each.resource_domain}/") for each in vendor_names())


@dataclass(kw_only=True)
class FleetObjects:
    """None stands for a list that the user has no right to read."""

    nodes: Mapping[str, CachedNode] | None
    npu_nodes: Mapping[str, NpuNode] | None
    daemons: Sequence[CachedDaemon] | None
    slices: Sequence[CachedSlice] | None
    claims: Sequence[CachedClaim] | None
    classes: Mapping[str, Json] | None
    pending: Sequence[PendingPod] | None
    groups: Sequence[NpuGroup] | None
    has_all_claims: bool = True
    loads: Sequence[PodLoad] | None = ()  # of bound pods; needed only for extended resources
    minor: int = 0
    rules: Sequence[DeviceTaintRule] = ()
    events: Mapping[str, list[Json]] = field(default_factory=dict)  # of pods that do not start, by UID
    forbidden: Sequence[str] = ()
    notes: Sequence[str] = ()

    @cached_property
    def slices_on(self) -> dict[str | None, list[CachedSlice]]:
        """Only each pool's newest generation counts."""
        pools: dict[tuple[str, str], list[Json]] = defaultdict(list)
        for each in self.slices or ():
            pools[each.driver, each.pool["name"]].append({"pool": each.pool, "slice": each})
        found: dict[str | None, list[CachedSlice]] = {}
        for specs in pools.values():
            for spec in newest_generation(specs)[0]:
                found.setdefault(spec["slice"].node, []).append(spec["slice"])
        return found

    @cached_property
    def uses(self) -> dict[tuple[str, str, str], list[tuple[CachedClaim, DeviceUse]]]:
        """By driver, pool and device."""
        found: dict[tuple[str, str, str], list[tuple[CachedClaim, DeviceUse]]] = {}
        for claim in self.claims or ():
            for use in claim.uses:
                found.setdefault(use[:3], []).append((claim, use))
        return found
