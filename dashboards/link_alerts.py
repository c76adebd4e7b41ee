"""The alerts about links and optical modules."""

from dashboards.alert_rule import CHIP_NAME, Alert
from dashboards.queries import CHIP, increase, one


def _fell_to_zero(metric: str) -> str:
    """A port that was never cabled is 0 all day."""
    return f"{one(CHIP, metric)} == 0 and {one(CHIP, f'max_over_time({metric}[1d])')} == 1"


def _link_errors(link_type: str, metric: str, matchers: str = "") -> str:
    return f'label_replace({increase(CHIP, metric, matchers, "1h")}, "link_type", "{link_type}", "", "")'


_LINK_ERRORS = " or ".join(
    (
        _link_errors("HCCS", "npu_hccs_crc_errors_total"),
        _link_errors("SIO", "npu_sio_crc_errors_total"),
        _link_errors("RoCE", "npu_roce_errors_total", 'kind="rx_fcs"'),
    )
)
_RECEIVED_LIGHT = one(f"{CHIP}, lane", "npu_optics_power_watts", 'direction="rx"')

ALERTS = (
    Alert(
        "NpuRoceLinkDown",
        "warning",
        "5m",
        _fell_to_zero("npu_roce_up"),
        "An NPU's RoCE link is down.",
        f"The RoCE link of {CHIP_NAME} was up within the last day, and is down.",
    ),
    Alert(
        "NpuRoceLinkFlapping",
        "warning",
        "0m",
        f"round({increase(CHIP, 'npu_roce_link_ups_total', '', '1h')}) > 3",  # increase() extrapolates
        "An NPU's RoCE link keeps going down.",
        f"The RoCE link of {CHIP_NAME} came up {{{{ $value }}}} times in the last hour.",
    ),
    Alert(
        "NpuLinkErrors",
        "warning",
        "0m",
        f"({_LINK_ERRORS}) > 100",
        "An NPU's link damages frames.",
        f"A link of {CHIP_NAME} ({{{{ $labels.link_type }}}}) had over 100 CRC errors in the last hour.",
    ),
    Alert(
        "NpuOpticsMissing",
        "warning",
        "5m",
        _fell_to_zero("npu_optics_present"),
        "An NPU's optical module is gone.",
        f"{CHIP_NAME} had an optical module within the last day, and has none.",
    ),
    Alert(
        "NpuOpticsHot",
        "warning",
        "10m",
        f"{one(CHIP, 'npu_optics_temperature_celsius')} > 70",
        "An NPU's optical module runs hot.",
        f"The optical module of {CHIP_NAME} is at {{{{ $value }}}} degrees Celsius.",
    ),
    Alert(
        "NpuOpticsWeakSignal",
        "warning",
        "15m",
        # A lane under 1 µW is dark, as one that is not in use.
        f"{_RECEIVED_LIGHT} * 1000 > 0.001 < 0.15 and on ({CHIP}) npu_roce_up == 1",
        "An NPU's optical module receives little light.",
        f'Lane {{{{ $labels.lane }}}} of {CHIP_NAME} receives {{{{ printf "%.3f" $value }}}} mW.',
    ),
)
