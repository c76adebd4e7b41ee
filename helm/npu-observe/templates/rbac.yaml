{{- $inUse := include "npu-observe.drivers" . | fromJsonArray }}
{{- $name := include "npu-observe.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch]
  {{- if without $inUse "device-plugin" }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  {{- end }}
  {{- if has "dra" $inUse }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [devicetaintrules]
    verbs: [list, watch]
  # For `npu-observe doctor`, run in the daemon's pod.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
  {{- end }}
  {{- if without $inUse "none" }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The daemon cannot change the spec, so it can neither lift a cordon nor ask for a reset.
  - apiGroups: [npu-observe.io]
    resources: [npunodes]
    verbs: [get, list, watch, create]
  - apiGroups: [npu-observe.io]
    resources: [npunodes/status]
    verbs: [update]
  - apiGroups: [npu-observe.io]
    resources: [npugroups]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.labelNodes }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- end }}
  {{- if include "npu-observe.annotations" . }}
  # A patch of the status can set annotations, but cannot change what a pod runs.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- end }}
  {{- if .Values.evictFromFailed }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}
