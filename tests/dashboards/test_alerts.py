"""Each alert under `promtool test rules`: when it fires, what it says, and what keeps it quiet."""

import re
import subprocess
from typing import NamedTuple

import pytest
import yaml

from tests.support.tools import REPOSITORY, require

RULE_FILE = REPOSITORY / "dashboards/rules.yaml"
RULES = {
    r["alert"]: r for g in yaml.safe_load(RULE_FILE.read_text())["groups"] for r in g["rules"] if "alert" in r
}
NODE = {"node": "a"}
CHIP = NODE | {"device": "npu-0"}
CLAIM = NODE | {"namespace": "lab", "claim": "c"}
HOLDING = CHIP | CLAIM
CONTAINER = HOLDING | {"pod": "p", "container": "main"}
UP = {"job": "npu-observe", "instance": "a"}
CHIPS = {"resource": "huawei.com/Ascend910"}


class Case(NamedTuple):
    minute: int  # the first at which it fires
    labels: dict
    description: str
    firing: list
    quiet: list  # other inputs, on none of which it fires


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


CASES = {
    "NpuDeviceWithheld": Case(
        30,
        CHIP,
        "npu-0 on a is not offered to new pods, though it reports no fault.",
        withheld(),
        [withheld(schedulable=1), withheld(fresh=0), withheld(healthy=0)],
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


@pytest.mark.parametrize("name", RULES)
def test_the_alert_fires_on_time_and_only_beyond_its_threshold(name, tmp_path):
    case, rule = CASES[name], RULES[name]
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

    tests = [
        scenario(inputs, (case.minute - 1, []), (case.minute, [alert]))
        for inputs in (case.firing, twice(case.firing))
    ]
    tests += [scenario(inputs, (case.minute, []), (case.minute + 5, [])) for inputs in case.quiet]
    order = [group["name"] for group in yaml.safe_load(RULE_FILE.read_text())["groups"]]
    path = tmp_path / "test.yaml"
    path.write_text(
        yaml.safe_dump({"rule_files": [str(RULE_FILE)], "group_eval_order": order, "tests": tests})
    )
    result = subprocess.run([require("promtool"), "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_runbook_entry_and_no_other_has():
    entries = re.findall(r"^### (\w+)$", (REPOSITORY / "docs/runbook.md").read_text(), re.MULTILINE)
    assert sorted(entries) == sorted(RULES)
