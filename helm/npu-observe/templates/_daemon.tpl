{{/* The daemon's options. Variables, not flags, so that `kubectl exec … npu-observe doctor` has them too. */}}
{{- define "npu-observe.options" -}}
{{- $v := .root.Values -}}
DRIVER: {{ $v.driver }}
LISTEN: ":{{ int $v.http.port }}"
KUBELET_DIR: {{ clean $v.kubeletDir | quote }}
CDI_DIR: {{ clean $v.cdiDir | quote }}
STATE_DIR: {{ clean $v.stateDir | quote }}
CONFIG: /etc/npu-observe/modes/dra.config
TEMPLATES: /etc/npu-observe/templates/capabilities.yaml
SHARE_COUNT: {{ int (include "npu-observe.sharing" .root | fromYaml).shareCount }}
VNPU_CREATOR: {{ $v.vnpuCreator }}
{{- /* YAML reads a bare on or off as a boolean. */}}
PLACEHOLDERS: {{ toString $v.placeholders | replace "true" "on" | replace "false" "off" | quote }}
{{- if ne $v.driver "none" }}
LABEL_NODE: {{ $v.labelNodes }}
{{- if and (eq $v.driver "device-plugin") (include "npu-observe.annotations" .root) }}
ANNOTATE_PODS: true
{{- end }}
{{- with $v.resourceNames }}
{{- $pairs := list }}
{{- range $chips, $name := . }}{{ $pairs = append $pairs (print $chips "=" $name) }}{{ end }}
RESOURCE_NAMES: {{ join "," $pairs | quote }}
{{- end }}
EVICT_FROM_FAILED: {{ $v.evictFromFailed }}
RESET_FAILED: {{ $v.resetFailed }}
{{- end }}
OTLP_ENDPOINT: {{ quote $v.otlpEndpoint }}
COMPAT: {{ quote $v.compat }}
INTERVAL: {{ $v.interval }}
LOG_LEVEL: {{ $v.logLevel }}
LOG_FORMAT: {{ $v.logFormat }}
{{- if .simulated }}
SIMULATE: {{ ternary $v.simulation.chips "/etc/npu-observe/scenario/scenario.yaml" (empty $v.simulation.scenario) | quote }}
{{- else }}
HOST_ROOT: /host
{{- $vendors := include "npu-observe.vendors" .root | fromYaml }}
BACKEND: {{ if eq (len $vendors) 1 }}{{ (first (values $vendors)).backend }}{{ else }}auto{{ end }}
{{- range $vendors }}
{{- range $option, $value := .options }}
{{ $option }}: {{ tpl $value $.root | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- if $v.http.tlsSecret }}
TLS_CERT: /etc/npu-observe/tls/tls.crt
TLS_KEY: /etc/npu-observe/tls/tls.key
{{- end }}
{{- if $v.http.clientCaSecret }}
TLS_CLIENT_CA: /etc/npu-observe/client-ca/ca.crt
{{- end }}
{{- if $v.http.tokenSecret }}
TOKEN_FILE: /etc/npu-observe/token/token
{{- end }}
{{- end -}}

{{/* Takes (list PATH TYPE READ_ONLY). */}}
{{- define "npu-observe.hostDirectory" -}}
{{- $path := clean (first .) -}}
{{- toJson (dict "source" (dict "hostPath" (dict "path" $path "type" (index . 1))) "mount" (dict "mountPath" $path "readOnly" (last .))) -}}
{{- end -}}

