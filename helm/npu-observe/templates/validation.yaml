{{- /* Refusals that the schema cannot word. Each names the fix. */ -}}
{{- $v := .Values -}}
{{- $inUse := include "npu-observe.drivers" . | fromJsonArray -}}
{{- if not $v.image.repository -}}
  {{- fail "image.repository is empty. No image is published: build the Dockerfile, push it, and add --set image.repository=REGISTRY/npu-observe" -}}
{{- end -}}
{{- if regexMatch "(:[^/]*|@.*)$" $v.image.repository -}}
  {{- fail "image.repository holds a tag or digest; put that in image.tag" -}}
{{- end -}}
{{- if and (has "dra" $inUse) (semverCompare "<1.34.0-0" .Capabilities.KubeVersion.Version) -}}
  {{- fail (printf "driver=dra needs Kubernetes 1.34 or later, and this is %s; set driver=device-plugin, or driver=none to only watch" .Capabilities.KubeVersion.Version) -}}
{{- end -}}
{{- range $key := list "labelNodes" "evictFromFailed" "resetFailed" -}}
  {{- if and (not (without $inUse "none")) (get $v $key) -}}
    {{- fail (printf "%s changes the node, which driver=none never does; turn it off or choose another driver" $key) -}}
  {{- end -}}
{{- end -}}
{{- $pools := $v.nodePools | default dict -}}
{{- if and $pools.drivers (not $pools.label) -}}
  {{- fail "nodePools.drivers needs nodePools.label, the node label whose values name the pools" -}}
{{- end -}}
{{- if not (has (dig "rollingUpdate" "maxSurge" 0 ($v.updateStrategy | default dict) | toString) (list "0" "0%")) -}}
  {{- fail "updateStrategy.rollingUpdate.maxSurge must be 0: one daemon at a time holds a node's state" -}}
{{- end -}}
{{- with $v.upgrades -}}
  {{- if and .enabled (not ($v.controller | default dict).enabled) -}}
    {{- fail "upgrades.enabled needs controller.enabled" -}}
  {{- end -}}
  {{- if and .rebootCommand (not (hasPrefix "/" (first .rebootCommand))) -}}
    {{- fail "upgrades.rebootCommand must begin with an absolute path on the host" -}}
  {{- end -}}
{{- end -}}
{{- $table := .Files.Get "vendors.yaml" | fromYaml -}}
{{- range $v.vendors -}}
  {{- if not (hasKey $table .) -}}
    {{- fail (printf "vendors has %q; use %s" . (keys $table | sortAlpha | join ", ")) -}}
  {{- end -}}
  {{- $vendor := get $table . -}}
  {{- if and (eq $v.nodeDiscovery "labels") (not (or $vendor.nodeLabels $vendor.pciDevices)) -}}
    {{- fail (printf "no node label shows the chips of %s; set nodeDiscovery=all, or give it nodeLabels or pciDevices in vendors.yaml" .) -}}
  {{- end -}}
{{- end -}}
{{- $vendorOf := dict -}}
{{- range $name, $vendor := $table -}}
  {{- range $vendor.deviceClasses }}{{ if .optional }}{{ $_ := set $vendorOf .resource $name }}{{ end }}{{ end -}}
{{- end -}}
{{- range $v.deviceClass.extendedResources -}}
  {{- if not (hasKey $vendorOf .) -}}
    {{- fail (printf "deviceClass.extendedResources has %q; use %s, or give the chips another name with resourceNames" . (keys $vendorOf | sortAlpha | join ", ")) -}}
  {{- end -}}
  {{- if not (and (has "dra" $inUse) $v.deviceClass.enabled (has (get $vendorOf .) $v.vendors)) -}}
    {{- fail (printf "deviceClass.extendedResources needs driver=dra, deviceClass.enabled and the vendor %s; driver=device-plugin serves those names without it" (get $vendorOf .)) -}}
  {{- end -}}
{{- end -}}
{{- $usualNames := dict -}}
{{- range $v.vendors -}}
  {{- $vendor := get $table . -}}
  {{- $names := list -}}
  {{- range $vendor.deviceClasses }}{{ with .resource }}{{ $names = append $names . }}{{ end }}{{ end -}}
  {{- with $vendor.resourceDomain }}{{ $_ := set $usualNames . $names }}{{ end -}}
{{- end -}}
{{- range $chips, $name := $v.resourceNames -}}
  {{- if not (hasKey $usualNames (dir $name)) -}}
    {{- fail (printf "resourceNames has %q; begin the name with %s/" $name (keys $usualNames | sortAlpha | join "/ or ")) -}}
  {{- end -}}
  {{- $names := get $usualNames (dir $name) -}}
  {{- if and (contains "/" $chips) (not (has $chips $names)) -}}
    {{- fail (printf "resourceNames has the key %q; use a model such as 910B4, or %s" $chips (join " or " $names)) -}}
  {{- end -}}
{{- end -}}

{{- if and (not $v.simulation.nodes) (or $v.simulation.scenario (ne $v.simulation.chips "910B4:8")) -}}
  {{- fail "simulation is set up but simulation.nodes is empty; name the nodes: --set 'simulation.nodes={NODE}'" -}}
{{- end -}}

