{{- if and (has "dra" (include "npu-observe.drivers" . | fromJsonArray)) .Values.deviceClass.enabled }}
{{- range $vendor := include "npu-observe.vendors" . | fromYaml }}
{{- $classes := list }}
{{- $usual := dict }}
{{- range $vendor.deviceClasses }}
  {{- if .resource }}{{ $_ := set $usual .resource (.selector | default "true") }}{{ end }}
  {{- if or (not .optional) (has .resource ($.Values.deviceClass.extendedResources | default list)) }}
    {{- $classes = append $classes . }}
  {{- end }}
{{- end }}
{{- /* A class serves one name, and several models may be given the same. */}}
{{- $selectors := dict }}
{{- range $chips, $name := $.Values.resourceNames }}
  {{- if hasPrefix (print $vendor.resourceDomain "/") $name }}
    {{- $selector := get $usual $chips | default (printf $vendor.modelSelector $chips) }}
    {{- $_ := set $selectors $name (append (get $selectors $name | default list) $selector) }}
  {{- end }}
{{- end }}
{{- range $resource, $alternatives := $selectors }}
  {{- $name := print (regexReplaceAll "[^a-z0-9]+" (base $resource | lower) "-") "." $vendor.driver }}
  {{- range $classes }}
    {{- if or (eq .name $name) (eq (.resource | default "") $resource) }}
      {{- fail (printf "resourceNames has %s, which clashes with the DeviceClass %s; keep one of them" $resource .name) }}
    {{- end }}
  {{- end }}
  {{- $classes = append $classes (dict "name" $name "resource" $resource "selector" (printf "(%s)" (join " || " $alternatives))) }}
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
        expression: {{ list (printf "device.driver == %q" $vendor.driver) .selector | compact | join " && " | quote }}
{{- end }}
{{- end }}
{{- end }}
