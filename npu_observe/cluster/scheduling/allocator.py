"""Looks for devices that serve all of a pod's requests together."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from npu_observe.cluster.scheduling.requests import Constraint, DeviceRequest, Refusal
from npu_observe.cluster.snapshot import Offered
from npu_observe.explain.result import Cause

MAX_STEPS = 100_000
MAX_DEVICES = 32  # in one claim

Judged = Mapping[DeviceRequest, Mapping[Offered, Mapping[str, int] | Refusal]]
Pick = tuple[DeviceRequest, Offered]
_NOT_SELECTED = (Cause.CLASS, Cause.SELECTOR, Cause.CAPACITY, Cause.TEMPLATE)


class TooHardError(Exception):
    pass


def needed(want: DeviceRequest, judged: Judged) -> int:
    if want.count is not None:
        return want.count
    refused = (each for each in judged[want].values() if isinstance(each, Refusal))
    return max(1, len(judged[want]) - sum(each.cause in _NOT_SELECTED for each in refused))


def usable(want: DeviceRequest, judged: Judged) -> dict[Offered, Mapping[str, int]]:
    return {device: taken for device, taken in judged[want].items() if not isinstance(taken, Refusal)}


class _Search:
    def __init__(self, judged: Judged, constraints: Sequence[Constraint], repeat: bool) -> None:
        self._judged, self._constraints, self._repeat = judged, constraints, repeat
        self._usable = {want: list(usable(want, judged).items()) for want in judged}
        self._used: dict[Offered, Counter[str]] = defaultdict(Counter)
        self._steps = 0
        self.picks: list[Pick] = []

    def requests(self, rest: Sequence[Sequence[DeviceRequest]]) -> bool:
        return not rest or any(
            self._devices(want, needed(want, self._judged), 0, rest[1:]) for want in rest[0]
        )

    def _devices(
        self, want: DeviceRequest, count: int, start: int, rest: Sequence[Sequence[DeviceRequest]]
    ) -> bool:
        if count == 0:
            return self.requests(rest)
        candidates, repeat = self._usable[want], self._repeat and want.count is not None
        if count + sum(other.claim == want.claim for other, _ in self.picks) > MAX_DEVICES:
            return False
        for index in range(start, len(candidates)):
            device, taken = candidates[index]
            again = repeat and device.shareable
            if not repeat and len(candidates) - index < count:
                break
            self._steps += 1
            if self._steps > MAX_STEPS:
                raise TooHardError
            if self._has_room(want, device, taken) and self._is_allowed(want, device):
                self.picks.append((want, device))
                self._used[device].update(taken)
                if self._devices(want, count - 1, index if again else index + 1, rest):
                    return True
                self._used[device].subtract(taken)
                self.picks.pop()
        return False

    def _has_room(self, want: DeviceRequest, device: Offered, taken: Mapping[str, int]) -> bool:
        if device.shareable:
            return all(self._used[device][name] + each <= device.free(name) for name, each in taken.items())
        rivals = (other for other, picked in self.picks if picked is device)
        return not any(other.claim == want.claim or not (want.admin or other.admin) for other in rivals)

    def _is_allowed(self, want: DeviceRequest, device: Offered) -> bool:
        for constraint in self._constraints:
            if constraint.covers(want):
                value = device.attribute(constraint.attribute)
                others = {d.attribute(constraint.attribute) for w, d in self.picks if constraint.covers(w)}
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
