"""PromQL that joins the controller's groups with the daemons' chips."""

from dashboards.queries import CHIP, one
from dra.policy.stragglers import BUSY_FROM, SLOW_BELOW, USE_GAP, Signal

GROUP = "namespace, group"
MEMBER = f"{GROUP}, rank, pod, {CHIP}"


def of_members(per_chip: str, matchers: str = "") -> str:
    return f"{one(MEMBER, 'npu_group_member_info', matchers)} * on ({CHIP}) group_left () {per_chip}"


def _while_running(per_chip: str) -> str:
    running = one(GROUP, "npu_group_phase", 'phase="Running"')
    return f"{of_members(per_chip)} and on ({GROUP}) {running} == 1"


def _median(series: str) -> str:
    return f"on ({GROUP}) group_left () quantile by ({GROUP}) (0.5, {series})"


def _slow(speeds: str) -> str:
    return f"{speeds} < on ({GROUP}) group_left () {SLOW_BELOW} * quantile by ({GROUP}) (0.5, {speeds})"


USE = "rank:npu_utilization_ratio:avg5m"
CLOCK = "rank:npu_clock_hertz:max5m"
LINK = "rank:npu_roce_speed_bytes_per_second:max"
STRAGGLER = "rank:npu_straggler:info"

_CORE_CLOCK = 'npu_device_clock_hertz{clock="ai_core"}'
_APART = f"abs({USE} - {_median(USE)}) > {USE_GAP}"
_SIGNALS = {
    Signal.USE: f"{_APART} and on ({GROUP}) 2 * count by ({GROUP}) ({_APART}) < count by ({GROUP}) ({USE})",
    Signal.CLOCK: _slow(f"({CLOCK} and {USE} >= {BUSY_FROM})"),
    Signal.LINK: _slow(LINK),
}
RECORDED = {
    # A chip that has stopped answering has no figure, though the window still holds its old ones.
    USE: _while_running(
        f"({one(CHIP, 'avg_over_time(npu_device_utilization_ratio[5m])')}"
        f" and on ({CHIP}) npu_device_utilization_ratio)"
    ),
    CLOCK: _while_running(
        f"({one(CHIP, f'max_over_time({_CORE_CLOCK}[5m])')} and on ({CHIP}) {_CORE_CLOCK})"
    ),
    LINK: _while_running(
        f"({one(CHIP, 'npu_roce_up')} == 0 or {one(CHIP, 'npu_roce_speed_bytes_per_second')})"
    ),
    STRAGGLER: " or ".join(
        f'label_replace(group by ({MEMBER}) ({expr}), "signal", "{signal}", "", "")'
        for signal, expr in _SIGNALS.items()
    ),
}
