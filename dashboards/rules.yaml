# Written by `python -m dashboards`; edit dashboards/alerts.py or queries.py instead.
groups:
- name: npu-observe.rules
  rules:
  - record: model:npu_devices:count
    expr: count by (model) (max by (node, device, model) (npu_device_info))
  - record: model:npu_allocated_devices:sum
    expr: sum by (model) (max by (node, device, model) (npu_device_info) * on (node, device) group_left () max by
      (node, device) (npu_device_allocated_ratio{resource=~"core|memory"}))
  - record: model:npu_used_devices:sum
    expr: sum by (model) (max by (node, device, model) (npu_device_info) * on (node, device) group_left () max by
      (node, device) (npu_device_utilization_ratio))
  - record: model:npu_unhealthy_devices:count
    expr: sum by (model) (max by (node, device, model) (npu_device_info) * on (node, device) group_left () (1 -
      max by (node, device) (npu_device_healthy)))
  - record: fleet:npu_card_power_watts:sum
    expr: sum(max by (node, card) (npu_card_power_watts))
  - record: claim:npu_idle_devices:sum
    expr: sum by (node, namespace, claim) (max by (node, namespace, claim, device) (npu_claim_core_quota_ratio))
      unless on (node, namespace, claim) (max by (node, namespace, claim, device) (npu_claim_core_quota_ratio) unless
      (max by (node, namespace, claim, device) (max_over_time(npu_claim_core_used_ratio[5m])) < 0.05 * max by (node,
      namespace, claim, device) (npu_claim_core_quota_ratio) and on (node, namespace, claim, device) npu_claim_core_used_ratio))
  - record: rank:npu_utilization_ratio:avg5m
    expr: max by (namespace, group, rank, pod, node, device) (npu_group_member_info) * on (node, device) group_left
      () (max by (node, device) (avg_over_time(npu_device_utilization_ratio[5m])) and on (node, device) npu_device_utilization_ratio)
      and on (namespace, group) max by (namespace, group) (npu_group_phase{phase="Running"}) == 1
  - record: rank:npu_clock_hertz:max5m
    expr: max by (namespace, group, rank, pod, node, device) (npu_group_member_info) * on (node, device) group_left
      () (max by (node, device) (max_over_time(npu_device_clock_hertz{clock="ai_core"}[5m])) and on (node, device)
      npu_device_clock_hertz{clock="ai_core"}) and on (namespace, group) max by (namespace, group) (npu_group_phase{phase="Running"})
      == 1
  - record: rank:npu_roce_speed_bytes_per_second:max
    expr: max by (namespace, group, rank, pod, node, device) (npu_group_member_info) * on (node, device) group_left
      () (max by (node, device) (npu_roce_up) == 0 or max by (node, device) (npu_roce_speed_bytes_per_second)) and
      on (namespace, group) max by (namespace, group) (npu_group_phase{phase="Running"}) == 1
  - record: rank:npu_straggler:info
    expr: label_replace(group by (namespace, group, rank, pod, node, device) (abs(rank:npu_utilization_ratio:avg5m
      - on (namespace, group) group_left () quantile by (namespace, group) (0.5, rank:npu_utilization_ratio:avg5m))
      > 0.25 and on (namespace, group) 2 * count by (namespace, group) (abs(rank:npu_utilization_ratio:avg5m - on
      (namespace, group) group_left () quantile by (namespace, group) (0.5, rank:npu_utilization_ratio:avg5m)) >
      0.25) < count by (namespace, group) (rank:npu_utilization_ratio:avg5m)), "signal", "use", "", "") or label_replace(group
      by (namespace, group, rank, pod, node, device) ((rank:npu_clock_hertz:max5m and rank:npu_utilization_ratio:avg5m
      >= 0.1) < on (namespace, group) group_left () 0.9 * quantile by (namespace, group) (0.5, (rank:npu_clock_hertz:max5m
      and rank:npu_utilization_ratio:avg5m >= 0.1))), "signal", "clock", "", "") or label_replace(group by (namespace,
      group, rank, pod, node, device) (rank:npu_roce_speed_bytes_per_second:max < on (namespace, group) group_left
      () 0.9 * quantile by (namespace, group) (0.5, rank:npu_roce_speed_bytes_per_second:max)), "signal", "link",
      "", "")
