"""Keeps ResourceSlices and ResourceClaims in a form that is small, and quick to compare."""

import functools
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from dra.kube.client import Json
from dra.kube.objects.resourceclaim import allocation_results, is_from_template, reserved_pods
from dra.kube.quantity import quantity
from dra.model.allocations import PLACEHOLDER_PREFIX
from dra.model.claims import trace_id_for

Amounts = tuple[tuple[str, int], ...]
_JUDGED = ("capacity", "taints", "allowMultipleAllocations", "consumesCounters")


class CachedDevice(NamedTuple):
    """One entry of a slice, without its name, and what claims take of it. Equal ones serve alike."""

    driver: str
    attributes: tuple[tuple[str, str], ...]  # each value is JSON
    rest: str  # JSON: the other fields that the scheduler reads
    taken: bool = False
    used: Amounts = ()

    def attribute(self, name: str) -> Any:
        values = (json.loads(value) for key, value in self.attributes if key == name)
        return next(iter(next(values, {}).values()), None)

    @property
    def as_json(self) -> Json:
        attributes = {name: json.loads(value) for name, value in self.attributes}
        return {"name": "", "attributes": attributes, **json.loads(self.rest)}

    def charged(self, consumed: Amounts | None) -> "CachedDevice":
        """Returns the device after one more allocation. None takes it whole."""
        if consumed is None:
            return self._replace(taken=True)
        used = dict(self.used)
        for name, amount in consumed:
            used[name] = used.get(name, 0) + amount
        return self._replace(used=tuple(sorted(used.items())))


@dataclass(frozen=True, slots=True)
class CachedSlice:
    """A slice whose placeholders, which are all alike, are only counted."""

    node: str | None
    driver: str
    pool: Json
    devices: dict[str, CachedDevice]
    placeholders: int = 0
    placeholder: CachedDevice | None = None


class DeviceUse(NamedTuple):
    """One allocation result."""

    driver: str
    pool: str
    device: str
    consumed: Amounts | None  # None if it is held whole


@dataclass(frozen=True, slots=True, kw_only=True)
class CachedClaim:
    """A claim has either a spec or an allocation here, because nothing reads both."""

    namespace: str
    name: str
    uid: str
    spec: str | None  # JSON; None once it is allocated
    uses: tuple[DeviceUse, ...] = ()
    node_selector: str | None = None  # JSON
    pods: tuple[str, ...] = ()  # UIDs
    from_template: bool = False

    def trace_id(self, node: str) -> str:
        first = self.pods[0] if self.pods else ""
        return trace_id_for(self.uid, from_template=self.from_template, node=node, first_pod_uid=first)


@functools.lru_cache(maxsize=4096)
def shared(value: Any) -> Any:
    """Returns an equal value that other objects hold already, if one was seen lately."""
    return value


def as_text(value: object) -> str:
    text: str = shared(json.dumps(value, sort_keys=True, separators=(",", ":")))
    return text


def _device(driver: str, entry: Json) -> CachedDevice:
    return CachedDevice(
        driver,
        tuple(shared((name, json.dumps(value))) for name, value in entry.get("attributes", {}).items()),
        as_text({key: entry[key] for key in _JUDGED if key in entry}),
    )


def parse_slice(found: Json) -> CachedSlice:
    spec = found["spec"]
    driver, entries = shared(spec["driver"]), spec.get("devices", ())
    spare = [each for each in entries if each["name"].startswith(PLACEHOLDER_PREFIX)]
    devices = {
        shared(e["name"]): _device(driver, e) for e in entries if not e["name"].startswith(PLACEHOLDER_PREFIX)
    }
    placeholder = shared(_device(driver, spare[0])) if spare else None
    return CachedSlice(spec.get("nodeName"), driver, spec["pool"], devices, len(spare), placeholder)


def parse_claim(claim: Json) -> CachedClaim:
    metadata, allocation = claim["metadata"], claim.get("status", {}).get("allocation")
    selector = (allocation or {}).get("nodeSelector")
    return CachedClaim(
        namespace=shared(metadata["namespace"]),
        name=metadata["name"],
        uid=metadata["uid"],
        spec=as_text(claim.get("spec", {})) if allocation is None else None,
        uses=tuple(_use(each) for each in allocation_results(claim) if not each.get("adminAccess")),
        node_selector=selector and as_text(selector),
        pods=tuple(pod.uid for pod in reserved_pods(claim)),
        from_template=is_from_template(claim),
    )


def _use(result: Json) -> DeviceUse:
    consumed = tuple((name, quantity(each)) for name, each in result.get("consumedCapacity", {}).items())
    driver, pool, device = (shared(result[key]) for key in ("driver", "pool", "device"))
    return DeviceUse(driver, pool, device, shared(consumed) if result.get("shareID") else None)


def parse_class(found: Json) -> Json:
    metadata = {key: found["metadata"].get(key, "") for key in ("name", "creationTimestamp")}
    return {"metadata": metadata, "spec": found.get("spec", {})}
