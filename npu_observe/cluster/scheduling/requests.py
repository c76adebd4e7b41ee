"""Decides by the scheduler's rules whether one device can serve one request."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from dra.kube.client import Json
from dra.kube.objects.devicetaintrule import DeviceTaintRule
from dra.kube.objects.resourceslice import SliceDevice
from dra.kube.quantity import LARGEST, quantity
from dra.model import allocations
from dra.model.devices import MIB
from npu_observe.cluster.scheduling import cel
from npu_observe.cluster.scheduling.findings import Cause
from npu_observe.cluster.scheduling.node_filters import untolerated

_CAUSES = {
    allocations.CORE_CAPACITY: Cause.CORES,
    allocations.AI_CORE_CAPACITY: Cause.CORES,
    allocations.AI_CPU_CAPACITY: Cause.CORES,
    allocations.MEMORY_CAPACITY: Cause.MEMORY,
    allocations.SHARE_CAPACITY: Cause.SHARE_SLOTS,
}


@dataclass(frozen=True, eq=False)
class DeviceRequest:
    """One request of a claim, or one alternative of it, with its DeviceClass."""

    claim: str  # as the pod names it
    name: str  # "main" or "main/alternative"
    spec: Json
    device_class: Json
    qualified: bool = False  # the scheduler lets a capacity's name begin with its driver's

    @property
    def label(self) -> str:
        return f"{self.claim}/{self.name}"

    @property
    def class_name(self) -> str:
        return str(self.device_class["metadata"]["name"])

    @property
    def count(self) -> int | None:
        """None is every matching device."""
        return None if self.spec.get("allocationMode") == "All" else int(self.spec.get("count", 1))

    @property
    def admin(self) -> bool:
        return bool(self.spec.get("adminAccess"))

    @cached_property
    def asked(self) -> dict[str, int]:
        return {
            name: quantity(each) for name, each in self.spec.get("capacity", {}).get("requests", {}).items()
        }


@dataclass(frozen=True, slots=True)
class Constraint:
    """A claim's rule that devices have the same, or different, values of an attribute."""

    claim: str
    requests: Sequence[str]  # empty is all
    attribute: str
    distinct: bool

    def covers(self, request: DeviceRequest) -> bool:
        names = self.requests
        return request.claim == self.claim and (
            not names or request.name in names or request.name.partition("/")[0] in names
        )


@dataclass(frozen=True, slots=True)
class Refusal:
    """The reason why one device cannot serve one request."""

    cause: Cause
    detail: str = ""
    capacity: str | None = None  # set if it would fit on an idle device
    rule: str | None = None  # the DeviceTaintRule that is to blame


def amount(capacity: str, value: int) -> str:
    if "mem" not in capacity.lower():
        return str(value)
    return next(
        (
            f"{value // unit}{name}"
            for name, unit in (("Gi", 1024 * MIB), ("Mi", MIB))
            if value and not value % unit
        ),
        str(value),
    )


def unmet_selector(holder: Json, driver: str, device: Json) -> str | None:
    """The first selector of a class's or request's spec that is false."""
    for selector in holder.get("selectors", ()):
        if "cel" not in selector:
            raise cel.CannotTellError("it is of a kind that this version does not know")
        if not cel.selects(expression := str(selector["cel"]["expression"]), driver, device):
            return expression
    return None


