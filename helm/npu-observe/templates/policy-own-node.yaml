{{- $writes := without (include "npu-observe.drivers" . | fromJsonArray) "none" }}
{{- /* Before 1.30, tokens do not name their node and there are no admission policies. */}}
{{- if and .Values.admission.ownNodeOnly $writes (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $name := include "npu-observe.name" . }}
{{- /* Every vendor's, as simulated chips, and the daemons that an upgrade has not yet replaced, may be of one that is not chosen. */}}
{{- $drivers := list }}
{{- range .Files.Get "vendors.yaml" | fromYaml }}{{ $drivers = append $drivers (quote .driver) }}{{ end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-own-node
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes]
      - apiGroups: [npu-observe.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [npunodes, npunodes/status]
      {{- if include "npu-observe.annotations" . }}
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
      {{- end }}
  matchConditions:
    - name: is-the-daemon
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
    - name: home
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: isNode
      expression: request.resource.resource == "nodes"
    - name: isSlice
      expression: request.resource.resource == "resourceslices"
    - name: isPod
      expression: request.resource.resource == "pods"
    - name: new
      expression: 'dyn(request.operation == "DELETE" ? oldObject : object)'
    - name: old
      expression: dyn(oldObject)
    - name: target
      expression: 'variables.isSlice || variables.isPod ? variables.new.spec.?nodeName.orValue("") : variables.new.metadata.name'
  validations:
    - expression: variables.home != ""
      message: npu-observe may write only with the token of a pod that is bound to a node
      reason: Forbidden
    - expression: variables.target == variables.home
      messageExpression: '"npu-observe on " + variables.home + " may change only what belongs to that node"'
      reason: Forbidden
    - expression: >-
        !variables.isSlice || variables.new.spec.driver in [{{ join ", " $drivers }}]
      message: npu-observe may not change another driver's ResourceSlices
      reason: Forbidden
    - expression: >-
        !variables.isNode || variables.new.spec == variables.old.spec &&
        variables.new.metadata.?annotations == variables.old.metadata.?annotations &&
        variables.new.metadata.?ownerReferences == variables.old.metadata.?ownerReferences &&
        variables.new.metadata.?finalizers == variables.old.metadata.?finalizers
      message: npu-observe may change only the labels of its node
      reason: Forbidden
    {{- with include "npu-observe.annotations" . }}
    - expression: >-
        !variables.isPod || variables.new.status == variables.old.status &&
        variables.new.metadata.?labels == variables.old.metadata.?labels &&
        variables.new.metadata.?finalizers == variables.old.metadata.?finalizers &&
        [variables.new, variables.old].all(pod, pod.metadata.?annotations.orValue({}).all(key,
        key in {{ . }} || variables.new.metadata.?annotations[?key] == variables.old.metadata.?annotations[?key]))
      message: npu-observe may change only the annotations that list a pod's devices
      reason: Forbidden
    {{- end }}
    # An NpuNode that was deleted is made again with the cordons that the node remembers.
    - expression: >-
        request.resource.resource != "npunodes" || request.?subResource.orValue("") == "status" ||
        request.operation == "CREATE" && variables.new.?spec.orValue({}).all(key, key == "cordons")
      message: npu-observe may write only the status of its NpuNode
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-own-node
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-own-node
  validationActions: [Deny]
{{- end }}