{{/* Each volume with its mount. Whole directories only: a mounted file or subPath never changes. */}}
{{- define "npu-observe.storage" -}}
{{- $v := .root.Values -}}
{{- $name := include "npu-observe.name" .root -}}
{{- $vendors := include "npu-observe.vendors" .root | fromYaml -}}
{{- range concat (list "modes" "templates") (ternary (list "scenario") list (and .simulated (not (empty $v.simulation.scenario)))) }}
{{ . }}:
  source: {configMap: {name: {{ $name }}-{{ . }} }}
  mount: {mountPath: /etc/npu-observe/{{ . }}, readOnly: true}
{{- end }}
{{- range $volume, $secret := dict "tls" $v.http.tlsSecret "client-ca" $v.http.clientCaSecret "token" $v.http.tokenSecret }}
{{- if $secret }}
{{ $volume }}:
  source: {secret: {secretName: {{ quote $secret }} }}
  mount: {mountPath: /etc/npu-observe/{{ $volume }}, readOnly: true}
{{- end }}
{{- end }}

{{- /* Kubelet and the runtime are told these paths, so each is the same inside as on the host. */}}
{{- $state := include "npu-observe.hostDirectory" (list $v.stateDir "DirectoryOrCreate" false) | fromJson }}
{{- /* The daemon mounts a small tmpfs there for each chip with soft shares. Only a privileged pod may. */}}
{{- if and (eq $v.driver "dra") (not .simulated) (ne (toString $v.stateDirMounts) "false") }}
{{- $_ := set $state.mount "mountPropagation" "Bidirectional" }}
{{- end }}
state: {{ toJson $state }}
{{- /* Kubelet makes its own directories: if one is missing, kubeletDir is wrong. */}}
{{- if eq $v.driver "dra" }}
plugins-registry: {{ include "npu-observe.hostDirectory" (list (print $v.kubeletDir "/plugins_registry") "Directory" false) }}
{{- end }}
{{- /* Under dra, this tells when a device plugin's last pods let go of their chips. */}}
pod-resources: {{ include "npu-observe.hostDirectory" (list (print $v.kubeletDir "/pod-resources") "Directory" true) }}
{{- if ne $v.driver "none" }}
cdi: {{ include "npu-observe.hostDirectory" (list $v.cdiDir "DirectoryOrCreate" false) }}
{{- /* The other API's sockets are read-only: we look there for a driver that offers the same chips. */}}
device-plugins: {{ include "npu-observe.hostDirectory" (list (print $v.kubeletDir "/device-plugins") "Directory" (eq $v.driver "dra")) }}
{{- range $key, $vendor := .root.Files.Get "vendors.yaml" | fromYaml }}
{{- if ternary (not (empty $vendor.simulated)) (hasKey $vendors $key) $.simulated }}
plugin-{{ $key }}: {{ include "npu-observe.hostDirectory" (list (print $v.kubeletDir "/plugins/" $vendor.driver) "DirectoryOrCreate" (ne $v.driver "dra")) }}
{{- end }}
{{- end }}
{{- end }}