def _rounded(asked: int | None, capacity: Json) -> int | None:
    """None if the policy forbids the amount."""
    policy = capacity.get("requestPolicy", {})
    if asked is None:
        return quantity(policy.get("default", capacity["value"]))
    if "validValues" in policy:
        return min((value for value in map(quantity, policy["validValues"]) if value >= asked), default=None)
    if limits := policy.get("validRange"):
        least, step = quantity(limits.get("min", 0)), max(1, quantity(limits.get("step", 1)))
        asked = least + max(0, -(-(asked - least) // step)) * step
        if "max" in limits and asked > quantity(limits["max"]):
            return None
    return asked


@lru_cache(maxsize=64)
def _no_such_capacity(name: str, capacities: tuple[str, ...]) -> Refusal:
    close = difflib.get_close_matches(name.rpartition("/")[2], capacities, 1)
    known = f"did you mean {close[0]}?" if close else f"they have {', '.join(capacities) or 'none'}"
    return Refusal(Cause.CAPACITY, f"no capacity is called {name}; {known}")


def consumption(request: DeviceRequest, device: SliceDevice) -> Mapping[str, int] | Refusal:
    """What the request would take of each capacity, or why the device is too small or too full."""
    asked, capacities = request.asked, device.spec.get("capacity", {})
    prefix = f"{device.driver}/"
    if request.qualified:
        asked = {name if name in capacities else name.removeprefix(prefix): n for name, n in asked.items()}
    for name in sorted(asked.keys() - capacities.keys()):
        return _no_such_capacity(name, tuple(capacities))
    taken: dict[str, int] = {}
    for name, capacity in capacities.items():
        cause, needed = _CAUSES.get(name, Cause.CAPACITY), _rounded(asked.get(name), capacity)
        if needed is not None and needed <= device.totals[name]:
            taken[name] = needed
            continue
        size = amount(name, asked.get(name, 0))
        if asked.get(name) == LARGEST:
            written = request.spec["capacity"]["requests"]
            size = written.get(name) or written[prefix + name]
        wanted = f"{name} {size}"
        if device.templates:
            listed = ", ".join(
                f"{each} (aiCore {cores}, aiCPU {cpus})" for each, cores, cpus in device.templates
            )
            return Refusal(Cause.TEMPLATE, f"no vNPU template is as large as {wanted}; there are {listed}")
        return Refusal(
            cause, f"{wanted} is more than one device gives (it has {amount(name, device.totals[name])})"
        )
    for name, needed in sorted(taken.items(), key=lambda item: item[0] not in asked):
        if needed > device.free(name):
            how = "" if asked.get(name) == needed else " (rounded up)" if name in asked else " (the default)"
            how = "" if name == allocations.SHARE_CAPACITY else how
            return Refusal(_CAUSES.get(name, Cause.CAPACITY), f"{name} {amount(name, needed)}{how}", name)
    return taken


def judge(request: DeviceRequest, device: SliceDevice) -> Mapping[str, int] | Refusal:
    in_use = device.taken and not request.admin
    try:
        if unmet_selector(request.device_class.get("spec", {}), device.driver, device.spec):
            return Refusal(Cause.CLASS)
        if expression := unmet_selector(request.spec, device.driver, device.spec):
            return Refusal(Cause.SELECTOR, " ".join(expression.split()))
    except cel.MissingKeyError as error:
        # The scheduler does not look at a device that is held.
        return Refusal(Cause.CLASS) if in_use and request.count else Refusal(Cause.SELECTOR_ERROR, str(error))
    except cel.CannotTellError as error:
        return Refusal(Cause.UNKNOWN, f"a selector cannot be evaluated here: {error}")
    taken = consumption(request, device)
    if isinstance(taken, Refusal) and taken.capacity is None:
        return taken
    if taint := untolerated(device.spec.get("taints", ()), request.spec.get("tolerations", ())):
        return Refusal(Cause.TAINT, taint)
    rules = blocking_rules(request, device)
    if rule := next((rule for rule in rules if not rule.has_expressions), None):
        return Refusal(Cause.TAINT, f"{rule.taint} by DeviceTaintRule {rule.name}", rule=rule.name)
    if in_use:
        return Refusal(Cause.IN_USE)
    if rules:
        return Refusal(Cause.UNKNOWN, f"DeviceTaintRule {rules[0].name} selects by class or CEL")
    if device.spec.get("consumesCounters"):
        return Refusal(Cause.UNKNOWN, "shared counters of partitionable devices are not modelled")
    return taken


def blocking_rules(request: DeviceRequest, device: SliceDevice) -> list[DeviceTaintRule]:
    tolerations = request.spec.get("tolerations", ())
    return [
        rule
        for rule in device.rules
        if untolerated([{"key": rule.key, "value": rule.value, "effect": rule.effect}], tolerations)
    ]
