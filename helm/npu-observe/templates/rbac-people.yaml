{{- /* Roles for an administrator to bind. The chart binds them to nobody. */}}
{{- $name := include "npu-observe.name" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-viewer
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
rules:
  - apiGroups: [npu-observe.io]
    resources: [npunodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-maintainer
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
rules:
  # For cordon, uncordon and reset.
  - apiGroups: [npu-observe.io]
    resources: [npunodes]
    verbs: [get, list, watch, patch]
  # Drain also needs these.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
---
# For all that `status` shows, and for `explain pod`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-fleet-viewer
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
rules:
  - apiGroups: [npu-observe.io]
    resources: [npunodes, npugroups, npuclusterpolicies]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes, pods, events]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get]