- name: npu-observe.alerts
  rules:
  - alert: NpuDeviceUnhealthy
    expr: max by (node, device) (npu_device_healthy) == 0
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: An NPU is unhealthy.
      description: '{{ $labels.device }} on {{ $labels.node }} is unhealthy. Pods on it:{{ range printf "max by
        (namespace, pod) (npu_claim_pod_info{node=%q, device=%q})" $labels.node $labels.device | query | sortByLabel
        "pod" }} {{ .Labels.namespace }}/{{ .Labels.pod }}{{ else }} none{{ end }}.{{ range printf "max by (namespace,
        container) (npu_container_info{node=%q, device=%q})" $labels.node $labels.device | query | sortByLabel "container"
        }} Container {{ .Labels.namespace }}/{{ .Labels.container }} holds it.{{ end }}'
      runbook: docs/runbook.md#npudeviceunhealthy
  - alert: NpuPodOnUnhealthyDevice
    expr: max by (node, device, namespace, pod) (npu_claim_pod_info) and on (node, device) npu_device_healthy ==
      0
    for: 2m
    labels:
      severity: warning
    annotations:
      summary: A pod holds an unhealthy NPU.
      description: Pod {{ $labels.namespace }}/{{ $labels.pod }} holds {{ $labels.device }} on {{ $labels.node }},
        which is unhealthy.
      runbook: docs/runbook.md#npupodonunhealthydevice
  - alert: NpuDeviceWithheld
    expr: max by (node, device) (npu_device_schedulable) == 0 unless on (node, device) (npu_device_healthy == 0
      or npu_device_fresh == 0 or npu_device_cordoned == 1) unless on (node) npu_node_upgrade_state{state!~"Pending|Failed|UpToDate|Skipped"}
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: An NPU takes no pods.
      description: '{{ $labels.device }} on {{ $labels.node }} is not offered to new pods, though it reports no
        fault.'
      runbook: docs/runbook.md#npudevicewithheld
  - alert: NpuDeviceHot
    expr: max by (node, device) (npu_device_temperature_celsius) > 85
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: An NPU runs hot.
      description: '{{ $labels.device }} on {{ $labels.node }} is at {{ $value }} degrees Celsius.'
      runbook: docs/runbook.md#npudevicehot
  - alert: NpuEccUncorrectable
    expr: max by (node, device) (increase(npu_device_ecc_errors_total{bits="double"}[30m])) > 0
    for: 0m
    labels:
      severity: critical
    annotations:
      summary: An NPU's memory had an uncorrectable error.
      description: '{{ $labels.device }} on {{ $labels.node }} had a double-bit memory error in the last 30 minutes.'
      runbook: docs/runbook.md#npueccuncorrectable
  - alert: NpuEccCorrectableRising
    expr: max by (node, device) (increase(npu_device_ecc_errors_total{bits="single"}[1h])) > 100
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: An NPU's memory has many corrected errors.
      description: '{{ $labels.device }} on {{ $labels.node }} corrected over 100 memory errors in the last hour.'
      runbook: docs/runbook.md#npuecccorrectablerising
  - alert: NpuReadingsStale
    expr: max by (node, device) (npu_device_fresh) == 0 unless on (node) npu_node_upgrade_state{state!~"Pending|Failed|UpToDate|Skipped"}
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: An NPU does not answer.
      description: '{{ $labels.device }} on {{ $labels.node }} gives no readings.'
      runbook: docs/runbook.md#npureadingsstale
  - alert: NpuReadingsFailing
    expr: max by (node, device, call) (increase(npu_collector_errors_total{}[5m])) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A vendor call keeps failing.
      description: '{{ $labels.call }} keeps failing for {{ or $labels.device "all chips" }} on {{ $labels.node
        }}.'
      runbook: docs/runbook.md#npureadingsfailing
  - alert: NpuDevicesMissing
    expr: max by (node) (max_over_time(npu_node_devices[1d])) - max by (node) (npu_node_devices) > 0
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: A node has lost NPUs.
      description: '{{ $labels.node }} has {{ $value }} fewer than it had within the last day.'
      runbook: docs/runbook.md#npudevicesmissing
  - alert: NpuExporterDown
    expr: max by (instance) (up{job="npu-observe"}) == 0 unless on (instance) label_replace(npu_node_upgrade_state{state="Rebooting"},
      "instance", "$1", "node", "(.+)")
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: npu-observe cannot be scraped.
      description: Scrapes of {{ $labels.instance }} fail.
      runbook: docs/runbook.md#npuexporterdown
  - alert: NpuExporterMissing
    expr: max by (instance, node) (max_over_time(npu_node_devices[1h])) > 0 unless on (instance) up
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: An NPU node no longer runs npu-observe.
      description: '{{ $labels.node }} had NPUs within the last hour and is no longer a target.'
      runbook: docs/runbook.md#npuexportermissing
  - alert: NpuExporterAbsent
    expr: absent(up{job="npu-observe"})
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Prometheus has no npu-observe target.
      description: The job npu-observe has no target.
      runbook: docs/runbook.md#npuexporterabsent
  - alert: NpuDriverNotReady
    expr: max by (node) (npu_observe_ready) == 0 and on (node) npu_node_devices > 0 unless on (node) npu_node_upgrade_state{state!~"Pending|Failed|UpToDate|Skipped"}
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: npu-observe is not ready on a node with NPUs.
      description: npu-observe on {{ $labels.node }} is not ready.
      runbook: docs/runbook.md#npudrivernotready
  - alert: NpuConfigInvalid
    expr: max by (node) (npu_observe_config_ok) == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A broken configuration is being ignored.
      description: '{{ $labels.node }} still runs its last good configuration.'
      runbook: docs/runbook.md#npuconfiginvalid
  - alert: NpuHoldersUnknown
    expr: max by (node) (npu_node_unknown_holders{cause!="no-api-server"}) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Some chips may have holders that cannot be seen.
      description: Free and allocated figures of {{ $labels.node }} are absent, and its unknown holders are not
        charged.
      runbook: docs/runbook.md#npuholdersunknown
  - alert: NpuChargebackNotSaved
    expr: max by (node) (npu_observe_chargeback_saved) == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Chargeback counters cannot be saved.
      description: npu-observe on {{ $labels.node }} cannot write to its state directory.
      runbook: docs/runbook.md#npuchargebacknotsaved
  - alert: NpuPreparesFailing
    expr: max by (node) (increase(npu_driver_operations_total{operation=~"prepare|allocate", outcome="error"}[5m]))
      > 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Pods cannot get their NPUs.
      description: Prepares keep failing on {{ $labels.node }}.
      runbook: docs/runbook.md#npupreparesfailing
  - alert: NpuPreparesSlow
    expr: histogram_quantile(0.9, sum by (node, le) (max by (node, operation, mode, le) (rate(npu_driver_operation_duration_seconds_bucket{operation=~"prepare|allocate"}[10m]))))
      > 5
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Pods wait long for their NPUs.
      description: Over a tenth of the prepares on {{ $labels.node }} take more than 5 seconds.
      runbook: docs/runbook.md#npupreparesslow
  - alert: NpuMemoryNearQuota
    expr: (max by (node, namespace, claim, device, pod, container) (npu_container_memory_used_bytes) / on (node,
      namespace, claim, device) group_left () max by (node, namespace, claim, device) (npu_claim_memory_quota_bytes)
      and on (node, namespace, claim, device) npu_claim_info{mode!="full"}) > 0.95 <= 1
    for: 15m
    labels:
      severity: info
    annotations:
      summary: A container is close to its NPU memory quota.
      description: Container {{ $labels.container }} of {{ $labels.namespace }}{{ with $labels.pod }}/{{ . }}{{
        end }} uses {{ $value | humanizePercentage }} of its quota on {{ $labels.device }} on {{ $labels.node }}.
      runbook: docs/runbook.md#npumemorynearquota
  - alert: NpuMemoryOverQuota
    expr: (max by (node, namespace, claim, device, pod, container) (npu_container_memory_used_bytes) / on (node,
      namespace, claim, device) group_left () max by (node, namespace, claim, device) (npu_claim_memory_quota_bytes)
      and on (node, namespace, claim, device) npu_claim_info{mode!="full"}) > 1
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A container is over its NPU memory quota.
      description: Container {{ $labels.container }} of {{ $labels.namespace }}{{ with $labels.pod }}/{{ . }}{{
        end }} uses {{ $value | humanizePercentage }} of its quota on {{ $labels.device }} on {{ $labels.node }}.
      runbook: docs/runbook.md#npumemoryoverquota
  - alert: NpuCoresNearQuota
    expr: (max by (node, namespace, claim, device) (avg_over_time(npu_claim_core_used_ratio[5m])) / max by (node,
      namespace, claim, device) (npu_claim_core_quota_ratio) and on (node, namespace, claim, device) npu_claim_info{policy="fixed-share"})
      > 0.95 <= 1.2
    for: 15m
    labels:
      severity: info
    annotations:
      summary: A fixed share is held back by its core quota.
      description: Claim {{ $labels.namespace }}/{{ $labels.claim }} uses {{ $value | humanizePercentage }} of its
        quota on {{ $labels.device }} on {{ $labels.node }}.
      runbook: docs/runbook.md#npucoresnearquota
  - alert: NpuCoresOverQuota
    expr: (max by (node, namespace, claim, device) (avg_over_time(npu_claim_core_used_ratio[5m])) / max by (node,
      namespace, claim, device) (npu_claim_core_quota_ratio) and on (node, namespace, claim, device) npu_claim_info{policy="fixed-share"})
      > 1.2
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A fixed share is over its core quota.
      description: Claim {{ $labels.namespace }}/{{ $labels.claim }} uses {{ $value | humanizePercentage }} of its
        quota on {{ $labels.device }} on {{ $labels.node }}.
      runbook: docs/runbook.md#npucoresoverquota
  - alert: NpuAllocationIdle
    expr: claim:npu_idle_devices:sum > 0
    for: 2h
    labels:
      severity: info
    annotations:
      summary: NPUs are held but not used.
      description: Claim {{ $labels.namespace }}/{{ $labels.claim }} has left {{ $value }} NPUs on {{ $labels.node
        }} idle for two hours.
      runbook: docs/runbook.md#npuallocationidle
  - alert: NpuForeignVnpu
    expr: max by (node, device) (npu_device_foreign_vnpus) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A chip has a vNPU that no claim explains.
      description: '{{ $labels.device }} on {{ $labels.node }} has {{ $value }} that no claim explains.'
      runbook: docs/runbook.md#npuforeignvnpu
  - alert: NpuScrapeLabelsClash
    expr: group by (job) (npu_device_info{namespace!=""} or npu_device_info{pod!=""} or npu_device_info{container!=""}
      or npu_device_info{exported_node!=""} or npu_claim_pod_info{exported_namespace!=""} or npu_claim_pod_info{exported_pod!=""})
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Scrape labels hide the NPU tenants' labels.
      description: The job {{ $labels.job }} puts the exporter's own namespace, pod or node on its series.
      runbook: docs/runbook.md#npuscrapelabelsclash
  - alert: NpuKueueQuotaAboveCapacity
    expr: sum by (resource) (max by (cluster_queue, flavor, resource) (kueue_cluster_queue_nominal_quota)) - sum
      by (resource) (max by (node, resource) (npu_resource_healthy_devices)) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Kueue admits more NPUs than are healthy.
      description: Quota for {{ $labels.resource }} is {{ $value }} above the healthy devices.
      runbook: docs/runbook.md#npukueuequotaabovecapacity
  - alert: NpuDeviceCordoned
    expr: max by (node, device) (max_over_time(npu_device_cordoned[15m])) == 1 unless max by (node, device) (npu_device_cordoned)
      == 0
    for: 1d
    labels:
      severity: warning
    annotations:
      summary: An NPU has been cordoned for a day.
      description: '{{ $labels.device }} on {{ $labels.node }} is still cordoned.'
      runbook: docs/runbook.md#npudevicecordoned
  - alert: NpuDeviceFlapping
    expr: max by (node, device) (npu_device_flapping) == 1
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: An NPU keeps failing and recovering.
      description: '{{ $labels.device }} on {{ $labels.node }} is kept out for its repeated faults.'
      runbook: docs/runbook.md#npudeviceflapping
  - alert: NpuPodEvicted
    expr: time() - max by (node, namespace, pod, owner) (npu_pod_evicted_timestamp_seconds) < 1800
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: A pod was evicted from an NPU.
      description: Pod {{ $labels.namespace }}/{{ $labels.pod }}{{ with $labels.owner }} of {{ . }}{{ end }} was
        evicted from a failed or drained NPU on {{ $labels.node }}.
      runbook: docs/runbook.md#npupodevicted
  - alert: NpuEvictionsRefused
    expr: max by (node) (increase(npu_driver_operations_total{operation="evict", outcome="error"}[5m])) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A pod cannot be evicted from a failed NPU.
      description: Evictions keep being refused on {{ $labels.node }}.
      runbook: docs/runbook.md#npuevictionsrefused
  - alert: NpuDeviceReset
    expr: time() - max by (node) (npu_device_last_reset_timestamp_seconds{outcome="success"}) < 1800
    for: 0m
    labels:
      severity: info
    annotations:
      summary: NPUs were reset.
      description: NPUs on {{ $labels.node }} were reset in the last 30 minutes.
      runbook: docs/runbook.md#npudevicereset
  - alert: NpuResetFailed
    expr: time() - max by (node) (npu_device_last_reset_timestamp_seconds{outcome="error"}) < 1800
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: A reset of NPUs failed.
      description: A reset on {{ $labels.node }} failed in the last 30 minutes.
      runbook: docs/runbook.md#npuresetfailed
  - alert: NpuResetsExhausted
    expr: max by (node, device) (npu_device_last_reset_timestamp_seconds{outcome="exhausted"}) > time() - 86400
      and max by (node, device) (npu_device_healthy) == 0
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: Resets do not cure an NPU.
      description: '{{ $labels.device }} on {{ $labels.node }} still fails after the day''s last automatic reset.'
      runbook: docs/runbook.md#npuresetsexhausted
  - alert: NpuContainerRecoveryFailed
    expr: max by (node) (increase(npu_driver_operations_total{operation="recover", outcome="error"}[30m])) > 0
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: A recovery of containers failed.
      description: A recovery of containers on {{ $labels.node }} failed in the last 30 minutes.
      runbook: docs/runbook.md#npucontainerrecoveryfailed
  - alert: NpuContainerStopped
    expr: max by (node, namespace, container) (npu_container_stopped_timestamp_seconds)
    for: 15m
    labels:
      severity: critical
    annotations:
      summary: A recovery has not started a container again.
      description: Container {{ $labels.namespace }}/{{ $labels.container }} on {{ $labels.node }} was stopped for
        a reset, and is still down.
      runbook: docs/runbook.md#npucontainerstopped
  - alert: NpuRoceLinkDown
    expr: max by (node, device) (npu_roce_up) == 0 and max by (node, device) (max_over_time(npu_roce_up[1d])) ==
      1
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: An NPU's RoCE link is down.
      description: The RoCE link of {{ $labels.device }} on {{ $labels.node }} was up within the last day, and is
        down.
      runbook: docs/runbook.md#npurocelinkdown
  - alert: NpuRoceLinkFlapping
    expr: round(max by (node, device) (increase(npu_roce_link_ups_total{}[1h]))) > 3
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: An NPU's RoCE link keeps going down.
      description: The RoCE link of {{ $labels.device }} on {{ $labels.node }} came up {{ $value }} times in the
        last hour.
      runbook: docs/runbook.md#npurocelinkflapping
  - alert: NpuLinkErrors
    expr: (label_replace(max by (node, device) (increase(npu_hccs_crc_errors_total{}[1h])), "link_type", "HCCS",
      "", "") or label_replace(max by (node, device) (increase(npu_sio_crc_errors_total{}[1h])), "link_type", "SIO",
      "", "") or label_replace(max by (node, device) (increase(npu_roce_errors_total{kind="rx_fcs"}[1h])), "link_type",
      "RoCE", "", "")) > 100
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: An NPU's link damages frames.
      description: A link of {{ $labels.device }} on {{ $labels.node }} ({{ $labels.link_type }}) had over 100 CRC
        errors in the last hour.
      runbook: docs/runbook.md#npulinkerrors
  - alert: NpuOpticsMissing
    expr: max by (node, device) (npu_optics_present) == 0 and max by (node, device) (max_over_time(npu_optics_present[1d]))
      == 1
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: An NPU's optical module is gone.
      description: '{{ $labels.device }} on {{ $labels.node }} had an optical module within the last day, and has
        none.'
      runbook: docs/runbook.md#npuopticsmissing
  - alert: NpuOpticsHot
    expr: max by (node, device) (npu_optics_temperature_celsius) > 70
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: An NPU's optical module runs hot.
      description: The optical module of {{ $labels.device }} on {{ $labels.node }} is at {{ $value }} degrees Celsius.
      runbook: docs/runbook.md#npuopticshot
  - alert: NpuOpticsWeakSignal
    expr: max by (node, device, lane) (npu_optics_power_watts{direction="rx"}) * 1000 > 0.001 < 0.15 and on (node,
      device) npu_roce_up == 1
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: An NPU's optical module receives little light.
      description: Lane {{ $labels.lane }} of {{ $labels.device }} on {{ $labels.node }} receives {{ printf "%.3f"
        $value }} mW.
      runbook: docs/runbook.md#npuopticsweaksignal
  - alert: NpuUpgradeFailed
    expr: max by (node) (npu_node_upgrade_state{state="Failed"})
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: A node's driver or firmware upgrade has failed.
      description: 'The upgrade of {{ $labels.node }} has failed{{ with printf "npu_node_upgrade_reason{node=%q}"
        $labels.node | query }}: {{ . | first | label "reason" }}{{ end }}.'
      runbook: docs/runbook.md#npuupgradefailed
  - alert: NpuUpgradeWaiting
    expr: max by (node, state) (npu_node_upgrade_state_seconds{state!~"Pending|Failed|UpToDate|Skipped"}) > 3600
    for: 0m
    labels:
      severity: warning
    annotations:
      summary: A node's upgrade has waited long.
      description: 'The upgrade of {{ $labels.node }} has been {{ $labels.state }} for {{ $value | humanizeDuration
        }}{{ with printf "npu_node_upgrade_reason{node=%q}" $labels.node | query }}: {{ . | first | label "reason"
        }}{{ end }}.'
      runbook: docs/runbook.md#npuupgradewaiting
  - alert: NpuRolloutStalled
    expr: max by (reason) (npu_rollout_status{reason!~"Upgrading|Complete|NoPackage|Halted"})
    for: 6h
    labels:
      severity: warning
    annotations:
      summary: Nodes wait for their upgrade, and none is being upgraded.
      description: 'The rollout does not go on: {{ $labels.reason }}.'
      runbook: docs/runbook.md#npurolloutstalled
  - alert: NpuGroupStraggler
    expr: rank:npu_straggler:info
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A rank stands apart from its peers.
      description: Rank {{ $labels.rank }} of {{ $labels.namespace }}/{{ $labels.group }} stands apart in the {{
        $labels.signal }} of {{ $labels.device }} on {{ $labels.node }}.
      runbook: docs/runbook.md#npugroupstraggler
  - alert: NpuGroupWaiting
    expr: max by (namespace, group) (npu_group_waiting_seconds) > 1800
    for: 0m
    labels:
      severity: info
    annotations:
      summary: A group has waited long to run.
      description: Group {{ $labels.namespace }}/{{ $labels.group }} has waited for {{ $value | humanizeDuration
        }}.
      runbook: docs/runbook.md#npugroupwaiting
  - alert: NpuGroupNotRestarted
    expr: max by (namespace, group, reason) (npu_group_reason{reason=~"RestartsExhausted|NoOwner|RankCompleted"})
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A group is not restarted.
      description: 'Group {{ $labels.namespace }}/{{ $labels.group }} is in trouble, and is not restarted: {{ $labels.reason
        }}.'
      runbook: docs/runbook.md#npugroupnotrestarted
  - alert: NpuGroupNoRankTable
    expr: max by (namespace, group, reason) (npu_group_reason{reason=~"UnexpectedRank|DuplicateRank|InvalidAddress|InvalidID|DuplicateDevice|NoDeviceIP|DuplicateDeviceIP|MixedIPFamilies|NoSuperPod|NoSuperDeviceID|DuplicateSuperDeviceID"})
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A group holds chips, but has no rank table.
      description: 'Group {{ $labels.namespace }}/{{ $labels.group }} has no rank table: {{ $labels.reason }}.'
      runbook: docs/runbook.md#npugroupnoranktable
  - alert: NpuGroupBreakerOpen
    expr: max(npu_group_breaker_open) == 1
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: No group is restarted after a fault.
      description: The controller has seen too many restarts or lost nodes, and has opened its breaker.
      runbook: docs/runbook.md#npugroupbreakeropen
  - alert: NpuControllerDown
    expr: group(max_over_time(up{job="npu-observe-controller"}[1h])) unless max(npu_controller_leader) == 1
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: The controller has no leader.
      description: No npu-observe controller leads, so no group is placed or restarted.
      runbook: docs/runbook.md#npucontrollerdown
