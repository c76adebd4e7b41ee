{{- if and (eq .Values.driver "dra") .Values.deviceClass.enabled }}
{{- $classes := list }}
{{- if has "ascend" .Values.vendors }}
  {{- $of := `device.attributes["npu.huawei.com"]` }}
  {{- $mode := printf `device.driver == "npu.huawei.com" && %s.vnpuMode ==` $of }}
  {{- range list "full" "hard" }}
    {{- $classes = append $classes (dict "name" (print . ".npu.huawei.com") "cel" (printf "%s %q" $mode .)) }}
  {{- end }}
  {{- range $class, $policy := dict "elastic" "elastic" "fixed" "fixed-share" "best-effort" "best-effort" }}
    {{- $cel := printf `%s "soft" && %s.schedulingPolicy == %q` $mode $of $policy }}
    {{- $classes = append $classes (dict "name" (print $class ".npu.huawei.com") "cel" $cel) }}
  {{- end }}
  {{- /* A class for each name, so that a request for a 910 is never met by a 310P. */}}
  {{- range .Values.deviceClass.extendedResources }}
    {{- $cel := printf `%s "full" && "type" in %s && %s["type"].startsWith(%q)` $mode $of $of (trimPrefix "huawei.com/Ascend" .) }}
    {{- $classes = append $classes (dict "name" (print (lower (base .)) ".npu.huawei.com") "cel" $cel "resource" .) }}
  {{- end }}
{{- end }}
{{- if has "rebellions" .Values.vendors }}
  {{- $classes = append $classes (dict "name" "npu.rebellions.ai" "cel" `device.driver == "npu.rebellions.ai"` "resource" "rebellions.ai/npu") }}
{{- end }}
{{- range $classes }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ .name }}
  labels: {{- include "npu-observe.labels" $ | nindent 4 }}
spec:
  {{- with .resource }}
  extendedResourceName: {{ . }}
  {{- end }}
  selectors:
    - cel:
        expression: {{ squote .cel }}
{{- end }}
{{- end }}
