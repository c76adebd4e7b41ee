{{ include "npu-observe.daemonSet" (dict "root" . "simulated" false) }}
{{- if .Values.simulation.nodes }}
---
{{ include "npu-observe.daemonSet" (dict "root" . "simulated" true) }}
{{- end }}
{{- range $driver, $pool := include "npu-observe.pools" . | fromJson }}
{{- $values := set (deepCopy $.Values) "driver" $driver }}
{{- $root := dict "Values" $values "Release" $.Release "Chart" $.Chart "Files" $.Files "Capabilities" $.Capabilities "Template" $.Template }}
---
{{ include "npu-observe.daemonSet" (dict "root" $root "simulated" false "pool" $pool) }}
{{- end }}
