{{- if and (eq .Values.driver "dra") .Values.deviceClass.enabled }}
{{- range $vendor := include "npu-observe.vendors" . | fromYaml }}
{{- range $vendor.deviceClasses }}
{{- if or (not .optional) (has .resource ($.Values.deviceClass.extendedResources | default list)) }}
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
        expression: {{ list (printf "device.driver == %q" $vendor.driver) .selector | compact | join " && " | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
