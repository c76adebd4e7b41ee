# For a Prometheus without the operator: merge this into prometheus.yml, and put rules.yaml beside it.
rule_files:
  - rules.yaml

scrape_configs:
  - job_name: npu-observe  # the alerts for a missing exporter select this name
    scrape_interval: 15s
    honor_labels: true  # namespace, pod and container are the tenant's
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - role: pod
            label: app.kubernetes.io/name=npu-observe
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: http
      # A node keeps its series when its pod is replaced.
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: instance
      # Where a series has none of these, Prometheus would add the exporter's own.
      - action: labeldrop
        regex: namespace|pod|container
  - job_name: npu-observe-controller  # the alert for a missing controller selects this name
    scrape_interval: 15s
    honor_labels: true  # namespace and pod are the group's
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - role: pod
            label: app.kubernetes.io/name=npu-observe-controller
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: http
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: instance
