"""The devices that ResourceSlices offer, and what allocated claims hold of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from dra.kube.client import Json
from dra.kube.formats import quantity
from dra.model.allocations import PLACEHOLDER_PREFIX
from npu_observe.cluster.reader import full_name


@dataclass(eq=False)
class Offered:
    """One entry of a slice."""

    spec: Json
    slice: Json  # the slice's spec
    siblings: list["Offered"]  # the slice's entries, in order
    taken: bool = False  # held whole
    used: Counter[str] = field(default_factory=Counter)
    holders: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.spec["name"])

    @property
    def driver(self) -> str:
        return str(self.slice["driver"])

    @property
    def shareable(self) -> bool:
        return bool(self.spec.get("allowMultipleAllocations"))

    @cached_property
    def is_placeholder(self) -> bool:
        return self.name.startswith(PLACEHOLDER_PREFIX) and self.text("vnpuMode") == "none"

    @cached_property
    def totals(self) -> dict[str, int]:
        return {name: quantity(each["value"]) for name, each in self.spec.get("capacity", {}).items()}

    def free(self, capacity: str) -> int:
        return max(0, self.totals.get(capacity, 0) - self.used[capacity])

    def attribute(self, name: str) -> tuple[str, str] | None:
        """Its type and value. A bare name belongs to the driver's domain."""
        attributes, bare = self.spec.get("attributes", {}), name.removeprefix(f"{self.driver}/")
        value = attributes.get(bare) or attributes.get(f"{self.driver}/{bare}")
        return next(((kind, str(each)) for kind, each in value.items()), None) if value else None

    def text(self, name: str) -> str | None:
        attribute = self.attribute(name)
        return attribute[1] if attribute else None

    @property
    def templates(self) -> list[tuple[str, int, int]]:
        """Name, AI cores and AI CPUs."""
        texts = (
            self.text(name) or ""
            for name in self.spec.get("attributes", {})
            if name.startswith("vnpuTemplate")
        )
        rows = (text.split(":") for text in texts)
        return [
            (row[0], int(row[1]), int(row[2]))
            for row in rows
            if len(row) == 3 and "".join(row[1:]).isdecimal()
        ]


@dataclass(slots=True)
class Supply:
    by_node: dict[str | None, list[Offered]]  # None: devices that are not tied to one node
    drivers: dict[str | None, set[str]]  # those that publish a slice, even an empty one
    incomplete: set[str | None]  # nodes with a pool that is being rewritten


def holder_name(claim: Json) -> str:
    pods = [
        user["name"] for user in claim.get("status", {}).get("reservedFor", ()) if user["resource"] == "pods"
    ]
    namespace = claim["metadata"]["namespace"]
    return f"pod {namespace}/{'+'.join(pods)}" if pods else f"claim {full_name(claim)}"


def results(claim: Json) -> list[Json]:
    return list(claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ()))


def survey(slices: Iterable[Json], claims: Iterable[Json]) -> Supply:
    pools: dict[tuple[str, str], list[Json]] = defaultdict(list)
    for each in slices:
        pools[each["spec"]["driver"], each["spec"]["pool"]["name"]].append(each["spec"])
    supply = Supply(defaultdict(list), defaultdict(set), set())
    by_id: dict[tuple[str, str, str], Offered] = {}
    for (driver, pool), specs in pools.items():
        newest = max(spec["pool"].get("generation", 0) for spec in specs)
        current = [spec for spec in specs if spec["pool"].get("generation", 0) == newest]
        for spec in current:
            node = spec.get("nodeName")
            entries: list[Offered] = []
            entries += [Offered(device, spec, entries) for device in spec.get("devices") or ()]
            by_id |= {(driver, pool, entry.name): entry for entry in entries}
            supply.by_node[node] += entries
            supply.drivers[node].add(driver)
            if len(current) != spec["pool"]["resourceSliceCount"]:
                supply.incomplete.add(node)
    for claim in claims:
        _charge(claim, by_id)
    return supply


def _charge(claim: Json, by_id: Mapping[tuple[str, str, str], Offered]) -> None:
    for result in results(claim):
        device = by_id.get((result["driver"], result["pool"], result["device"]))
        if device is None or result.get("adminAccess"):
            continue
        device.holders.append(holder_name(claim))
        device.taken |= not result.get("shareID")
        device.used.update(
            {name: quantity(each) for name, each in result.get("consumedCapacity", {}).items()}
        )
