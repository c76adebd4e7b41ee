"""Made-up series for the alerts' tests, in promtool's notation."""

from typing import NamedTuple

NODE = {"node": "a"}
CHIP = NODE | {"device": "npu-0"}
CLAIM = NODE | {"namespace": "lab", "claim": "c"}
HOLDING = CHIP | CLAIM
CONTAINER = HOLDING | {"pod": "p", "container": "main"}
POD = NODE | {"namespace": "lab", "pod": "p"}
PLAIN = NODE | {"namespace": "docker", "container": "chat"}
UP = {"job": "npu-observe", "instance": "a"}
GROUP = {"namespace": "lab", "group": "train"}
CHIPS = {"resource": "huawei.com/Ascend910"}


class Case(NamedTuple):
    minute: int  # the first at which it fires
    labels: dict
    description: str
    firing: list
    quiet: list  # other inputs, on none of which it fires
    ends: int | None = None  # the first minute at which it no longer fires


def series(metric, labels, values, **further):
    """A number is held throughout; text is in promtool's notation, one value a minute."""
    written = ",".join(f'{name}="{value}"' for name, value in (labels | further).items())
    return [
        {"series": f"{metric}{{{written}}}", "values": values if isinstance(values, str) else f"{values}x150"}
    ]


def gauge(metric, labels, firing, *quiet):
    return series(metric, labels, firing), [series(metric, labels, value) for value in quiet]


def tenant(healthy):
    elsewhere = series("npu_claim_pod_info", HOLDING, 1, pod="other", device="npu-1")
    return (
        series("npu_device_healthy", CHIP, healthy)
        + series("npu_claim_pod_info", HOLDING, 1, pod="p")
        + elsewhere
    )


def ecc(bits, values):
    return series("npu_device_ecc_errors_total", CHIP, values, bits=bits)


def prepares(outcome, values):
    return series(
        "npu_driver_operations_total", NODE, values, operation="prepare", mode="full", outcome=outcome
    )


def durations(fast):
    labels = NODE | {"operation": "prepare", "mode": "hard"}
    counts = (("5.0", fast), ("10.0", 100), ("+Inf", 100))
    name = "npu_driver_operation_duration_seconds_bucket"
    return [each for le, count in counts for each in series(name, labels, f"0+{count}x150", le=le)]


def memory(*used, mode="soft"):
    containers = [
        series("npu_container_memory_used_bytes", CONTAINER, n, container=c)
        for c, n in zip(("main", "b"), used, strict=False)
    ]
    quota = series("npu_claim_memory_quota_bytes", HOLDING, 100) + series(
        "npu_claim_info", HOLDING, 1, mode=mode
    )
    return quota + [each for (each,) in containers]


def cores(used, policy="fixed-share", **where):
    labels = HOLDING | where
    known = series("npu_claim_core_used_ratio", labels, used) if used is not None else []
    return (
        known
        + series("npu_claim_core_quota_ratio", labels, 0.5)
        + series("npu_claim_info", labels, 1, policy=policy)
    )


def queues(healthy):
    quota = [
        series("kueue_cluster_queue_nominal_quota", CHIPS, 4, cluster_queue=q, flavor="f")[0] for q in "xy"
    ]
    other = series(
        "kueue_cluster_queue_nominal_quota", {"resource": "cpu"}, 99, cluster_queue="x", flavor="f"
    )
    return quota + other + series("npu_resource_healthy_devices", CHIPS | NODE, healthy)


def ready(value, chips):
    return series("npu_observe_ready", NODE, value) + series("npu_node_devices", NODE, chips)


def target(up, chips):
    return series("up", UP, up) + series("npu_node_devices", UP | NODE, chips)


def withheld(schedulable=0, fresh=1, healthy=None):
    verdict = [] if healthy is None else series("npu_device_healthy", CHIP, healthy)
    return (
        series("npu_device_schedulable", CHIP, schedulable)
        + series("npu_device_fresh", CHIP, fresh)
        + verdict
    )


def evicted(at, **labels):
    """Evicted from two chips at that minute, and exported for an hour."""
    name, values = "npu_pod_evicted_timestamp_seconds", f"_x{at} {60 * at}x60"
    return [each for chip in ("npu-0", "npu-1") for each in series(name, POD | labels, values, device=chip)]


def reset(outcome, at=5, healthy=0, age=0):
    """The series appears at that minute, with a time that many seconds before it."""
    values = f"_x{at} {60 * at - age}x150"
    last = series("npu_device_last_reset_timestamp_seconds", CHIP, values, outcome=outcome)
    return last + series("npu_device_healthy", CHIP, healthy)


def evictions(outcome, values):
    return series("npu_driver_operations_total", NODE, values, operation="evict", outcome=outcome)


def recoveries(outcome, values):
    return series("npu_driver_operations_total", NODE, values, operation="recover", outcome=outcome)


def link_errors(values):
    return (
        series("npu_hccs_crc_errors_total", CHIP, values, link="1")
        + series("npu_sio_crc_errors_total", CHIP, values, direction="rx")
        + series("npu_roce_errors_total", CHIP, values, kind="rx_fcs")
    )


def light(milliwatts, direction="rx", up=1):
    power = series(
        "npu_optics_power_watts", CHIP, f"{milliwatts / 1000:.9f}x150", direction=direction, lane="2"
    )
    return power + series("npu_roce_up", CHIP, up)


def ranks(*uses):
    inputs = series("npu_group_phase", GROUP, 1, phase="Running")
    for rank, use in enumerate(uses):
        chip = NODE | {"device": f"npu-{rank}"}
        inputs += series("npu_group_member_info", GROUP | chip, 1, rank=rank, pod=f"p{rank}")
        inputs += series("npu_device_utilization_ratio", chip, use)
    return inputs


def controller(up, leader):
    labels = {"job": "npu-observe-controller", "instance": "c"}
    return series("up", labels, up) + series("npu_controller_leader", labels, leader)


def upgrading(state, reason=None, seconds=0):
    found = series("npu_node_upgrade_state", NODE, 1, state=state)
    found += series("npu_node_upgrade_state_seconds", NODE, seconds, state=state)
    return found + (series("npu_node_upgrade_reason", NODE, 1, reason=reason) if reason else [])
