{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "npu-observe.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "npu-observe.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with an empty `from` would admit everyone. */}}
  {{- with .Values.networkPolicy.from }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: http}]
  {{- end }}
{{- end }}
