{{/* Where the daemons run, and how they are replaced. `helm upgrade --reuse-values` brings no defaults for these values. */}}

{{/* The values of the pools' label, by their driver. Pools with the usual driver need no DaemonSet of their own. */}}
{{- define "npu-observe.pools" -}}
{{- $pools := dict -}}
{{- range $value, $driver := (.Values.nodePools | default dict).drivers -}}
  {{- if ne $driver $.Values.driver }}{{ $_ := set $pools $driver (append (get $pools $driver | default list) $value) }}{{ end -}}
{{- end -}}
{{- toJson $pools -}}
{{- end -}}

{{/* Every driver that some node uses. */}}
{{- define "npu-observe.drivers" -}}
{{- append (include "npu-observe.pools" . | fromJson | keys) .Values.driver | toJson -}}
{{- end -}}

{{- define "npu-observe.updateStrategy" -}}
{{- $given := .Values.updateStrategy | default dict -}}
{{- if eq ($given.type | default "") "OnDelete" -}}
  {{- toJson (dict "type" "OnDelete") -}}
{{- else -}}
  {{- /* One daemon at a time holds a node's state. */ -}}
  {{- $limits := dict "maxSurge" 0 "maxUnavailable" (dig "rollingUpdate" "maxUnavailable" .Values.maxUnavailable $given) -}}
  {{- toJson (dict "type" "RollingUpdate" "rollingUpdate" $limits) -}}
{{- end -}}
{{- end -}}

{{/* The terms that select the nodes which both lists select. Takes (list TERMS TERMS). */}}
{{- define "npu-observe.bothTerms" -}}
{{- $terms := list -}}
{{- range $one := first . -}}
  {{- range $other := last $ -}}
    {{- $term := dict -}}
    {{- range $key := list "matchExpressions" "matchFields" -}}
      {{- with concat (get $one $key | default list) (get $other $key | default list) }}{{ $_ := set $term $key . }}{{ end -}}
    {{- end -}}
    {{- $terms = append $terms $term -}}
  {{- end -}}
{{- end -}}
{{- toJson $terms -}}
{{- end -}}

{{/* Takes what npu-observe.daemonSet takes. */}}
{{- define "npu-observe.daemonAffinity" -}}
{{- $v := .root.Values -}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" -}}
{{- $affinity := dict -}}
{{- $terms := list -}}
{{- if .simulated -}}
  {{- range $v.simulation.nodes -}}
    {{- $terms = append $terms (dict "matchFields" (list (dict "key" "metadata.name" "operator" "In" "values" (list .)))) -}}
  {{- end -}}
{{- else -}}
  {{- $vendors := include "npu-observe.vendors" .root | fromYaml -}}
  {{- $terms = include "npu-observe.realNodes" (dict "root" .root "discovery" $v.nodeDiscovery "vendors" $vendors) | fromYamlArray -}}
  {{- $others := list -}}
  {{- range include "npu-observe.pools" .root | fromJson }}{{ $others = concat $others . }}{{ end -}}
  {{- with .pool | default $others -}}
    {{- $rule := dict "key" $v.nodePools.label "operator" (ternary "NotIn" "In" (empty $.pool)) "values" . -}}
    {{- $terms = include "npu-observe.bothTerms" (list $terms (list (dict "matchExpressions" (list $rule)))) | fromJsonArray -}}
  {{- end -}}
  {{- $affinity = deepCopy ($v.affinity | default dict) -}}
  {{- with dig "nodeAffinity" $required "nodeSelectorTerms" list $affinity -}}
    {{- $terms = include "npu-observe.bothTerms" (list $terms .) | fromJsonArray -}}
  {{- end -}}
{{- end -}}
{{- $ofNodes := set ($affinity.nodeAffinity | default dict) $required (dict "nodeSelectorTerms" $terms) -}}
{{- toJson (set $affinity "nodeAffinity" $ofNodes) -}}
{{- end -}}
