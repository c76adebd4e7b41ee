"""Looks for devices that serve all of a pod's requests together."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from dra.kube.objects.resourceslice import SliceDevice
from npu_observe.cluster.scheduling.findings import Cause
from npu_observe.cluster.scheduling.requests import Constraint, DeviceRequest, Refusal

MAX_STEPS = 100_000
MAX_DEVICES = 32  # in one claim

Judged = Mapping[DeviceRequest, Mapping[SliceDevice, Mapping[str, int] | Refusal]]
Pick = tuple[DeviceRequest, SliceDevice]
_NOT_SELECTED = (Cause.CLASS, Cause.SELECTOR, Cause.CAPACITY, Cause.TEMPLATE)


class TooHardError(Exception):
    """The search gave up after MAX_STEPS."""


def needed(request: DeviceRequest, judged: Judged) -> int:
    if request.count is not None:
        return request.count
    refused = (each for each in judged[request].values() if isinstance(each, Refusal))
    return max(1, len(judged[request]) - sum(each.cause in _NOT_SELECTED for each in refused))


def usable(request: DeviceRequest, judged: Judged) -> dict[SliceDevice, Mapping[str, int]]:
    return {device: taken for device, taken in judged[request].items() if not isinstance(taken, Refusal)}


class _Search:
    """A depth-first search that picks devices request by request."""

    def __init__(self, judged: Judged, constraints: Sequence[Constraint], repeat: bool) -> None:
        self._judged, self._constraints, self._repeat = judged, constraints, repeat
        self._usable = {request: list(usable(request, judged).items()) for request in judged}
        self._used: dict[SliceDevice, Counter[str]] = defaultdict(Counter)
        self._attributes: dict[tuple[SliceDevice, str], tuple[str, str] | None] = {}
        self._steps = 0
        self.picks: list[Pick] = []

    def requests(self, rest: Sequence[Sequence[DeviceRequest]]) -> bool:
        return not rest or any(
            self._devices(request, needed(request, self._judged), 0, rest[1:]) for request in rest[0]
        )

    def _devices(
        self, request: DeviceRequest, count: int, start: int, rest: Sequence[Sequence[DeviceRequest]]
    ) -> bool:
        if count == 0:
            return self.requests(rest)
        candidates, repeat = self._usable[request], self._repeat and request.count is not None
        if count + sum(other.claim == request.claim for other, _ in self.picks) > MAX_DEVICES:
            return False
        # A request's first device settles the value that the others must match.
        if self._constraints and not repeat and sum(other is request for other, _ in self.picks) == 1:
            allowed = sum(self._is_allowed(request, device) for device, _ in candidates[start:])
            if allowed < count:
                return False
        for index in range(start, len(candidates)):
            device, taken = candidates[index]
            again = repeat and device.shareable
            if not repeat and len(candidates) - index < count:
                break
            self._steps += 1
            if self._steps > MAX_STEPS:
                raise TooHardError
            if self._has_room(request, device, taken) and self._is_allowed(request, device):
                self.picks.append((request, device))
                self._used[device].update(taken)
                if self._devices(request, count - 1, index if again else index + 1, rest):
                    return True
                self._used[device].subtract(taken)
                self.picks.pop()
        return False

    def _has_room(self, request: DeviceRequest, device: SliceDevice, taken: Mapping[str, int]) -> bool:
        if device.shareable:
            return all(self._used[device][name] + each <= device.free(name) for name, each in taken.items())
        rivals = (other for other, picked in self.picks if picked is device)
        return not any(other.claim == request.claim or not (request.admin or other.admin) for other in rivals)

    def _attribute(self, device: SliceDevice, name: str) -> tuple[str, str] | None:
        if (device, name) not in self._attributes:
            self._attributes[device, name] = device.attribute(name)
        return self._attributes[device, name]

    def _is_allowed(self, request: DeviceRequest, device: SliceDevice) -> bool:
        for constraint in self._constraints:
            if constraint.covers(request):
                value = self._attribute(device, constraint.attribute)
                covered = (each for other, each in self.picks if constraint.covers(other))
                others = {self._attribute(each, constraint.attribute) for each in covered}
                if value is None or (value in others if constraint.distinct else others - {value}):
                    return False
        return True


def allocate(
    requests: Sequence[Sequence[DeviceRequest]],
    judged: Judged,
    constraints: Sequence[Constraint],
    *,
    repeat: bool,
) -> list[Pick] | None:
    """Each request is a list of alternatives. With `repeat`, it may take a shared device twice."""
    search = _Search(judged, constraints, repeat)
    return search.picks if search.requests(requests) else None
