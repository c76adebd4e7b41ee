"""What an operator can let us do about a failed chip: move its pods away, and reset it."""

import asyncio
import contextlib
import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from dra.allocation.store import ClaimStore
from dra.hardware.workers.client import HardwareClient
from dra.model.claims import Claim
from dra.model.devices import Device
from dra.model.pods import Pod
from dra.model.reports import Event, Operation, OperationKind, Step
from dra.node.kube.informers import NodeInformers, Reporter
from dra.node.sampler import Sampler
from dra.node.stock import Stock
from dra.policy.health import HealthTracker
from dra.util.errors import UserError
from dra.util.files import write_atomically
from dra.util.tasks import Tasks

log = logging.getLogger(__name__)
Withheld = Callable[[str], bool]  # whether the scheduler or kubelet has been told to keep pods off a chip
MAX_RESETS = 3  # for a reset group, within RESET_WINDOW_SECONDS
RESET_WINDOW_SECONDS = 24 * 3600.0
LEAST_NOTICE_SECONDS = 2.0
_EVICT_AGAIN_SECONDS = 30.0


class EvictionController:
    def __init__(
        self,
        cluster: NodeInformers,
        verdicts: Mapping[str, HealthTracker],
        sampler: Sampler,
        tenants: Callable[[str], list[tuple[Claim, Pod]]],
        withheld: Withheld,
        report: Reporter,
    ) -> None:
        self._cluster = cluster
        self._verdicts = verdicts
        self._sampler = sampler
        self._tenants = tenants
        self._withheld = withheld
        self._report = report
        self._tried_at: dict[str, float] = {}

    async def sweep(self) -> None:
        now = time.monotonic()
        self._tried_at = {uid: at for uid, at in self._tried_at.items() if now - at < _EVICT_AGAIN_SECONDS}
        for name, verdict in list(self._verdicts.items()):
            # Until the chip is withheld, a replacement pod could land on it again.
            if verdict.failed and self._sampler.reading(name) and self._withheld(name):
                for claim, pod in self._tenants(name):
                    if not pod.terminating and pod.uid not in self._tried_at:
                        self._tried_at[pod.uid] = now
                        await self._evict(claim, pod, name, verdict.reason)

    async def _evict(self, claim: Claim, pod: Pod, device: str, reason: str) -> None:
        step = Step("evict", attributes={"k8s.pod.name": pod.name, "k8s.pod.uid": pod.uid})
        with contextlib.suppress(UserError), step.timed():
            await self._cluster.pods.evict(pod)
        self._report(Operation(OperationKind.EVICT, step, claim.ref, claim, (device,)))
        if not step.error:
            message = f"evicted pod {pod.namespace}/{pod.name} from {device}: {reason}"
            self._report(Event("PodEvicted", message, device=device, pods=(pod,)))


class ResetHistory:
    """When each group was reset. On disk, so that a crash loop cannot become a reset loop."""

    def __init__(self, state_dir: Path) -> None:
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
        return [at for at in self._times.get(key, ()) if time.time() - at < RESET_WINDOW_SECONDS]

    def add(self, key: str) -> None:
        self._times[key] = [*self.recent(key), time.time()]
        write_atomically(self._path, json.dumps(self._times).encode(), durable=True)


class ResetController:
    def __init__(
        self,
        *,
        hardware: HardwareClient,
        stock: Stock,
        store: ClaimStore,
        sampler: Sampler,
        verdicts: Mapping[str, HealthTracker],
        attempts: ResetHistory,
        interval: float,
        withheld: Withheld,
        tasks: Tasks,
        report: Reporter,
    ) -> None:
        self._hardware = hardware
        self._stock = stock
        self._store = store
        self._sampler = sampler
        self._verdicts = verdicts
        self._attempts = attempts
        self._interval = interval
        self._withheld = withheld
        self._tasks = tasks
        self._report = report
        self._not_before: dict[str, float] = {}
        self._exhausted: set[str] = set()

    async def sweep(self) -> None:
        for name, device in self._stock.devices.items():
            group, key = device.reset_group, ",".join(sorted(device.reset_group))
            if not group or name in self._stock.resetting or not self._is_due(name, group):
                continue
            if len(self._attempts.recent(key)) >= MAX_RESETS:
                if key not in self._exhausted:
                    message = f"{name} still fails after {MAX_RESETS} resets in a day; it needs a person"
                    self._report(Event("ResetsExhausted", message, device=name))
                self._exhausted.add(key)
            elif time.monotonic() >= self._not_before.get(key, 0):
                self._exhausted.discard(key)
                self._stock.resetting.update(group)
                self._tasks.spawn(f"resetting {key}", self._withdraw_and_reset(device, key))

    def _is_due(self, name: str, group: Sequence[str]) -> bool:
        verdict = self._verdicts.get(name)
        return bool(verdict and verdict.failed) and all(map(self._is_idle, group))

    def _is_idle(self, name: str) -> bool:
        """Known to be idle: a chip that cannot list its processes may have some."""
        reading = self._sampler.reading(name)
        records = self._store.on(name)
        if reading is None or reading.processes != () or not all(record.releasing for record in records):
            return False
        # What a failed chip would not let go of must not keep it from its reset.
        ours = {share.vnpu_id for record in records for share in record.claim.shares}
        if any(vnpu.in_use or vnpu.id not in ours for vnpu in self._stock.vnpus(name)):
            return False
        return not any(claim.foreign for claim, _ in self._store.holders(name))

    async def _withdraw_and_reset(self, device: Device, key: str) -> None:
        group = device.reset_group
        try:
            # Two samples' time lets the withdrawal arrive, and shows any pod that was on its way.
            await asyncio.sleep(max(2 * self._interval, LEAST_NOTICE_SECONDS))
            if all(map(self._withheld, group)) and self._is_due(device.name, group):
                await self._reset(device, key)
        finally:
            self._stock.resetting.difference_update(group)
            self._not_before[key] = time.monotonic() + self._interval * 6 * 2 ** len(
                self._attempts.recent(key)
            )

    async def _reset(self, device: Device, key: str) -> None:
        step = Step("reset", attributes={"npu.reset.attempt": len(self._attempts.recent(key)) + 1})
        with contextlib.suppress(UserError, OSError), step.timed():
            self._attempts.add(key)
            await self._hardware.reset(device)
        self._report(Operation(OperationKind.RESET, step, devices=device.reset_group))
        outcome = f"failed: {step.error}" if step.error else "is done"
        message = f"the reset of {', '.join(device.reset_group)} for {device.name} {outcome}"
        self._report(Event("DeviceReset", message, warning=bool(step.error), device=device.name))
