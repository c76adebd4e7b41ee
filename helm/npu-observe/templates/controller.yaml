{{- $v := .Values }}
{{- /* `helm upgrade --reuse-values` brings no defaults for values that the old chart lacked. */}}
{{- $c := $v.controller | default dict }}
{{- if $c.enabled }}
{{- $name := printf "%s-controller" (include "npu-observe.name" .) }}
{{- $port := int ($c.port | default 9483) }}
{{- /* Another name than the daemon's, so that the daemon's selectors do not match these pods. */}}
{{- $selector := dict "app.kubernetes.io/name" "npu-observe-controller" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := include "npu-observe.labelsWith" (list . $selector) }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $v.http.tlsSecret) }}
{{- $secrets := dict "tls" $v.http.tlsSecret "client-ca" $v.http.clientCaSecret "token" $v.http.tokenSecret }}
{{- $tag := include "npu-observe.text" ($v.image.tag | default .Chart.AppVersion) }}
{{- $options := pick (include "npu-observe.options" (dict "root" . "simulated" true) | fromYaml) "OTLP_ENDPOINT" "LOG_LEVEL" "LOG_FORMAT" "TLS_CERT" "TLS_KEY" "TLS_CLIENT_CA" "TOKEN_FILE" }}
{{- $_ := merge $options (dict "LISTEN" (printf ":%d" $port) "LEASE_NAME" $name) }}
{{- $upgrades := dig "enabled" false ($v.upgrades | default dict) }}
{{- if $upgrades }}{{ $_ := set $options "INSTALLER_TEMPLATE" (printf "%s-installer" (include "npu-observe.name" .)) }}{{ end }}
{{- range $key, $value := $c.groups }}
{{- $_ := set $options (snakecase $key | upper) (include "npu-observe.text" $value) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceslices]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch]
  # Get and patch shrink an elastic Job.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, patch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get]
  - apiGroups: [npu-observe.io]
    resources: [npunodes, npuclusterpolicies]
    verbs: [list, watch]
  - apiGroups: [npu-observe.io]
    resources: [npuclusterpolicies/status]
    verbs: [update]
  {{- if $upgrades }}
  - apiGroups: [npu-observe.io]
    resources: [npunodes, npunodes/status]
    verbs: [patch]
  {{- end }}
  - apiGroups: [npu-observe.io]
    resources: [npugroups]
    verbs: [list, watch, create, delete]
  - apiGroups: [npu-observe.io]
    resources: [npugroups/status]
    verbs: [update]
  # To remove the scheduling gate. To fail a pod on a lost node, its status.
  - apiGroups: [""]
    resources: [pods{{ if not (dig "groups" "keepLostPods" false $c) }}, pods/status{{ end }}]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  # For the causes of waiting pods on the fleet page.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [devicetaintrules]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
  {{- if $upgrades }}
  # The installers' pods are privileged, so this right amounts to root on every node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [podtemplates]
    resourceNames: [{{ $options.INSTALLER_TEMPLATE }}]
    verbs: [get]
  {{- end }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }} }
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }} }
{{- end }}
---
# Whoever may view a namespace may see its groups.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "npu-observe.name" . }}-group-viewer
  labels: {{- include "npu-observe.labelsWith" (list . (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) | nindent 4 }}
rules:
  - apiGroups: [npu-observe.io]
    resources: [npugroups]
    verbs: [get, list, watch]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ int (dig "replicas" 1 $c) }}
  selector:
    matchLabels: {{ toJson $selector }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ dig "priorityClassName" "system-cluster-critical" $c | quote }}
      {{- if $c.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      enableServiceLinks: false # a Service named npu-observe would set NPU_OBSERVE_* variables
      imagePullSecrets: {{ toJson $v.imagePullSecrets }}
      nodeSelector: {{ toJson (merge dict ($c.nodeSelector | default dict) (dict "kubernetes.io/os" "linux")) }}
      tolerations:
        {{- range $c.tolerations }}
        - {{ toJson . }}
        {{- end }}
        {{- /* The usual 5 minutes would delay the recovery of groups that lose the same node. */}}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {{ toJson $selector }} }
      containers:
        - name: controller
          image: {{ printf "%s%s%s" $v.image.repository (ternary "@" ":" (hasPrefix "sha256:" $tag)) $tag | quote }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          args: [controller]
          env:
            {{- range $c.extraEnv }}{{ $_ := unset $options (trimPrefix "NPU_OBSERVE_" .name) }}{{ end }}
            {{- range $option, $value := $options }}
            {{- if $value }}
            - {name: NPU_OBSERVE_{{ $option }}, value: {{ quote $value }} }
            {{- end }}
            {{- end }}
            {{- range $c.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ $port }} }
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
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }} }
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson (dig "resources" (dict "requests" (dict "cpu" "50m" "memory" "192Mi") "limits" (dict "memory" "512Mi")) $c) }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $volume, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $volume }}, mountPath: /etc/npu-observe/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {} }
        {{- range $volume, $secret := $secrets }}
        {{- if $secret }}
        - {name: {{ $volume }}, secret: {secretName: {{ quote $secret }} } }
        {{- end }}
        {{- end }}
{{- if $v.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labelsWith" (list . $v.podMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  podMetricsEndpoints: {{- include "npu-observe.controllerEndpoint" (list . $v.podMonitor) | nindent 4 }}
{{- end }}
{{- if $v.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ toJson $selector }}
  ports:
    - {name: http, port: {{ $port }}, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labelsWith" (list . $v.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  endpoints: {{- include "npu-observe.controllerEndpoint" (list . $v.serviceMonitor) | nindent 4 }}
{{- end }}
{{- if $v.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{ toJson $selector }}
  policyTypes: [Ingress]
  {{- with $v.networkPolicy.from }}
  ingress:
    - from: {{ toJson . }}
      ports: [{port: http}]
  {{- end }}
{{- end }}
{{- end }}
