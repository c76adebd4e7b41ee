"""Joins the node's state with each claim's usage, once for each round of samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dra.model.node import NodeState
from dra.vendors import registry
from npu_observe.attribution.claims import ClaimUsage, Work, attribute_usage, by_device


@dataclass(frozen=True, slots=True)
class UsageSnapshot:
    """Holds all that the metrics, the API and the traces show of the node at one moment."""

    state: NodeState
    usages: Sequence[ClaimUsage]
    by_device: Mapping[str, Sequence[ClaimUsage]]


class SnapshotCache:
    """Shares the snapshot of the latest round of samples among the daemon's observers."""

    def __init__(self) -> None:
        self._work: Work = {}
        self._round: UsageSnapshot | None = None

    def of_round(self, state: NodeState) -> UsageSnapshot:
        """Return the snapshot of a reported state. Only the first call reads the kernel statistics."""
        if self._round is None or self._round.state is not state:
            self._work = {
                name: work for each in registry.VENDORS for name, work in each.share_work(state).items()
            }
            self._round = self.between_rounds(state)
        return self._round

    def between_rounds(self, state: NodeState) -> UsageSnapshot:
        """Return a snapshot with the latest round's kernel statistics, so that a request reads no file."""
        usages = attribute_usage(state, self._work)
        return UsageSnapshot(state, usages, by_device(usages))
