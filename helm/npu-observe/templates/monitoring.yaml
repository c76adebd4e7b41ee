{{- $name := include "npu-observe.name" . }}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labelsWith" (list . .Values.podMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "npu-observe.selector" . | nindent 6 }}
  podMetricsEndpoints: {{- include "npu-observe.endpoint" (list . .Values.podMonitor) | nindent 4 }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a daemon in trouble is the one to scrape
  selector: {{- include "npu-observe.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.http.port }}, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labelsWith" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "npu-observe.selector" . | nindent 6 }}
  endpoints: {{- include "npu-observe.endpoint" (list . .Values.serviceMonitor) | nindent 4 }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec: {{- include "npu-observe.rules" . | nindent 2 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard-{{ base $path | trimSuffix ".json" | replace "_" "-" }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels: {{- include "npu-observe.labelsWith" (list $ $.Values.dashboards.labels) | nindent 4 }}
  annotations: {{ toJson $.Values.dashboards.annotations }}
data:
  {{- /* The sidecar puts every ConfigMap's files into one directory. */}}
  npu-observe-{{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}
