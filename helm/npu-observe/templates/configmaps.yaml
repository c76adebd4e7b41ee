{{- $sharing := include "npu-observe.sharing" . | fromYaml }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "npu-observe.name" . }}-modes
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
data:
  dra.config: |
    {{- toYaml (dict "nodes" ($sharing.nodes | default dict) "softShareMounts" ($sharing.softShareMounts | default list) "health" (.Values.health | default dict)) | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "npu-observe.name" . }}-templates
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
data:
  {{- $templates := .Values.chipCapabilities | default "" }}
  capabilities.yaml: {{ ternary $templates (toYaml $templates) (kindIs "string" $templates) | toJson }}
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
