image:
  # Required. No image is published: build the Dockerfile and push it to your registry.
  repository: ""
  tag: "" # the chart's appVersion if empty
  pullPolicy: IfNotPresent
imagePullSecrets: []

# dra:           hand out chips through ResourceClaims (Kubernetes 1.34 or later)
# device-plugin: hand them out as huawei.com/Ascend910 and the like
# none:          only watch, beside another driver
driver: dra
# Another driver for some nodes, by the value of one node label. Nodes with no listed value use `driver`.
#   label: example.com/pool
#   drivers: {legacy: device-plugin, vendor-managed: none}
nodePools:
  label: ""
  drivers: {}
# Decides which DeviceClasses are made and which node labels count: ascend, rebellions or both.
vendors: [ascend]

# all:    a pod on every Linux node; it idles where there are no chips
# labels: only where Node Feature Discovery or the `accelerator` label shows an NPU
nodeDiscovery: all

# Made-up chips on the named nodes, which must have no real ones.
simulation:
  nodes: []
  chips: "910B4:8" # or 910C:16, 310P3:4
  scenario: "" # a scenario file's text, instead of `chips`; use --set-file

# The next four are read again while the daemon runs, so changing them restarts no pod.
# Modes by node and chip. Other chips follow the node's vnpu-mode label, else are whole.
#   node-a:
#     - {physicalId: 0, vnpuMode: hard}
#     - {physicalId: 1, vnpuMode: soft, schedulingPolicy: elastic}
nodes: {}
# vCANN-RT's files, if they are not under /opt/xpu: a list of {hostPath, containerPath, options}.
softShareMounts: []
# unhealthyAfter, healthyAfter, faultLevels (quote the codes), faultEvents, doubleBitErrors, roceLink and
# flapping; see docs/health.md.
health: {}
# vNPU templates in openFuyao's format. If empty they come from the chip, else from built-in tables.
chipCapabilities: ""

shareCount: 16 # soft shares that a chip takes, 1 to 63
vnpuCreator: driver # or runtime, which leaves hard vNPUs to ascend-docker-runtime
placeholders: auto # "on" or "off" overrides the workaround for the 1.34 scheduler
labelNodes: false # set accelerator, servertype and the other labels that Ascend tooling selects on
annotatePods: true # with driver=device-plugin, list a pod's chips in its annotation huawei.com/AscendReal
# Other names by which pods ask for whole chips. Each key is a model or a usual name. With driver=device-plugin
# the new name replaces the old one, so drain the nodes first. With driver=dra it needs the DRAExtendedResource gate.
#   910B4: huawei.com/Ascend910B4
#   huawei.com/Ascend910: huawei.com/ascend-1980
resourceNames: {}
evictFromFailed: false # evict the pods of a failed chip
resetFailed: false # hot-reset a chip whose fault a reset can cure, once its reset group is idle

otlpEndpoint: "" # host:port is plaintext gRPC, https://host:port is TLS; empty exports no traces
compat: "" # npu-exporter also exports that exporter's metric names
interval: 5 # seconds between samples
logLevel: info
logFormat: text # or json

rebellions:
  daemon: $(NODE_IP):50051 # the RBLN daemon's gRPC address

http:
  port: 9482
  tlsSecret: "" # a Secret with tls.crt and tls.key; followed when it rotates
  clientCaSecret: "" # a Secret with ca.crt; admits the client certificates that it signed
  tokenSecret: "" # a Secret with `token`; admits that bearer token

# Places and restarts multi-node jobs, runs driver upgrades and serves the fleet page; see docs/reference/controller.md.
controller:
  enabled: false
  replicas: 1 # further ones stand by
  port: 9483 # metrics, probes and the fleet page, behind the Secrets of `http`
  groups: # times are in seconds
    bindTimeout: 30 # place a group again if a pod stays unschedulable this long
    shrinkAfter: 15 # an elastic Job waits this long for its full size
    nodeLostAfter: 30 # a node is lost once it has been not ready for this long
    keepLostPods: false # true never forces the deletion of a pod on a lost node
    breakerRestarts: 20 # the most restarts in the whole cluster
    breakerWindow: 600 # within this time
  resources:
    requests: {cpu: 50m, memory: 192Mi} # for 1,000 nodes; see docs/performance.md
    limits: {memory: 512Mi}
  priorityClassName: system-cluster-critical
  hostNetwork: false
  nodeSelector: {}
  tolerations: []
  extraEnv: []

