{{- /* Helm never upgrades what is in crds/, so this is a template. A definition that this release did not make is left alone. */}}
{{- if dig "install" true (.Values.crds | default dict) }}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "npugroups.npu-observe.io" }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- if or (not $found) (and (eq (get $owner "meta.helm.sh/release-name") .Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") .Release.Namespace)) }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: npugroups.npu-observe.io
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
  annotations:
    # Deleting the definition would make running groups forget their restarts.
    helm.sh/resource-policy: keep
spec:
  group: npu-observe.io
  scope: Namespaced
  names: {kind: NpuGroup, listKind: NpuGroupList, plural: npugroups, singular: npugroup}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Workload, type: string, jsonPath: .status.workload}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Size, type: integer, jsonPath: .status.size}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Table, type: boolean, jsonPath: .status.rankTableComplete}
        - {name: Restarts, type: integer, jsonPath: .status.restarts}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Attempt, type: integer, priority: 1, jsonPath: .status.attempt}
        - {name: Domains, type: string, priority: 1, jsonPath: .status.domains}
        - {name: Message, type: string, priority: 1, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: The pods of one multi-node job. The controller makes it from their labels and annotations, so it has no spec.
          type: object
          properties:
            status:
              type: object
              properties:
                phase: {type: string, description: "Pending, Starting, Running, Recovering, Suspended, Succeeded or Failed."}
                reason: {type: string, description: "What the group waits for, or what is wrong with it, as a code."}
                message: {type: string, description: The same for people.}
                warnings: {type: array, items: {type: string}, description: Mistakes that do not stop the group.}
                workload: {type: string, description: The kind and name of what makes the pods.}
                size: {type: integer, description: The pods that it should have; 0 while that is unknown.}
                shrunkFrom: {type: integer, description: Its size before it first shrank.}
                running: {type: integer, description: The pods that run.}
                attempt: {type: integer, description: Grows from 1 each time that the members change.}
                rankTableComplete: {type: boolean, description: Whether the members make a valid rank table.}
                members:
                  description: The pods of this attempt, by rank.
                  type: array
                  items:
                    type: object
                    required: [rank, pod, uid]
                    properties:
                      rank: {type: integer}
                      pod: {type: string}
                      uid: {type: string}
                      node: {type: string, description: "The pod's node, or the one chosen for it."}
                      podIP: {type: string}
                      hostIP: {type: string}
                      superPodID: {type: integer, format: int64}
                      devices:
                        type: array
                        items:
                          type: object
                          required: [name, physicalID]
                          properties:
                            name: {type: string}
                            physicalID: {type: integer}
                            deviceIP: {type: string}
                            superDeviceID: {type: integer, format: int64}
                domains: {type: array, items: {type: string}, description: The members' values of the topology's labels.}
                priority: {type: integer, description: The lowest priority of its pods.}
                queuedAt: {type: string, format: date-time, description: When its first pod was made. Older groups are placed first.}
                reservedNodes: {type: array, items: {type: string}, description: Later groups are kept off these nodes while it waits.}
                avoidedNodes: {type: array, items: {type: string}, description: "The scheduler refused a pod there, so they are tried last."}
                failedPlacements: {type: integer, description: Placements that did not bind since it last ran.}
                traceID: {type: string, description: The trace of its present or last start or recovery.}
                waitingSince: {type: string, format: date-time, description: When the present start or recovery began.}
                placeableAt: {type: string, format: date-time, description: Since when all its pods wait only for placement.}
                placedAt: {type: string, format: date-time}
                recovery:
                  description: Set from the eviction of its pods until it runs again.
                  type: object
                  required: [cause, evictingAt]
                  properties:
                    cause: {type: string}
                    message: {type: string}
                    evictingAt: {type: string, format: date-time}
                    evictedAt: {type: string, format: date-time}
                    devices: {type: integer, description: The chips that stopped working.}
                    claimTraceIDs: {type: array, items: {type: string}}
                runningSince: {type: string, format: date-time}
                lastWaitSeconds: {type: number, description: How long the last start or recovery took.}
                restarts: {type: integer, description: Restarts after the fault of a chip or a node.}
                maxRestarts: {type: integer}
                restartedAt: {type: array, items: {type: string, format: date-time}, description: "The latest restarts, for the fleet's breaker."}
                lostDeviceSeconds: {type: number, description: "Chips times the time from fault to running, over the recoveries that have ended."}
{{- end }}
{{- end }}
