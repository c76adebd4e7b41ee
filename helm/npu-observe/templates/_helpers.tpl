{{- define "npu-observe.name" -}}
{{- ternary .Release.Name (printf "%s-npu-observe" .Release.Name) (contains "npu-observe" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{/* Matches the daemon's pods, simulated or not. */}}
{{- define "npu-observe.selector" -}}
app.kubernetes.io/name: npu-observe
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "npu-observe.labels" -}}
{{ include "npu-observe.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* A scalar as text. toString would turn 20261225 from a values file into 2.0261225e+07. */}}
{{- define "npu-observe.text" -}}
{{- ternary . (toJson .) (kindIs "string" .) -}}
{{- end -}}

{{/* The release's labels and a user's, as strings. Takes (list $ labels). */}}
{{- define "npu-observe.labelsWith" -}}
{{- $labels := include "npu-observe.labels" (first .) | fromYaml -}}
{{- range $key, $value := last . }}{{ $_ := set $labels $key (include "npu-observe.text" $value) }}{{ end -}}
{{- toYaml $labels -}}
{{- end -}}

{{/* The values that openFuyao's chart keeps under npuDraPlugin, from there or from the top level. */}}
{{- define "npu-observe.sharing" -}}
{{- $theirs := .Values.npuDraPlugin | default dict -}}
{{- $chosen := dict -}}
{{- range $key := list "nodes" "softShareMounts" "shareCount" -}}
  {{- $_ := set $chosen $key (get $theirs $key | default (get $.Values $key)) -}}
{{- end -}}
{{- toYaml $chosen -}}
{{- end -}}

{{/* The text of the daemon's two files. */}}
{{- define "npu-observe.config" -}}
{{- $sharing := include "npu-observe.sharing" . | fromYaml -}}
{{- toYaml (dict "nodes" ($sharing.nodes | default dict) "softShareMounts" ($sharing.softShareMounts | default list) "health" (.Values.health | default dict)) -}}
{{- end -}}
{{- define "npu-observe.capabilities" -}}
{{- $templates := .Values.chipCapabilities | default "" -}}
{{- ternary $templates (toYaml $templates) (kindIs "string" $templates) -}}
{{- end -}}

{{/* Whether toYaml writes this text so that the daemon reads no value. The daemon takes `null` in any case. */}}
{{- define "npu-observe.readsAsNull" -}}
{{- if eq (toYaml . | lower) "null" }}true{{ end -}}
{{- end -}}

{{/* The entries of vendors.yaml that the `vendors` value chooses. */}}
{{- define "npu-observe.vendors" -}}
{{- $chosen := dict -}}
{{- range $name, $vendor := .Files.Get "vendors.yaml" | fromYaml -}}
  {{- if has $name $.Values.vendors }}{{ $_ := set $chosen $name $vendor }}{{ end -}}
{{- end -}}
{{- toYaml $chosen -}}
{{- end -}}

{{/* Node affinity for real chips, never on a simulated node. Takes (dict "root" $ "discovery" MODE "vendors" ENTRIES). */}}
{{- define "npu-observe.realNodes" -}}
{{- $shown := list -}}
{{- if eq .discovery "labels" -}}
  {{- range .vendors -}}
    {{- range $key, $values := .nodeLabels -}}
      {{- $shown = append $shown (dict "key" $key "operator" "In" "values" $values) -}}
    {{- end -}}
    {{- range .pciDevices -}}
      {{- $shown = append $shown (dict "key" (printf "feature.node.kubernetes.io/pci-%s.present" .) "operator" "In" "values" (list "true")) -}}
    {{- end -}}
  {{- end -}}
{{- else -}}
  {{- $shown = list (dict "key" "kubernetes.io/os" "operator" "In" "values" (list "linux")) -}}
{{- end -}}
{{- range $shown }}
- matchExpressions: {{ toJson (list .) }}
  {{- with $.root.Values.simulation.nodes }}
  matchFields:
    {{- range . }}
    - {key: metadata.name, operator: NotIn, values: [{{ quote . }}]}
    {{- end }}
  {{- end }}
{{- end -}}
{{- end -}}

{{/* One scrape endpoint. Takes (list $ monitor). */}}
{{- define "npu-observe.endpoint" -}}
{{- $http := (first .).Values.http -}}
{{- $monitor := last . -}}
- port: http
  interval: {{ $monitor.interval }}
  {{- if $http.tlsSecret }}
  scheme: https
  tlsConfig: {{ toJson $monitor.tlsConfig }}
  {{- end }}
  {{- with $http.tokenSecret }}
  authorization:
    credentials: {name: {{ quote . }}, key: token}
  {{- end }}
  # `namespace`, `pod` and `container` name the tenant, never the exporter.
  honorLabels: true
  relabelings:
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
    - {action: replace, replacement: npu-observe, targetLabel: job}
    - {action: labeldrop, regex: namespace|pod|container|service|endpoint}
{{- end -}}

{{/* The same for the controller. It is a job of its own, and its instances are pods. */}}
{{- define "npu-observe.controllerEndpoint" -}}
{{- $endpoint := include "npu-observe.endpoint" . | fromYamlArray | first -}}
{{- $instance := dict "action" "replace" "sourceLabels" (list "__meta_kubernetes_pod_name") "targetLabel" "instance" -}}
{{- $job := dict "action" "replace" "replacement" "npu-observe-controller" "targetLabel" "job" -}}
{{- toYaml (list (set $endpoint "relabelings" (concat $endpoint.relabelings (list $instance $job)))) -}}
{{- end -}}

{{/* The pod annotations that the daemons write, as a JSON list; empty if they write none. */}}
{{- define "npu-observe.annotations" -}}
{{- $names := list -}}
{{- range .Files.Get "vendors.yaml" | fromYaml }}{{ $names = concat $names (.podAnnotations | default list) }}{{ end -}}
{{- if and .Values.annotatePods (has "device-plugin" (include "npu-observe.drivers" . | fromJsonArray)) }}{{ toJson $names }}{{ end -}}
{{- end -}}
