apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "npu-observe.name" . }}-modes
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
data:
  dra.config: |
    {{- include "npu-observe.config" . | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "npu-observe.name" . }}-templates
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
data:
  capabilities.yaml: {{ include "npu-observe.capabilities" . | toJson }}
{{- with .Values.simulation.scenario }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "npu-observe.name" $ }}-scenario
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "npu-observe.labels" $ | nindent 4 }}
data:
  scenario.yaml: {{ toJson . }}
{{- end }}
