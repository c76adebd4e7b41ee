"""Resets a failed chip, with `--reset-failed`."""

import asyncio
import contextlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from dra.model.conditions import ConditionType
from dra.model.devices import Device
from dra.model.reports import Event, Operation, OperationKind, Step
from dra.node.context import NodeContext
from dra.node.devices import NodeDevices
from dra.policy.maintenance import ResetObstacle, reset_obstacles
from dra.util.clock import Clock
from dra.util.errors import NotAttemptedError, UserError
from dra.util.files import write_atomically

log = logging.getLogger(__name__)
MAX_RESETS = 3  # for a reset group, within RESET_WINDOW_SECONDS
RESET_WINDOW_SECONDS = 24 * 3600.0
LEAST_NOTICE_SECONDS = 2.0
_RESETTING = "its reset group is being reset"
_MOST_DOUBLINGS = 7  # of the pause between tries: about an hour at the default interval


def notice_seconds(node: NodeContext) -> float:
    """Two samples' time lets the withdrawal arrive, and shows any pod that was on its way."""
    return max(2 * node.options.interval, LEAST_NOTICE_SECONDS)


def _mark(node: NodeContext, chips: Sequence[str], message: str) -> None:
    for name in chips:
        node.conditions.set(ConditionType.NO_RESET, message, name)


@contextlib.contextmanager
def withheld_for_reset(node: NodeContext, chips: Sequence[str]) -> Iterator[None]:
    _mark(node, chips, _RESETTING)
    try:
        yield
    finally:
        _mark(node, chips, "")


def obstacles(node: NodeContext, devices: NodeDevices, name: str, *, failing: bool) -> list[ResetObstacle]:
    records = node.store.on(name)
    claims = [record.claim for record in records if not record.releasing]
    claims += [claim for claim, _ in node.store.holders(name) if claim.foreign]
    # What a failed chip would not let go of must not keep it from its reset.
    ours = {share.vnpu_id for record in records for share in record.claim.shares}
    vnpus = [vnpu for vnpu in devices.vnpus(name) if vnpu.in_use or vnpu.id not in ours]
    holders = [f"claim {claim.ref}" for claim in claims]
    return list(reset_obstacles(name, holders, node.sampler.reading(name), vnpus, failing=failing))


class ResetHistory:
    """Stores when each group was reset, so that a crash loop cannot become a reset loop."""

    def __init__(self, state_dir: Path, clock: Clock) -> None:
        self._clock = clock
        self._path = state_dir / "resets.json"
        try:
            self._times = {
                key: list(map(float, at)) for key, at in json.loads(self._path.read_bytes()).items()
            }
        except FileNotFoundError:
            self._times = {}
        except (OSError, ValueError, TypeError, AttributeError) as error:
            log.warning("%s is unreadable (%s); counting resets from none", self._path, error)
            self._times = {}

    def recent(self, key: str) -> list[float]:
        return [at for at in self._times.get(key, ()) if self._clock.time() - at < RESET_WINDOW_SECONDS]

    def add(self, key: str) -> None:
        self._save(key, [*self.recent(key), self._clock.time()])

    def take_back(self, key: str) -> None:
        self._save(key, self.recent(key)[:-1])

    def _save(self, key: str, times: list[float]) -> None:
        write_atomically(self._path, json.dumps(self._times | {key: times}).encode(), durable=True)
        self._times[key] = times


def group_key(group: Sequence[str]) -> str:
    return ",".join(sorted(group))


def exhausted_message(name: str) -> str:
    return f"{name} still fails after {MAX_RESETS} resets in a day; it needs a person"


async def attempt_reset(node: NodeContext, device: Device, history: ResetHistory, step: Step) -> list[Event]:
    """Count the reset and then make it. Its error is left in `step`, and told by each chip's Event."""
    key = group_key(device.reset_group)
    step.attributes["npu.reset.attempt"] = len(history.recent(key)) + 1
    with contextlib.suppress(UserError, OSError), step.timed():
        history.add(key)
        try:
            await node.hardware.reset(device)
        except NotAttemptedError:
            with contextlib.suppress(OSError):
                history.take_back(key)
            raise
    outcome = f"failed: {step.error}" if step.error else "is done"
    message = f"the reset of {', '.join(device.reset_group)} for {device.name} {outcome}"
    return [
        Event("DeviceReset", message, warning=bool(step.error), device=name) for name in device.reset_group
    ]


class ResetController:
    """Withholds a failed chip's reset group once the group is idle, and then resets it."""

    def __init__(self, node: NodeContext, devices: NodeDevices, is_withheld: Callable[[str], bool]) -> None:
        self._node = node
        self._devices = devices
        self._is_withheld = is_withheld
        self._attempts = ResetHistory(node.options.state_dir, node.clock)
        self._not_before: dict[str, float] = {}
        self._unreached: Counter[str] = Counter()  # tries in a row that never reached the chip
        self._exhausted: set[str] = set()

    async def sweep(self) -> None:
        for name, device in self._devices.by_name.items():
            group, key = device.reset_group, group_key(device.reset_group)
            if (
                not group
                or ConditionType.NO_RESET in self._node.conditions.of(name)
                or not self._is_due(name, group)
            ):
                continue
            if len(self._attempts.recent(key)) >= MAX_RESETS:
                if key not in self._exhausted:
                    self._node.report(Event("ResetsExhausted", exhausted_message(name), device=name))
                self._exhausted.add(key)
            elif self._node.clock.monotonic() >= self._not_before.get(key, 0):
                self._exhausted.discard(key)
                _mark(self._node, group, _RESETTING)
                self._node.tasks.spawn(f"resetting {key}", self._withdraw_and_reset(device, key))

    def _is_due(self, name: str, group: Sequence[str]) -> bool:
        return self._node.health.of(name).wants_reset and all(map(self._is_idle, group))

    def _is_idle(self, name: str) -> bool:
        """Tell whether the chip is known to be idle. One that cannot list its processes may have some."""
        return not obstacles(self._node, self._devices, name, failing=False)

    async def _withdraw_and_reset(self, device: Device, key: str) -> None:
        group = device.reset_group
        try:
            await asyncio.sleep(notice_seconds(self._node))
            if all(map(self._is_withheld, group)) and self._is_due(device.name, group):
                await self._reset(device, key)
        finally:
            _mark(self._node, group, "")
            tries = min(len(self._attempts.recent(key)) + self._unreached[key], _MOST_DOUBLINGS)
            self._not_before[key] = self._node.clock.monotonic() + self._node.options.interval * 6 * 2**tries

    async def _reset(self, device: Device, key: str) -> None:
        step = Step("reset")
        events = await attempt_reset(self._node, device, self._attempts, step)
        unreached = isinstance(step.error, NotAttemptedError | OSError)
        self._unreached[key] = self._unreached[key] + 1 if unreached else 0
        self._node.report(Operation(OperationKind.RESET, step, devices=device.reset_group))
        for event in events:
            self._node.report(event)