# Lets the controller install the driver and firmware that the NpuClusterPolicy names; see docs/upgrades.md.
# Whoever may then edit that policy is root on the NPU nodes.
upgrades:
  enabled: false
  rebootCommand: [/bin/systemctl, reboot] # run on the host, and only if the policy has allowReboot
  resources: {} # set no memory limit: the installer compiles kernel modules, and must never be killed
  extraEnv: [] # for downloads: HTTPS_PROXY, or REQUESTS_CA_BUNDLE with a path under /host

deviceClass:
  enabled: true
  # Meet plain requests for these through DRA: huawei.com/Ascend910, huawei.com/Ascend310P.
  # Needs the DRAExtendedResource gate.
  extendedResources: []

crds:
  install: true # the definitions of NpuNode, NpuGroup and NpuClusterPolicy; `helm uninstall` keeps them

admission:
  # Each node's daemon may write only its own ResourceSlices, NpuNode status and Node labels.
  ownNodeOnly: true
  # Refuse claims that can stall the 1.34 scheduler or make it over-commit a chip.
  sharedClasses:
    enabled: true
    maxCount: 1
    extraClasses: [] # your own DeviceClasses that select shared chips

# openFuyao's installer of vCANN-RT, which soft shares need. It writes to /opt/xpu.
vcannrtInstaller:
  enabled: false
  image:
    swr_addr: cr.openfuyao.cn/openfuyao/vnpu
    name: acl-client-update-910b # or -910c, -310p
    version: "26.9.0"
  command: [/root/acl-client-update.sh]
  nodeSelector: {} # to keep the build for one series off the nodes of another
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# The RuntimeClass `ascend`. NPU Operator makes its own.
runtimeClass:
  enabled: false
  handler: ascend

# For Prometheus Operator. Enable one of the two monitors. `labels` must match its selectors.
podMonitor:
  enabled: false
  labels: {}
  interval: 15s
  tlsConfig: {} # with http.tlsSecret: ca and serverName, and cert and keySecret for a client certificate
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
  tlsConfig: {}
prometheusRule:
  enabled: false
  labels: {}
  runbookUrl: "" # where you publish docs/runbook.md; makes the alerts' links absolute
  # Changes to single alerts, by name: enabled, for, severity, threshold, expr, labels and annotations.
  #   NpuDeviceHot: {threshold: 90, for: 10m}
  #   NpuDeviceReset: {enabled: false}
  alerts: {}

# ConfigMaps for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  namespace: "" # the release's if empty
  labels:
    grafana_dashboard: "1"
  annotations: {}

networkPolicy:
  enabled: false
  from: # who may reach the HTTP port
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

kubeletDir: /var/lib/kubelet
cdiDir: /var/run/cdi
stateDir: /var/lib/npu-observe
stateDirMounts: true # limit soft shares' shared memory with a tmpfs; needs Bidirectional mount propagation

# From docs/performance.md. No CPU limit: throttling would delay pods' start.
resources:
  requests: {cpu: 20m, memory: 128Mi}
  limits: {memory: 256Mi}
priorityClassName: system-node-critical
maxUnavailable: 10% # of the pods, during an upgrade
updateStrategy: {} # {type: OnDelete}, or a rollingUpdate whose maxUnavailable overrides the one above
minReadySeconds: 0 # how long a new pod must be ready before the next is replaced
affinity: {} # its required node affinity narrows the chart's own
hostNetwork: false
nodeSelector: {}
tolerations:
  - operator: Exists
podLabels: {}
podAnnotations: {}
extraEnv: [] # any NPU_OBSERVE_* option, or OTEL_* variables
extraVolumes: []
extraVolumeMounts: []
