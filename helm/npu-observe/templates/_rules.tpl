{{/* The recording rules and alerts, with the changes that prometheusRule asks for. */}}
{{- define "npu-observe.rules" -}}
{{- $settings := .Values.prometheusRule -}}
{{- $changes := $settings.alerts | default dict -}}
{{- $file := .Files.Get "files/rules.yaml" | fromYaml -}}
{{- $names := list -}}
{{- range $group := $file.groups -}}
  {{- $kept := list -}}
  {{- range $rule := $group.rules -}}
    {{- $change := get $changes ($rule.alert | default "") | default dict -}}
    {{- if $rule.alert -}}
      {{- $names = append $names $rule.alert -}}
      {{- include "npu-observe.changeAlert" (list $rule $change $settings.runbookUrl) -}}
    {{- end -}}
    {{- if dig "enabled" true $change }}{{ $kept = append $kept $rule }}{{ end -}}
  {{- end -}}
  {{- $_ := set $group "rules" $kept -}}
{{- end -}}
{{- range $name, $_ := $changes -}}
  {{- if not (has $name $names) -}}
    {{- fail (printf "prometheusRule.alerts has %q; use %s" $name (sortAlpha $names | join ", ")) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $file -}}
{{- end -}}

{{/* Changes the rule in place. Takes (list RULE CHANGE RUNBOOK_URL). */}}
{{- define "npu-observe.changeAlert" -}}
{{- $rule := first . -}}
{{- $change := index . 1 -}}
{{- with last . -}}
  {{- $link := printf "%s#%s" . (lower $rule.alert) -}}
  {{- $_ := set $rule.annotations "runbook" $link -}}
  {{- $_ := set $rule.annotations "runbook_url" $link -}}
{{- end -}}
{{- range $key := list "for" "expr" }}{{ with get $change $key }}{{ $_ := set $rule $key . }}{{ end }}{{ end -}}
{{- with $change.severity }}{{ $_ := set $rule.labels "severity" . }}{{ end -}}
{{- range $part := list "labels" "annotations" -}}
  {{- range $key, $value := get $change $part | default dict -}}
    {{- $_ := set (get $rule $part) $key (include "npu-observe.text" $value) -}}
  {{- end -}}
{{- end -}}
{{- if hasKey $change "threshold" -}}
  {{- /* With several comparisons, the last one need not be the one that was meant. */ -}}
  {{- $comparison := ` ([<>]=?) -?[0-9][0-9.]*( |$)` -}}
  {{- if ne (len (regexFindAll $comparison $rule.expr -1)) 1 -}}
    {{- fail (printf "prometheusRule.alerts.%s has no single threshold; set its expr instead. It is now: %s" $rule.alert $rule.expr) -}}
  {{- end -}}
  {{- $_ := set $rule "expr" (regexReplaceAll $comparison $rule.expr (printf " ${1} %s${2}" (include "npu-observe.text" $change.threshold))) -}}
{{- end -}}
{{- end -}}
