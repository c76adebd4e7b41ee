"""Each alert under `promtool test rules`: when it fires, what it says, and what keeps it quiet."""

import re
import subprocess
from typing import NamedTuple

import pytest
import yaml

from tests.support.tools import REPOSITORY, require

RULE_FILE = REPOSITORY / "dashboards/rules.yaml"
GROUPS = yaml.safe_load(RULE_FILE.read_text())["groups"]
RULES = {rule["alert"]: rule for group in GROUPS for rule in group["rules"] if "alert" in rule}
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


CASES = {
    "NpuUpgradeFailed": Case(
        2,
        NODE,
        "The upgrade of a has failed: ChecksumMismatch.",
        upgrading("Failed", "ChecksumMismatch"),
        [upgrading("Installing")],
    ),
    "NpuUpgradeWaiting": Case(
        61,
        NODE | {"state": "Draining"},
        "The upgrade of a has been Draining for 1h 1m 0s: EvictionBlocked.",
        upgrading("Draining", "EvictionBlocked", "0+60x150"),
        [upgrading("Draining", seconds=3600), upgrading("Pending", "Budget", "0+60x150")],
    ),
    "NpuRolloutStalled": Case(
        360,
        {"reason": "Paused"},
        "The rollout does not go on: Paused.",
        series("npu_rollout_status", {}, "1x400", reason="Paused"),
        [series("npu_rollout_status", {}, "1x400", reason=each) for each in ("Upgrading", "Complete")],
    ),
    "NpuGroupStraggler": Case(
        10,
        GROUP | CHIP | {"rank": "0", "pod": "p0", "signal": "use"},
        "Rank 0 of lab/train stands apart in the use of npu-0 on a.",
        ranks(0.64, 0.9, 0.9),
        [ranks(0.66, 0.9, 0.9), ranks("0.9x3 0x2 0.9x150", 0.9, 0.9)],
    ),
    "NpuGroupWaiting": Case(
        31,
        GROUP,
        "Group lab/train has waited for 31m 0s.",
        *gauge("npu_group_waiting_seconds", GROUP, "0+60x150", "0+60x29 stale"),
    ),
    "NpuGroupNotRestarted": Case(
        5,
        GROUP | {"reason": "RestartsExhausted"},
        "Group lab/train is in trouble, and is not restarted: RestartsExhausted.",
        series("npu_group_reason", GROUP, 1, reason="RestartsExhausted"),
        [series("npu_group_reason", GROUP, 1, reason="NoRoom")],
    ),
    "NpuGroupBreakerOpen": Case(
        2,
        {},
        "The controller has seen too many restarts or lost nodes, and has opened its breaker.",
        *gauge("npu_group_breaker_open", {"instance": "c"}, 1, 0),
    ),
    "NpuControllerDown": Case(
        8,
        {},
        "No npu-observe controller leads, so no group is placed or restarted.",
        controller("1x2 stale", "1x2 stale"),
        [controller(1, 1), controller(1, "1x2 0x2 1x150"), series("up", UP, 1)],
    ),
    "NpuDeviceCordoned": Case(
        1440,
        CHIP,
        "npu-0 on a is still cordoned.",
        *gauge("npu_device_cordoned", CHIP, "1x600 stale _x9 1x900", "0x1500", "1x1438 0x60"),
    ),
    "NpuDeviceFlapping": Case(
        1, CHIP, "npu-0 on a is kept out for its repeated faults.", *gauge("npu_device_flapping", CHIP, 1, 0)
    ),
    "NpuPodEvicted": Case(
        5,
        POD | {"owner": "Job/train"},
        "Pod lab/p of Job/train was evicted from a failed or drained NPU on a.",
        evicted(5, owner="Job/train"),
        [],
        ends=35,
    ),
    "NpuEvictionsRefused": Case(
        16,
        NODE,
        "Evictions keep being refused on a.",
        evictions("error", "0+2x150"),
        [evictions("error", "0+2x8 16x150"), evictions("success", "0+2x150")],
    ),
    "NpuDeviceReset": Case(
        5, NODE, "NPUs on a were reset in the last 30 minutes.", reset("success"), [reset("error")], ends=35
    ),
    "NpuResetFailed": Case(
        5, NODE, "A reset on a failed in the last 30 minutes.", reset("error"), [reset("success")], ends=35
    ),
    "NpuResetsExhausted": Case(
        5,
        CHIP,
        "npu-0 on a still fails after the day's last automatic reset.",
        reset("exhausted", age=86400 - 600),
        [reset("exhausted", healthy=1), reset("success")],
        ends=15,
    ),
    "NpuContainerStopped": Case(
        15,
        PLAIN,
        "Container docker/chat on a was stopped for a reset, and is still down.",
        *gauge("npu_container_stopped_timestamp_seconds", PLAIN | CHIP, "1x30 stale", "1x13 stale"),
        ends=31,
    ),
    "NpuRoceLinkDown": Case(
        6,
        CHIP,
        "The RoCE link of npu-0 on a was up within the last day, and is down.",
        *gauge("npu_roce_up", CHIP, "1 0x150", 1, 0, "1 0x4 1x150"),
    ),
    "NpuRoceLinkFlapping": Case(
        70,
        CHIP,
        "The RoCE link of npu-0 on a came up 4 times in the last hour.",
        *gauge("npu_roce_link_ups_total", CHIP, "9x66 10 11 12 13x9", "9x66 10 11 12x9", 9),
    ),
    "NpuLinkErrors": Case(
        70,
        CHIP | {"link_type": "RoCE"},
        "A link of npu-0 on a (RoCE) had over 100 CRC errors in the last hour.",
        link_errors("0x69 101")[2:],
        [link_errors("0x69 98x9"), series("npu_roce_errors_total", CHIP, "0+9x150", kind="retry")],
    ),
    "NpuOpticsMissing": Case(
        6,
        CHIP,
        "npu-0 on a had an optical module within the last day, and has none.",
        *gauge("npu_optics_present", CHIP, "1 0x150", 1, 0),
    ),
    "NpuOpticsHot": Case(
        10,
        CHIP,
        "The optical module of npu-0 on a is at 71 degrees Celsius.",
        *gauge("npu_optics_temperature_celsius", CHIP, 71, 70),
    ),
    "NpuOpticsWeakSignal": Case(
        15,
        CHIP | {"lane": "2"},
        "Lane 2 of npu-0 on a receives 0.149 mW.",
        light(0.149),
        [light(0.151), light(0.0009), light(0.149, "tx"), light(0.149, up=0)],
    ),
    "NpuDeviceWithheld": Case(
        30,
        CHIP,
        "npu-0 on a is not offered to new pods, though it reports no fault.",
        withheld(),
        [
            withheld(schedulable=1),
            withheld(fresh=0),
            withheld(healthy=0),
            withheld() + series("npu_device_cordoned", CHIP, 1),
        ],
    ),
    "NpuDeviceUnhealthy": Case(
        2, CHIP, "npu-0 on a is unhealthy. Pods on it: lab/p.", tenant(0), [tenant(1), tenant("_")]
    ),
    "NpuPodOnUnhealthyDevice": Case(
        2,
        CHIP | {"namespace": "lab", "pod": "p"},
        "Pod lab/p holds npu-0 on a, which is unhealthy.",
        tenant(0),
        [tenant(1)],
    ),
    "NpuDeviceHot": Case(
        10,
        CHIP,
        "npu-0 on a is at 86 degrees Celsius.",
        *gauge("npu_device_temperature_celsius", CHIP, 86, 85),
    ),
    "NpuEccUncorrectable": Case(
        3,
        CHIP,
        "npu-0 on a had a double-bit memory error in the last 30 minutes.",
        ecc("double", "4 4 4 5"),
        [ecc("double", 4), ecc("single", "4 4 4 5")],
    ),
    "NpuEccCorrectableRising": Case(
        70,
        CHIP,
        "npu-0 on a corrected over 100 memory errors in the last hour.",
        ecc("single", "0x69 101"),
        [ecc("single", "0x69 98x9")],
    ),
    "NpuReadingsStale": Case(
        5, CHIP, "npu-0 on a gives no readings.", *gauge("npu_device_fresh", CHIP, 0, 1)
    ),
    "NpuReadingsFailing": Case(
        16,
        CHIP | {"call": "read"},
        "read keeps failing for npu-0 on a.",
        *gauge("npu_collector_errors_total", CHIP | {"call": "read"}, "0+1x150", "0+1x5 5x150"),
    ),
    "NpuDevicesMissing": Case(
        11,
        NODE,
        "a has 1 fewer than it had within the last day.",
        *gauge("npu_node_devices", NODE, "8 7x150", 8, 0, "0 8x150"),
    ),
    "NpuExporterDown": Case(
        5,
        {"instance": "a"},
        "Scrapes of a fail.",
        series("up", UP, 0),
        [series("up", UP, 1), series("up", UP, 0, job="x")],
    ),
    "NpuExporterMissing": Case(
        11,
        NODE | {"instance": "a"},
        "a had NPUs within the last hour and is no longer a target.",
        target("1 stale", "8 stale"),
        [target(1, 8), target(0, "8 stale"), target("1 stale", "0 stale")],
    ),
    "NpuExporterAbsent": Case(
        15,
        {"job": "npu-observe"},
        "The job npu-observe has no target.",
        series("up", UP, 1, job="x"),
        [series("up", UP, 0)],
    ),
    "NpuDriverNotReady": Case(
        10, NODE, "npu-observe on a is not ready.", ready(0, 8), [ready(1, 8), ready(0, 0)]
    ),
    "NpuConfigInvalid": Case(
        10, NODE, "a still runs its last good configuration.", *gauge("npu_observe_config_ok", NODE, 0, 1)
    ),
    "NpuHoldersUnknown": Case(
        15,
        NODE,
        "Free and allocated figures of a are absent, and its unknown holders are not charged.",
        *gauge("npu_node_unknown_holders", NODE, 1, 0),
    ),
    "NpuChargebackNotSaved": Case(
        10,
        NODE,
        "npu-observe on a cannot write to its state directory.",
        *gauge("npu_observe_chargeback_saved", NODE, 0, 1),
    ),
    "NpuPreparesFailing": Case(
        11,
        NODE,
        "Prepares keep failing on a.",
        prepares("error", "0+1x150"),
        [prepares("error", "0 1 2x150"), prepares("success", "0+1x150")],
    ),
    "NpuPreparesSlow": Case(
        16,
        NODE,
        "Over a tenth of the prepares on a take more than 5 seconds.",
        durations(89),
        [durations(91)],
    ),
    "NpuMemoryNearQuota": Case(
        15,
        CONTAINER,
        "Container main of lab/p uses 96% of its quota on npu-0 on a.",
        memory(96),
        [memory(95), memory(101), memory(96, mode="full"), memory(48, 48)],
    ),
    "NpuMemoryOverQuota": Case(
        5,
        CONTAINER,
        "Container main of lab/p uses 101% of its quota on npu-0 on a.",
        memory(101),
        [memory(100), memory(60, 60)],
    ),
    "NpuCoresNearQuota": Case(
        15,
        HOLDING,
        "Claim lab/c uses 96% of its quota on npu-0 on a.",
        cores(0.48),
        [cores(0.47), cores(0.61), cores(0.48, "elastic")],
    ),
    "NpuCoresOverQuota": Case(
        15,
        HOLDING,
        "Claim lab/c uses 122% of its quota on npu-0 on a.",
        cores(0.61),
        [cores(0.59), cores(0.9, "elastic"), cores(0.9, "best-effort")],
    ),
    "NpuAllocationIdle": Case(
        120,
        CLAIM,
        "Claim lab/c has left 0.5 NPUs on a idle for two hours.",
        cores(0.024),
        [
            cores(0.026),
            cores(None),
            cores("0x60 stale 0x90"),
            cores("0x60 0.4 0x90"),
            cores(0) + cores(0.4, device="npu-1"),
            cores(0) + cores(None, device="npu-1"),
        ],
    ),
    "NpuForeignVnpu": Case(
        15,
        CHIP,
        "npu-0 on a has 1 that no claim explains.",
        *gauge("npu_device_foreign_vnpus", CHIP, 1, 0, "1x5 0x150"),
    ),
    "NpuScrapeLabelsClash": Case(
        10,
        {"job": "j"},
        "The job j puts the exporter's own namespace, pod or node on its series.",
        series("npu_device_info", CHIP, 1, job="j", pod="exporter")
        + series("npu_claim_pod_info", CONTAINER, 1, job="j", exported_pod="p"),
        [series("npu_device_info", CHIP, 1, job="j") + series("npu_claim_pod_info", CONTAINER, 1, job="j")],
    ),
    "NpuKueueQuotaAboveCapacity": Case(
        15, CHIPS, "Quota for huawei.com/Ascend910 is 1 above the healthy devices.", queues(7), [queues(8)]
    ),
}


