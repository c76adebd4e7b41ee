{{ include "npu-observe.daemonSet" (dict "root" . "simulated" false) }}
{{- if .Values.simulation.nodes }}
---
{{ include "npu-observe.daemonSet" (dict "root" . "simulated" true) }}
{{- end }}
