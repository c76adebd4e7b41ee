"""The alerts. Each has an entry in docs/runbook.md, and tests on both sides of its thresholds."""

from dashboards import group_alerts, link_alerts, maintenance_alerts, rollout_alerts
from dashboards.alert_rule import CHIP_NAME, NODE_NAME, Alert
from dashboards.queries import CHIP, HEALTHY, HOLDING, IDLE, duration_quantile, increase, one
from dashboards.rollout_alerts import UNLESS_REBOOTING, UNLESS_UPGRADING
from dra.policy.chip_warnings import HOT_CELSIUS

JOB = 'job="npu-observe"'


_CLAIM = "Claim {{ $labels.namespace }}/{{ $labels.claim }}"
_CONTAINER = (
    "Container {{ $labels.container }} of {{ $labels.namespace }}{{ with $labels.pod }}/{{ . }}{{ end }}"
)
_PERCENT = "{{ $value | humanizePercentage }}"
_TENANTS = (
    '{{ range printf "max by (namespace, pod) (npu_claim_pod_info{node=%q, device=%q})"'
    ' $labels.node $labels.device | query | sortByLabel "pod" }}'
    " {{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }} none{{ end }}"
)
_PLAIN_CONTAINERS = (
    '{{ range printf "max by (namespace, container) (npu_container_info{node=%q, device=%q})"'
    ' $labels.node $labels.device | query | sortByLabel "container" }}'
    " Container {{ .Labels.namespace }}/{{ .Labels.container }} holds it.{{ end }}"
)
_PREPARES = 'operation=~"prepare|allocate"'


def _ecc_errors(bits: str, window: str) -> str:
    return increase(CHIP, "npu_device_ecc_errors_total", f'bits="{bits}"', window)


def _claims(matcher: str) -> str:
    return f"on ({HOLDING}) npu_claim_info{{{matcher}}}"


_MEMORY_OF_QUOTA = (
    f"({one(f'{HOLDING}, pod, container', 'npu_container_memory_used_bytes')}"
    f" / on ({HOLDING}) group_left () {one(HOLDING, 'npu_claim_memory_quota_bytes')}"
    " and " + _claims('mode!="full"') + ")"
)
# Elastic and best-effort shares are meant to pass their core quota.
_CORES_OF_QUOTA = (
    f"({one(HOLDING, 'avg_over_time(npu_claim_core_used_ratio[5m])')}"
    f" / {one(HOLDING, 'npu_claim_core_quota_ratio')} and " + _claims('policy="fixed-share"') + ")"
)
_FAILED_PREPARES = increase("node", "npu_driver_operations_total", f'{_PREPARES}, outcome="error"', "5m")
_CLASHING = " or ".join(
    [f'npu_device_info{{{label}!=""}}' for label in ("namespace", "pod", "container", "exported_node")]
    + [f'npu_claim_pod_info{{exported_{label}!=""}}' for label in ("namespace", "pod")]
)
# Each of Kueue's replicas can export the same quota.
_KUEUE_QUOTA = one("cluster_queue, flavor, resource", "kueue_cluster_queue_nominal_quota")

