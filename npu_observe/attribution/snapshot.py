"""Each claim's use in a round of samples, worked out once for all who watch."""

from typing import NamedTuple

from dra.model.node import NodeState
from dra.vendors.ascend.vcannrt_stats import read_work
from npu_observe.attribution import claims


class UsageSnapshot(NamedTuple):
    state: NodeState
    work: claims.Work
    holdings: tuple[claims.ClaimUsage, ...]


_latest: UsageSnapshot | None = None


def use_in(state: NodeState) -> UsageSnapshot:
    global _latest
    if _latest is None or _latest.state is not state:
        work = read_work(state)
        _latest = UsageSnapshot(state, work, claims.holdings(state, work))
    return _latest
