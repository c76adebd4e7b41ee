"""Each claim's use in a round of samples, worked out once for all who watch."""

from typing import NamedTuple

from dra.model.node import NodeState
from npu_observe import tenants
from npu_observe.kernel_work import read_work


class Use(NamedTuple):
    state: NodeState
    work: tenants.Work
    holdings: tuple[tenants.Holding, ...]


_latest: Use | None = None


def use_in(state: NodeState) -> Use:
    global _latest
    if _latest is None or _latest.state is not state:
        work = read_work(state)
        _latest = Use(state, work, tenants.holdings(state, work))
    return _latest