ALERTS = (
    Alert(
        "NpuDeviceUnhealthy",
        "critical",
        "2m",
        f"{HEALTHY} == 0",
        "An NPU is unhealthy.",
        f"{CHIP_NAME} is unhealthy. Pods on it:{_TENANTS}.{_PLAIN_CONTAINERS}",
    ),
    Alert(
        "NpuPodOnUnhealthyDevice",
        "warning",
        "2m",
        f"{one(f'{CHIP}, namespace, pod', 'npu_claim_pod_info')} and on ({CHIP}) npu_device_healthy == 0",
        "A pod holds an unhealthy NPU.",
        f"Pod {{{{ $labels.namespace }}}}/{{{{ $labels.pod }}}} holds {CHIP_NAME}, which is unhealthy.",
    ),
    Alert(
        "NpuDeviceWithheld",
        "warning",
        "30m",
        f"{one(CHIP, 'npu_device_schedulable')} == 0"
        # These have alerts of their own.
        f" unless on ({CHIP}) (npu_device_healthy == 0 or npu_device_fresh == 0 or npu_device_cordoned == 1)"
        + UNLESS_UPGRADING,
        "An NPU takes no pods.",
        f"{CHIP_NAME} is not offered to new pods, though it reports no fault.",
    ),
    Alert(
        "NpuDeviceHot",
        "warning",
        "10m",
        f"{one(CHIP, 'npu_device_temperature_celsius')} > {HOT_CELSIUS}",
        "An NPU runs hot.",
        f"{CHIP_NAME} is at {{{{ $value }}}} degrees Celsius.",
    ),
    Alert(
        "NpuEccUncorrectable",
        "critical",
        "0m",
        f"{_ecc_errors('double', '30m')} > 0",
        "An NPU's memory had an uncorrectable error.",
        f"{CHIP_NAME} had a double-bit memory error in the last 30 minutes.",
    ),
    Alert(
        "NpuEccCorrectableRising",
        "warning",
        "0m",
        f"{_ecc_errors('single', '1h')} > 100",
        "An NPU's memory has many corrected errors.",
        f"{CHIP_NAME} corrected over 100 memory errors in the last hour.",
    ),
    Alert(
        "NpuReadingsStale",
        "warning",
        "5m",
        f"{one(CHIP, 'npu_device_fresh')} == 0{UNLESS_UPGRADING}",
        "An NPU does not answer.",
        f"{CHIP_NAME} gives no readings.",
    ),
    Alert(
        "NpuReadingsFailing",
        "warning",
        "15m",
        increase(f"{CHIP}, call", "npu_collector_errors_total", "", "5m") + " > 0",
        "A vendor call keeps failing.",
        f'{{{{ $labels.call }}}} keeps failing for {{{{ or $labels.device "all chips" }}}} on {NODE_NAME}.',
    ),
    Alert(
        "NpuDevicesMissing",
        "critical",
        "10m",
        f"{one('node', 'max_over_time(npu_node_devices[1d])')} - {one('node', 'npu_node_devices')} > 0",
        "A node has lost NPUs.",
        f"{NODE_NAME} has {{{{ $value }}}} fewer than it had within the last day.",
    ),
    Alert(
        "NpuExporterDown",
        "critical",
        "5m",
        f"{one('instance', 'up', JOB)} == 0{UNLESS_REBOOTING}",
        "npu-observe cannot be scraped.",
        "Scrapes of {{ $labels.instance }} fail.",
    ),
    Alert(
        "NpuExporterMissing",
        "warning",
        "10m",
        f"{one('instance, node', 'max_over_time(npu_node_devices[1h])')} > 0 unless on (instance) up",
        "An NPU node no longer runs npu-observe.",
        f"{NODE_NAME} had NPUs within the last hour and is no longer a target.",
    ),
    Alert(
        "NpuExporterAbsent",
        "warning",
        "15m",
        f"absent(up{{{JOB}}})",
        "Prometheus has no npu-observe target.",
        "The job npu-observe has no target.",
    ),
    Alert(
        "NpuDriverNotReady",
        "warning",
        "10m",
        f"{one('node', 'npu_observe_ready')} == 0 and on (node) npu_node_devices > 0{UNLESS_UPGRADING}",
        "npu-observe is not ready on a node with NPUs.",
        f"npu-observe on {NODE_NAME} is not ready.",
    ),
    Alert(
        "NpuConfigInvalid",
        "warning",
        "10m",
        f"{one('node', 'npu_observe_config_ok')} == 0",
        "A broken configuration is being ignored.",
        f"{NODE_NAME} still runs its last good configuration.",
    ),
    Alert(
        "NpuHoldersUnknown",
        "warning",
        "15m",
        one("node", "npu_node_unknown_holders", 'cause!="no-api-server"') + " > 0",
        "Some chips may have holders that cannot be seen.",
        f"Free and allocated figures of {NODE_NAME} are absent, and its unknown holders are not charged.",
    ),
    Alert(
        "NpuChargebackNotSaved",
        "warning",
        "10m",
        f"{one('node', 'npu_observe_chargeback_saved')} == 0",
        "Chargeback counters cannot be saved.",
        f"npu-observe on {NODE_NAME} cannot write to its state directory.",
    ),
    Alert(
        "NpuPreparesFailing",
        "warning",
        "10m",
        f"{_FAILED_PREPARES} > 0",
        "Pods cannot get their NPUs.",
        f"Prepares keep failing on {NODE_NAME}.",
    ),
    Alert(
        "NpuPreparesSlow",
        "warning",
        "15m",
        f"{duration_quantile(0.9, 'node', _PREPARES, '10m')} > 5",
        "Pods wait long for their NPUs.",
        f"Over a tenth of the prepares on {NODE_NAME} take more than 5 seconds.",
    ),
    Alert(
        "NpuMemoryNearQuota",
        "info",
        "15m",
        f"{_MEMORY_OF_QUOTA} > 0.95 <= 1",
        "A container is close to its NPU memory quota.",
        f"{_CONTAINER} uses {_PERCENT} of its quota on {CHIP_NAME}.",
    ),
    Alert(
        "NpuMemoryOverQuota",
        "warning",
        "5m",
        f"{_MEMORY_OF_QUOTA} > 1",
        "A container is over its NPU memory quota.",
        f"{_CONTAINER} uses {_PERCENT} of its quota on {CHIP_NAME}.",
    ),
    Alert(
        "NpuCoresNearQuota",
        "info",
        "15m",
        f"{_CORES_OF_QUOTA} > 0.95 <= 1.2",
        "A fixed share is held back by its core quota.",
        f"{_CLAIM} uses {_PERCENT} of its quota on {CHIP_NAME}.",
    ),
    Alert(
        "NpuCoresOverQuota",
        "warning",
        "15m",
        f"{_CORES_OF_QUOTA} > 1.2",  # the margin is for estimates
        "A fixed share is over its core quota.",
        f"{_CLAIM} uses {_PERCENT} of its quota on {CHIP_NAME}.",
    ),
    Alert(
        "NpuAllocationIdle",
        "info",
        "2h",
        f"{IDLE} > 0",
        "NPUs are held but not used.",
        f"{_CLAIM} has left {{{{ $value }}}} NPUs on {NODE_NAME} idle for two hours.",
    ),
    Alert(
        "NpuForeignVnpu",
        "warning",
        "15m",
        f"{one(CHIP, 'npu_device_foreign_vnpus')} > 0",
        "A chip has a vNPU that no claim explains.",
        f"{CHIP_NAME} has {{{{ $value }}}} that no claim explains.",
    ),
    Alert(
        "NpuScrapeLabelsClash",
        "warning",
        "10m",
        f"group by (job) ({_CLASHING})",
        "Scrape labels hide the NPU tenants' labels.",
        "The job {{ $labels.job }} puts the exporter's own namespace, pod or node on its series.",
    ),
    Alert(
        "NpuKueueQuotaAboveCapacity",
        "warning",
        "15m",
        f"sum by (resource) ({_KUEUE_QUOTA})"
        f" - sum by (resource) ({one('node, resource', 'npu_resource_healthy_devices')}) > 0",
        "Kueue admits more NPUs than are healthy.",
        "Quota for {{ $labels.resource }} is {{ $value }} above the healthy devices.",
    ),
    *maintenance_alerts.ALERTS,
    *link_alerts.ALERTS,
    *rollout_alerts.ALERTS,
    *group_alerts.ALERTS,
)
