{{- /* Helm never upgrades what is in crds/, so this is a template. A definition that this release did not make is left alone. */}}
{{- if dig "install" true (.Values.crds | default dict) }}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "npunodes.npu-observe.io" }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- if or (not $found) (and (eq (get $owner "meta.helm.sh/release-name") .Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") .Release.Namespace)) }}
{{- $action := `
by: {type: string, maxLength: 512, description: The user who asked.}
reason: {type: string, maxLength: 512}
at: {type: string, format: date-time}` | trim }}
{{- $holders := "{type: object, properties: {namespace: {type: string}, claim: {type: string}, pod: {type: string}, podUID: {type: string}, traceID: {type: string, description: The trace of the claim's allocation.}}}" }}
{{- $versions := "{driver: {type: string}, firmware: {type: string}}" }}
{{- $states := "[Pending, Checking, Withholding, Draining, ReleasingDriver, Installing, WaitingForReboot, Rebooting, Verifying, Offering, Done, Failed]" }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: npunodes.npu-observe.io
  labels: {{- include "npu-observe.labels" . | nindent 4 }}
  annotations:
    # Deleting the definition would delete every cordon.
    helm.sh/resource-policy: keep
spec:
  group: npu-observe.io
  scope: Cluster
  names: {kind: NpuNode, listKind: NpuNodeList, plural: npunodes, singular: npunode}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Model, type: string, jsonPath: '.status.devices[0].model'}
        - {name: Chips, type: integer, jsonPath: .status.counts.total}
        - {name: Free, type: integer, jsonPath: .status.counts.free}
        - {name: Unhealthy, type: integer, jsonPath: .status.counts.unhealthy}
        - {name: Cordoned, type: integer, jsonPath: .status.counts.cordoned}
        - {name: Driver, type: string, jsonPath: .status.versions.driver}
        - {name: Backend, type: string, jsonPath: .status.backend}
        - {name: Upgrade, type: string, jsonPath: .status.upgrade.state}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Firmware, type: string, priority: 1, jsonPath: .status.versions.firmware}
        - {name: Daemon, type: string, priority: 1, jsonPath: .status.versions.daemon}
        - {name: API, type: string, priority: 1, jsonPath: .status.driver}
        - {name: Reset, type: string, priority: 1, jsonPath: .status.reset.phase}
        - {name: Maintenance, type: string, priority: 1, jsonPath: .spec.maintenance.reason}
        - {name: Upgrade-Message, type: string, priority: 1, jsonPath: .status.upgrade.message}
      schema:
        openAPIV3Schema:
          description: The NPUs of the Node of the same name, and what has been asked of them.
          type: object
          properties:
            spec:
              description: What an administrator or a controller asks. `npu-observe cordon`, `uncordon`, `drain` and `reset` write it.
              type: object
              properties:
                cordons:
                  description: The chips that take no new pods, by name. The name `all` stands for every chip of the node.
                  type: object
                  maxProperties: 256
                  additionalProperties:
                    type: object
                    properties: {{- $action | nindent 22 }}
                uncordons:
                  description: The latest uncordon of each chip, or of `all`. A new entry also releases a chip that is kept out for its past faults.
                  type: object
                  maxProperties: 256
                  additionalProperties:
                    type: object
                    properties: {{- $action | nindent 22 }}
                evictions:
                  description: The pods that the latest drain has evicted, by UID, for the node's history. An entry evicts nothing.
                  type: object
                  additionalProperties:
                    type: object
                    required: [namespace, pod, devices]
                    properties: {{- $action | nindent 22 }}
                      namespace: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
                      pod: {type: string, minLength: 1, maxLength: 253}
                      devices: {type: array, minItems: 1, maxItems: 256, items: {type: string, maxLength: 63}}
                      owner:
                        type: object
                        properties:
                          apiVersion: {type: string}
                          kind: {type: string}
                          name: {type: string}
                          uid: {type: string}
                reset:
                  description: Asks for one hot reset of these chips' reset groups. It is refused if it has not begun 10 minutes after `at`.
                  type: object
                  required: [id, devices, at]
                  properties: {{- $action | nindent 20 }}
                    id: {type: string, minLength: 1, maxLength: 63, description: A new id makes a new request.}
                    devices: {type: array, minItems: 1, maxItems: 256, items: {type: string, maxLength: 63}}
                    force: {type: boolean, description: Go on where the chips cannot be shown to be idle. A chip that is known to be in use is never reset.}
                maintenance:
                  description: Withholds every chip for a controller. It is apart from the cordons, so neither undoes the other.
                  type: object
                  properties: {{- $action | nindent 20 }}
                releaseDriver:
                  description: During maintenance, asks the daemon to stop calling the vendor's driver once no claim is left.
                  type: boolean
            status:
              description: What the node's daemon last wrote, except for `upgrade`. It writes only on a change, so this stays as it is if the daemon ends.
              type: object
              properties:
                observedGeneration: {type: integer, format: int64, description: The generation of the spec that is in force.}
                driver: {type: string, description: 'The API through which chips are handed out: dra or device-plugin.'}
                driverName: {type: string, description: The driver's name in ResourceSlices and claims.}
                backend: {type: string, description: How the daemon reaches the chips. `simulated` chips are not real.}
                inPod: {type: boolean, description: The daemon runs in a pod. Without that pod this status is out of date.}
                versions:
                  description: Where the chips differ, every version is listed. An unknown version is absent.
                  type: object
                  properties:
                    daemon: {type: string}
                    driver: {type: string}
                    firmware: {type: string}
                counts:
                  description: Numbers of chips. A chip can be both unhealthy and cordoned. `free` is absent while a holder is unknown.
                  type: object
                  properties:
                    total: {type: integer}
                    free: {type: integer}
                    unhealthy: {type: integer}
                    cordoned: {type: integer}
                conditions:
                  description: Ready, DevicesHealthy, ConfigValid, HoldersKnown and CordonsApplied; where they apply, CDIEnabled and SoftShareRuntimeInstalled.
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
                devices:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      model: {type: string}
                      mode: {type: string, description: 'full, hard or soft.'}
                      state: {type: string, description: 'The first that applies of unhealthy, cordoned, withheld, held, unknown and free.'}
                      reason: {type: string}
                      since: {type: string, format: date-time, description: When the chip entered this state.}
                      healthy: {type: boolean, description: Absent while it is unknown.}
                      failed: {type: boolean, description: Its fault is bad enough that its pods should leave. Absent otherwise.}
                      healthCause: {type: string, description: The rule by which the chip is unhealthy.}
                      resetAdvice: {type: string, description: 'What a reset does for its fault: needed, may-help or useless. Absent without a fault.'}
                      faultCodes: {type: array, items: {type: string}}
                      schedulable: {type: boolean, description: Absent while it is unknown.}
                      cordoned: {type: boolean}
                      resetGroup: {type: array, items: {type: string}, description: Every chip that a reset of this one hits. Absent if it cannot be reset.}
                      physicalID: {type: integer}
                      deviceIP: {type: string, description: The address of the chip's RoCE port.}
                      superPodID: {type: integer, format: int64}
                      superDeviceID: {type: integer, format: int64, description: The SDID.}
                      switchID: {type: string, description: The leaf switch that the chip was last linked to.}
                      holdersKnown: {type: boolean, description: Whether `holders` is complete.}
                      holders: {type: array, items: {{ $holders }} }
                installation:
                  description: What the vendor's installer has recorded on the node. Absent where the chips are simulated or we have no installer for them.
                  type: object
                  properties:
                    driver: {type: string, description: Absent without a finished install.}
                    firmware: {type: string}
                    pciDevices: {type: integer, description: The NPUs on the PCI bus. Two chips of one card can count as one.}
                maintenance:
                  description: The daemon's answer to `spec.maintenance` and `spec.releaseDriver`.
                  type: object
                  required: [driver]
                  properties:
                    driver: {type: string, enum: [Loaded, Releasing, Released, Loading]}
                    message: {type: string, description: What still uses the driver.}
                    holders: {type: array, items: {{ $holders }}, description: 'Every claim, also those with admin access.'}
                upgrade:
                  description: The controller's record of the latest install or upgrade of the driver and firmware.
                  type: object
                  required: [state]
                  properties:
                    state: {type: string, enum: {{ $states }} }
                    since: {type: string, format: date-time}
                    reason: {type: string, description: The code of what it waits for or of its failure.}
                    message: {type: string}
                    revision: {type: string, description: A digest of the policy's packages and `retry`.}
                    traceID: {type: string}
                    from: {type: object, properties: {{ $versions }} }
                    to: {type: object, properties: {{ $versions }} }
                    remaining: {type: array, items: {type: string, enum: [driver, firmware]}, description: What is still to be installed.}
                    checksums: {type: object, properties: {driver: {type: string}, firmware: {type: string}}, description: The SHA-256 of each package that was installed to its end.}
                    installerStarted: {type: boolean, description: The chips stay withheld until they have been verified.}
                    rebootFrom: {type: string, description: The id of the boot that has to end.}
                    healthyDevices: {type: array, items: {type: string}, description: The chips that must be healthy again afterwards.}
                    steps:
                      type: array
                      items:
                        type: object
                        required: [state]
                        properties:
                          state: {type: string, enum: {{ $states }} }
                          at: {type: string, format: date-time}
                          component: {type: string, enum: [driver, firmware]}
                reset:
                  description: The answer to the reset request of the same id.
                  type: object
                  required: [id, phase]
                  properties:
                    id: {type: string}
                    phase: {type: string, enum: [Pending, Running, Succeeded, Failed, Refused, Interrupted]}
                    message: {type: string}
                    devices: {type: array, items: {type: string}, description: Every chip that it hits.}
                    at: {type: string, format: date-time}
{{- end }}
{{- end }}
