{{- if .Values.runtimeClass.enabled }}
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: ascend
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
handler: {{ quote .Values.runtimeClass.handler }}
{{- end }}
