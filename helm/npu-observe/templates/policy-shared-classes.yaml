{{- $policy := .Values.admission.sharedClasses }}
{{- $classes := list }}
{{- range include "npu-observe.vendors" . | fromYaml }}
  {{- range .deviceClasses }}{{ if .shared }}{{ $classes = append $classes .name }}{{ end }}{{ end }}
{{- end }}
{{- if and $policy.enabled (has "dra" (include "npu-observe.drivers" . | fromJsonArray)) $classes }}
{{- $name := include "npu-observe.name" . }}
{{- $whole := list }}
{{- range include "npu-observe.vendors" . | fromYaml }}{{ with .wholeClass }}{{ $whole = append $whole . }}{{ end }}{{ end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-shared-classes
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A spec cannot change, and an older claim must stay free to lose its finalizer.
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [resourceclaims, resourceclaimtemplates]
  variables:
    - name: spec
      expression: 'request.resource.resource == "resourceclaims" ? dyn(object).spec : dyn(object).spec.spec'
    - name: shared
      expression: >-
        variables.spec.?devices.?requests.orValue([])
        .map(r, (has(r.exactly) ? [r.exactly] : r.?firstAvailable.orValue([]))
        .filter(one, one.deviceClassName in {{ concat $classes $policy.extraClasses | toJson }}))
  validations:
    - expression: variables.shared.all(r, r.all(one, one.?allocationMode.orValue("") != "All"))
      message: >-
        allocationMode All on a shared NPU class can over-commit a chip;
        ask for one share, or use {{ join " or " $whole }}
    {{- /* From 1.36 a count cannot stall the scheduler, so only a limit that the user has raised stays. */}}
    {{- if or (semverCompare "<1.36.0-0" .Capabilities.KubeVersion.Version) (gt (int $policy.maxCount) 1) }}
    - expression: variables.shared.all(r, r.all(one, one.?count.orValue(1) <= {{ int $policy.maxCount }}))
      message: >-
        a count above {{ int $policy.maxCount }} on a shared NPU class can stall the scheduler;
        ask for one larger share, or use {{ join " or " $whole }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-shared-classes
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-shared-classes
  validationActions: [Deny]
{{- end }}