{{- if and $v.http.clientCaSecret (not $v.http.tlsSecret) -}}
  {{- fail "http.clientCaSecret needs http.tlsSecret: client certificates exist only under TLS" -}}
{{- end -}}
{{- if and $v.podMonitor.enabled $v.serviceMonitor.enabled -}}
  {{- fail "podMonitor and serviceMonitor would scrape every node twice; enable one" -}}
{{- end -}}
{{- range $key := list "podMonitor" "serviceMonitor" -}}
  {{- $monitor := get $v $key -}}
  {{- if and $monitor.enabled $v.http.tlsSecret (not $monitor.tlsConfig) -}}
    {{- fail (printf "Prometheus could not verify the daemon's certificate; set %s.tlsConfig.ca and .serverName" $key) -}}
  {{- end -}}
  {{- if and $monitor.enabled $v.http.clientCaSecret (not $v.http.tokenSecret) (not (or $monitor.tlsConfig.cert $monitor.tlsConfig.certFile)) -}}
    {{- fail (printf "Prometheus would be refused; set %s.tlsConfig.cert and .keySecret, or http.tokenSecret" $key) -}}
  {{- end -}}
{{- end -}}
{{- if and $v.networkPolicy.enabled $v.hostNetwork -}}
  {{- fail "a NetworkPolicy does not cover pods on the host's network; turn off hostNetwork, or use http.tokenSecret instead" -}}
{{- end -}}

{{- $theirs := $v.npuDraPlugin | default dict -}}
{{- range $key := list "nodes" "softShareMounts" -}}
  {{- if and (get $theirs $key) (get $v $key) -}}
    {{- fail (printf "%s and npuDraPlugin.%s are both set; keep one" $key $key) -}}
  {{- end -}}
{{- end -}}
{{- if and $theirs.shareCount (not (has (int $v.shareCount) (list 16 (int $theirs.shareCount)))) -}}
  {{- fail "shareCount and npuDraPlugin.shareCount differ; keep one" -}}
{{- end -}}
{{- with ($v.npu | default dict).driverHostPath -}}
  {{- if ne (clean .) "/usr/local/Ascend" -}}
    {{- fail (printf "npu.driverHostPath is %s, but the driver is looked for in /usr/local/Ascend; bind-mount it there on the nodes and remove this value" .) -}}
  {{- end -}}
{{- end -}}

{{- /* A mistake here would stop every daemon at its next start, so it must not be installed. */ -}}
{{- $sharing := include "npu-observe.sharing" . | fromYaml -}}
{{- $files := dict "nodes, softShareMounts and health" (include "npu-observe.config" .) "chipCapabilities" (include "npu-observe.capabilities" .) -}}
{{- range $values, $text := $files -}}
  {{- if gt (len $text) 1048576 }}{{ fail (printf "%s: larger than a ConfigMap's limit of 1 MiB" $values) }}{{ end -}}
{{- end -}}
{{- include "npu-observe.checkCapabilities" $files.chipCapabilities -}}
{{- range $sharing.softShareMounts -}}
  {{- range list .hostPath .containerPath -}}
    {{- if regexMatch `[^\pL\pM\pN\pP\pS ]` (trim . | replace "\u00a0" " ") -}}
      {{- fail (printf "softShareMounts: the path %q has a character that cannot be printed; remove it" .) -}}
    {{- end -}}
  {{- end -}}
  {{- range .options -}}
    {{- if include "npu-observe.readsAsNull" . }}{{ fail (printf "softShareMounts: %q is not a mount option" .) }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- $spellings := dict -}}
{{- range $node, $chips := $sharing.nodes -}}
  {{- if or (include "npu-observe.readsAsNull" $node) (and (eq (trim $node) "<<") $chips) -}}
    {{- fail (printf "nodes: %q is not a node's name" $node) -}}
  {{- end -}}
  {{- $name := trim $node | lower -}}
  {{- if hasKey $spellings $name -}}
    {{- fail (printf "nodes: %q and %q name the same node; keep one entry" (get $spellings $name) $node) -}}
  {{- end -}}
  {{- $_ := set $spellings $name $node -}}
  {{- $seen := list -}}
  {{- range $chips -}}
    {{- $id := atoi (toString .physicalId) -}}
    {{- if has $id $seen }}{{ fail (printf "nodes.%s lists chip %d twice; keep one entry" $node $id) }}{{ end -}}
    {{- $seen = append $seen $id -}}
    {{- if not (has (lower .vnpuMode) (list "full" "hard" "soft")) -}}
      {{- fail (printf "nodes.%s, chip %d: vnpuMode is %q; use full, hard or soft" $node $id .vnpuMode) -}}
    {{- end -}}
    {{- if not (has (lower (.schedulingPolicy | default "elastic")) (list "elastic" "fixed-share" "best-effort")) -}}
      {{- fail (printf "nodes.%s, chip %d: schedulingPolicy is %q; use elastic, fixed-share or best-effort" $node $id .schedulingPolicy) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