def twice(inputs):
    """As if a second job scraped everything too."""
    return inputs + [each | {"series": each["series"].replace("{", '{replica="2",', 1)} for each in inputs]


def check(name, case, directory):
    rule = RULES[name]
    alert = {
        "exp_labels": case.labels | rule["labels"],
        "exp_annotations": rule["annotations"] | {"description": case.description},
    }

    def scenario(inputs, *expectations):
        checks = [
            {"eval_time": f"{minute}m", "alertname": name, "exp_alerts": alerts}
            for minute, alerts in expectations
        ]
        return {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}

    end = [(case.ends - 1, [alert]), (case.ends, [])] if case.ends else []
    tests = [
        scenario(inputs, (case.minute - 1, []), (case.minute, [alert]), *end)
        for inputs in (case.firing, twice(case.firing))
    ]
    tests += [scenario(inputs, (case.minute, []), (case.minute + 5, [])) for inputs in case.quiet]
    # The other alerts are left out, as a day of them all is slow to evaluate.
    groups = [
        group | {"rules": [each for each in group["rules"] if each.get("alert", name) == name]}
        for group in GROUPS
    ]
    rule_file, path = directory / "rules.yaml", directory / "test.yaml"
    rule_file.write_text(yaml.safe_dump({"groups": groups}))
    order = [group["name"] for group in groups]
    path.write_text(
        yaml.safe_dump({"rule_files": [str(rule_file)], "group_eval_order": order, "tests": tests})
    )
    result = subprocess.run([require("promtool"), "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", RULES)
def test_the_alert_fires_on_time_and_only_beyond_its_threshold(name, tmp_path):
    check(name, CASES[name], tmp_path)


@pytest.mark.parametrize(("index", "link_type"), [(0, "HCCS"), (1, "SIO")])
def test_errors_are_noticed_on_each_type_of_link(index, link_type, tmp_path):
    case = CASES["NpuLinkErrors"]
    labels, text = CHIP | {"link_type": link_type}, case.description.replace("RoCE", link_type)
    check("NpuLinkErrors", Case(70, labels, text, [link_errors("0x69 101")[index]], []), tmp_path)


@pytest.mark.parametrize(
    "name", ["NpuDeviceWithheld", "NpuReadingsStale", "NpuDriverNotReady", "NpuExporterDown"]
)
def test_an_upgrade_silences_what_it_causes_until_it_fails(name, tmp_path):
    case = CASES[name]
    firing, quiet = (case.firing + upgrading(state) for state in ("Failed", "Rebooting"))
    check(name, case._replace(firing=firing, quiet=[quiet]), tmp_path)


def test_a_lane_that_is_almost_dark_is_weak(tmp_path):
    case = CASES["NpuOpticsWeakSignal"]
    text = case.description.replace("0.149", "0.001")
    check("NpuOpticsWeakSignal", Case(15, case.labels, text, light(0.0011), []), tmp_path)


def test_the_eviction_of_a_pod_with_no_owner_reaches_its_namespace_too(tmp_path):
    text = "Pod lab/p was evicted from a failed or drained NPU on a."
    check("NpuPodEvicted", Case(5, POD, text, evicted(5), []), tmp_path)


def test_an_unhealthy_chip_names_its_plain_containers(tmp_path):
    text = "npu-0 on a is unhealthy. Pods on it: none. Container docker/chat holds it."
    firing = series("npu_device_healthy", CHIP, 0) + series("npu_container_info", CHIP | PLAIN, 1)
    check("NpuDeviceUnhealthy", Case(2, CHIP, text, firing, []), tmp_path)


def test_every_alert_has_a_runbook_entry_and_no_other_has():
    entries = re.findall(r"^### (\w+)$", (REPOSITORY / "docs/runbook.md").read_text(), re.MULTILINE)
    assert sorted(entries) == sorted(RULES)
