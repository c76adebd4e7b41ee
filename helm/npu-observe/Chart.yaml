apiVersion: v2
name: npu-observe
description: Share and watch NPUs. A DRA driver with allocation traces, a Prometheus exporter, dashboards and alerts.
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [npu, ascend, dra, prometheus, opentelemetry]
