"""The alerts about cordons, flapping chips, evictions and resets."""

from dashboards.alert_rule import CHIP_NAME, NODE_NAME, Alert
from dashboards.queries import CHIP, HEALTHY, increase, one


def _within_half_an_hour(labels: str, timestamp: str, *matchers: str) -> str:
    return f"time() - {one(labels, timestamp, *matchers)} < 1800"


_LAST_RESET = "npu_device_last_reset_timestamp_seconds"
_FAILED_EVICTIONS = increase(
    "node", "npu_driver_operations_total", 'operation="evict", outcome="error"', "5m"
)
_FAILED_RECOVERIES = increase(
    "node", "npu_driver_operations_total", 'operation="recover", outcome="error"', "30m"
)

ALERTS = (
    Alert(
        "NpuDeviceCordoned",
        "warning",
        "1d",
        # A restart of the daemon does not begin the day again.
        f"{one(CHIP, 'max_over_time(npu_device_cordoned[15m])')} == 1"
        f" unless {one(CHIP, 'npu_device_cordoned')} == 0",
        "An NPU has been cordoned for a day.",
        f"{CHIP_NAME} is still cordoned.",
    ),
    Alert(
        "NpuDeviceFlapping",
        "warning",
        "1m",
        f"{one(CHIP, 'npu_device_flapping')} == 1",
        "An NPU keeps failing and recovering.",
        f"{CHIP_NAME} is kept out for its repeated faults.",
    ),
    Alert(
        "NpuPodEvicted",
        "warning",
        "0m",
        _within_half_an_hour("node, namespace, pod, owner", "npu_pod_evicted_timestamp_seconds"),
        "A pod was evicted from an NPU.",
        "Pod {{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.owner }} of {{ . }}{{ end }}"
        f" was evicted from a failed or drained NPU on {NODE_NAME}.",
    ),
    Alert(
        "NpuEvictionsRefused",
        "warning",
        "15m",
        f"{_FAILED_EVICTIONS} > 0",
        "A pod cannot be evicted from a failed NPU.",
        f"Evictions keep being refused on {NODE_NAME}.",
    ),
    Alert(
        "NpuDeviceReset",
        "info",
        "0m",
        _within_half_an_hour("node", _LAST_RESET, 'outcome="success"'),
        "NPUs were reset.",
        f"NPUs on {NODE_NAME} were reset in the last 30 minutes.",
    ),
    Alert(
        "NpuResetFailed",
        "warning",
        "0m",
        _within_half_an_hour("node", _LAST_RESET, 'outcome="error"'),
        "A reset of NPUs failed.",
        f"A reset on {NODE_NAME} failed in the last 30 minutes.",
    ),
    Alert(
        "NpuResetsExhausted",
        "warning",
        "0m",
        one(CHIP, _LAST_RESET, 'outcome="exhausted"')
        + f" > time() - 86400 and {HEALTHY} == 0",  # resets are counted by the day
        "Resets do not cure an NPU.",
        f"{CHIP_NAME} still fails after the day's last automatic reset.",
    ),
    Alert(
        "NpuContainerRecoveryFailed",
        "warning",
        "0m",
        f"{_FAILED_RECOVERIES} > 0",
        "A recovery of containers failed.",
        f"A recovery of containers on {NODE_NAME} failed in the last 30 minutes.",
    ),
    Alert(
        "NpuContainerStopped",
        "critical",
        "15m",
        one("node, namespace, container", "npu_container_stopped_timestamp_seconds"),
        "A recovery has not started a container again.",
        f"Container {{{{ $labels.namespace }}}}/{{{{ $labels.container }}}} on {NODE_NAME}"
        " was stopped for a reset, and is still down.",
    ),
)
