{{- /* Helm never upgrades what is in crds/, so this is a template. A definition that this release did not make is left alone. */}}
{{- if dig "install" true (.Values.crds | default dict) }}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "npuclusterpolicies.npu-observe.io" }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- if or (not $found) (and (eq (get $owner "meta.helm.sh/release-name") .Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") .Release.Namespace)) }}
{{- $package := `
type: object
required: [version, sha256]
x-kubernetes-validations:
  - {rule: has(self.url) != has(self.path), message: give either url or path}
properties:
  version: {type: string, pattern: '^[0-9A-Za-z][-0-9A-Za-z._+]{0,62}$', description: As in the package's version.info.}
  url: {type: string, maxLength: 2048, pattern: '^https?://[^\s/@]+/\S*$', description: Where each node downloads the .run file.}
  path: {type: string, maxLength: 1024, pattern: '^/[^\x00]+$', description: Where the .run file is on each node.}
  sha256: {type: string, pattern: '^[0-9a-fA-F]{64}$'}` | trim }}
{{- $selector := `
type: object
x-kubernetes-map-type: atomic
properties:
  matchLabels: {type: object, additionalProperties: {type: string}}
  matchExpressions:
    type: array
    items:
      type: object
      required: [key, operator]
      properties:
        key: {type: string}
        operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
        values: {type: array, items: {type: string}}` | trim }}
{{- $state := `
type: object
required: [type, reason]
properties:
  type: {type: string, enum: [unmanaged, pending, deploying, running, terminated]}
  reason: {type: string}
  message: {type: string}` | trim }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: npuclusterpolicies.npu-observe.io
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
  annotations:
    # Deleting the definition would delete the policy.
    helm.sh/resource-policy: keep
spec:
  group: npu-observe.io
  scope: Cluster
  # NPU Operator's kind has the same plural, so the short name is the one that is never ambiguous.
  names: {kind: NpuClusterPolicy, listKind: NpuClusterPolicyList, plural: npuclusterpolicies, singular: npuclusterpolicy, shortNames: [npupolicy]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Driver, type: string, jsonPath: .spec.driver.version}
        - {name: Firmware, type: string, jsonPath: .spec.firmware.version}
        - {name: Rollout, type: string, jsonPath: '.status.conditions[?(@.type=="Progressing")].reason'}
        - {name: Up-To-Date, type: integer, jsonPath: .status.nodes.UpToDate}
        - {name: Pending, type: integer, jsonPath: .status.nodes.Pending}
        - {name: Failed, type: integer, jsonPath: .status.nodes.Failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Progressing")].message'}
      schema:
        openAPIV3Schema:
          description: The driver, firmware and budgets of all NPU nodes. Where upgrades are enabled, whoever edits it is root on those nodes.
          type: object
          x-kubernetes-validations:
            - {rule: self.metadata.name == 'cluster', message: the policy must be named cluster}
          properties:
            spec:
              type: object
              properties:
                driver:
                  description: The driver that every selected node should have. Without it, no driver is installed.
                  {{- $package | nindent 18 }}
                    prebuilt: {type: boolean, description: The package has modules for the nodes' kernel. No compiler or headers are looked for.}
                firmware:
                  description: The firmware that every selected node should have. It takes effect after a reboot.
                  {{- $package | nindent 18 }}
                upgrade:
                  type: object
                  properties:
                    paused: {type: boolean, description: Start no installer and no reboot. Nodes whose installer has not started are given back.}
                    nodeSelector:
                      description: The nodes to install on. By default all that have Ascend chips.
                      {{- $selector | nindent 22 }}
                    canarySelector:
                      description: The nodes that go before all others. By default the first node goes alone.
                      {{- $selector | nindent 22 }}
                    canarySeconds: {type: integer, minimum: 0, maximum: 31622400, description: How long the other nodes wait after the canaries. Default 0.}
                    maxUnavailable:
                      description: How many nodes are upgraded at once. A percentage of the selected nodes is rounded down to at least 1. Default 1.
                      x-kubernetes-int-or-string: true
                      pattern: '^([1-9][0-9]?|100)%$'
                      x-kubernetes-validations:
                        - {rule: type(self) == string || self >= 1, message: 'must be at least 1; use paused to stop'}
                    evictAfterSeconds: {type: integer, minimum: 0, maximum: 31622400, description: How long a node waits for its pods to end before they are evicted. By default they never are.}
                    evictUnownedPods: {type: boolean, description: Also evict pods that no controller would replace.}
                    allowReboot: {type: boolean, description: Reboot a node that needs it. Otherwise the node waits for you to do so.}
                    verifyTimeoutSeconds: {type: integer, minimum: 1, maximum: 86400, description: How long the chips may take to show the version and be healthy. Default 600.}
                    retry: {type: integer, description: Change this number to try failed nodes again with the same packages.}
                recovery:
                  description: The budget for restarts of groups after faults in the whole cluster. It overrides the controller's options.
                  type: object
                  properties:
                    maxRestarts: {type: integer, minimum: 0, maximum: 100000}
                    windowSeconds: {type: integer, minimum: 0, maximum: 86400}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                phase: {type: string, description: Ready or NotReady.}
                namespace: {type: string, description: The controller's.}
                nodes: {type: object, additionalProperties: {type: integer}, description: 'Nodes by the state of their upgrade, or as UpToDate or Skipped.'}
                rollout:
                  description: Keeps the rollout stopped if a failed or unverified node is deleted.
                  type: object
                  properties:
                    revision: {type: string, description: A digest of the policy's packages and `retry`.}
                    failed: {type: array, items: {type: string}}
                    unverified: {type: array, items: {type: string}, description: The nodes on which an installer has started.}
                conditions:
                  description: Ready, Error and Progressing.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                componentStatuses:
                  description: daemon, driver, firmware, vcann-rt and cdi.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, state]
                    properties:
                      name: {type: string}
                      state: {{- $state | nindent 24 }}
                      prevState: {{- $state | nindent 24 }}
                      nodes: {type: integer, description: The nodes on which it is judged.}
                      readyNodes: {type: integer}
                      versions: {type: object, additionalProperties: {type: integer}, description: Nodes by version.}
{{- end }}
{{- end }}