{{- if not .simulated }}
{{- /* The vendor's driver may be installed or replaced after we start, so its paths cannot be mounted one by one. */}}
host:
  source: {hostPath: {path: /, type: Directory}}
  mount: {mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
{{- /* Covers other pods' volumes and Secrets. They are mounts of their own, so under /host they would be writable. */}}
hide-pod-volumes:
  source: {emptyDir: {} }
  mount: {mountPath: {{ print "/host" (clean $v.kubeletDir) "/pods" | quote }}, readOnly: true}
{{- if ne $v.driver "none" }}
{{- range $vendors }}
{{- range .writableHostPaths }}
host{{ replace "/" "-" . | lower }}:
  source: {hostPath: {path: {{ . }}, type: Directory} }
  mount: {mountPath: /host{{ . }}, mountPropagation: HostToContainer}
{{- end }}
{{- end }}
{{- end }}
{{- /* A read-only mount still lets a chip's node be opened. */}}
dev:
  source: {hostPath: {path: /dev, type: Directory}}
  mount: {mountPath: /dev, readOnly: {{ eq $v.driver "none" }} }
{{- /* The vendor's library keeps its locks and logs in these. */}}
run:
  source: {emptyDir: {} }
  mount: {mountPath: /run}
log:
  source: {emptyDir: {} }
  mount: {mountPath: /var/log}
{{- end }}
tmp:
  source: {emptyDir: {} }
  mount: {mountPath: /tmp}
{{- end -}}

{{/* Takes (dict "root" $ "simulated" BOOL), and for a node pool "pool" with the values of its label. */}}
{{- define "npu-observe.daemonSet" -}}
{{- $v := .root.Values -}}
{{- $component := ternary "simulated" "daemon" .simulated -}}
{{- if .pool }}{{ $component = print "daemon-" $v.driver }}{{ end -}}
{{- $storage := include "npu-observe.storage" . | fromYaml -}}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $v.http.tlsSecret) -}}
{{- $tag := include "npu-observe.text" ($v.image.tag | default .root.Chart.AppVersion) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "npu-observe.name" .root }}{{ if .simulated }}-simulated{{ else if .pool }}-{{ $v.driver }}{{ end }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "npu-observe.labels" .root | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "npu-observe.selector" .root | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  updateStrategy: {{ include "npu-observe.updateStrategy" .root }}
  minReadySeconds: {{ int $v.minReadySeconds }}
  template:
    metadata:
      labels:
        {{- $own := merge (dict "app.kubernetes.io/component" $component) (include "npu-observe.selector" .root | fromYaml) }}
        {{- include "npu-observe.labelsWith" (list .root (merge $own $v.podLabels)) | nindent 8 }}
      {{- with $v.podAnnotations }}
      annotations:
        {{- range $key, $value := . }}
        {{ quote $key }}: {{ include "npu-observe.text" $value | quote }}
        {{- end }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "npu-observe.name" .root }}
      priorityClassName: {{ quote $v.priorityClassName }}
      hostPID: true # chips report host process ids, whose cgroups name the tenants
      {{- if $v.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      enableServiceLinks: false # a Service named npu-observe would set NPU_OBSERVE_* variables
      imagePullSecrets: {{ toJson $v.imagePullSecrets }}
      tolerations: {{ toJson $v.tolerations }}
      {{- if not .simulated }}
      nodeSelector: {{ toJson $v.nodeSelector }}
      {{- end }}
      affinity: {{ include "npu-observe.daemonAffinity" . }}
      containers:
        - name: npu-observe
          image: {{ printf "%s%s%s" $v.image.repository (ternary "@" ":" (hasPrefix "sha256:" $tag)) $tag | quote }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          args: [serve]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            {{- $overridden := list }}
            {{- range $v.extraEnv }}{{ $overridden = append $overridden .name }}{{ end }}
            {{- range $option, $value := include "npu-observe.options" . | fromYaml }}
            {{- if and $value (not (has (print "NPU_OBSERVE_" $option) $overridden)) }}
            - {name: NPU_OBSERVE_{{ $option }}, value: {{ toString $value | quote }} }
            {{- end }}
            {{- end }}
            {{- range $v.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ int $v.http.port }} }
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            # A node with no chips and no claims must not hold up an install or an upgrade.
            httpGet: {path: "/readyz?idle=ok", port: http, scheme: {{ $scheme }} }
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $v.resources }}
          terminationMessagePath: /tmp/termination-log # the default would land in the host's /dev
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if .simulated }}
            allowPrivilegeEscalation: false
            # To see which containers hold simulated chips, and to give a rank table to its pod's user.
            capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH, CHOWN]}
            seccompProfile: {type: RuntimeDefault}
            {{- else }}
            privileged: true # the kernel driver lets no other container open a chip that a tenant holds
            {{- end }}
          volumeMounts:
            {{- range $volume, $entry := $storage }}
            - {{ toJson (merge (dict "name" $volume) $entry.mount) }}
            {{- end }}
            {{- range $v.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- range $volume, $entry := $storage }}
        - {{ toJson (set $entry.source "name" $volume) }}
        {{- end }}
        {{- range $v.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end -}}
