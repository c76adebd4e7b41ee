"""Evicts the pods of a failed chip, with `--evict-from-failed`."""

import contextlib
from collections.abc import Callable

from dra.model.claims import Claim
from dra.model.pods import Pod
from dra.model.reports import Event, Operation, OperationKind, Step
from dra.node.context import NodeContext
from dra.node.kube.informers import NodeInformers
from dra.util.errors import UserError

_EVICT_AGAIN_SECONDS = 30.0


class EvictionController:
    """Evicts through the Eviction API, so that disruption budgets hold."""

    def __init__(
        self,
        node: NodeContext,
        informers: NodeInformers,
        pods_on: Callable[[str], list[tuple[Claim, Pod]]],
        is_withheld: Callable[[str], bool],
    ) -> None:
        self._node = node
        self._informers = informers
        self._pods_on = pods_on
        self._is_withheld = is_withheld
        self._tried_at: dict[str, float] = {}

    async def sweep(self) -> None:
        now = self._node.clock.monotonic()
        self._tried_at = {uid: at for uid, at in self._tried_at.items() if now - at < _EVICT_AGAIN_SECONDS}
        for name, health in list(self._node.health.trackers.items()):
            # Until the chip is withheld, a replacement pod could land on it again.
            if health.failed and self._node.sampler.reading(name) and self._is_withheld(name):
                for claim, pod in self._pods_on(name):
                    if not pod.terminating and pod.uid not in self._tried_at:
                        self._tried_at[pod.uid] = now
                        await self._evict(claim, pod, name, health.reason)

    async def _evict(self, claim: Claim, pod: Pod, device: str, reason: str) -> None:
        step = Step("evict", attributes={"k8s.pod.name": pod.name, "k8s.pod.uid": pod.uid})
        with contextlib.suppress(UserError), step.timed():
            await self._informers.pods.evict(pod)
        self._node.report(Operation(OperationKind.EVICT, step, claim.ref, claim, (device,)))
        if not step.error:
            message = f"evicted pod {pod.namespace}/{pod.name} from {device}: {reason}"
            self._node.report(Event("PodEvicted", message, device=device, pods=(pod,)))
