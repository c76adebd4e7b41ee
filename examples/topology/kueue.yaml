# Kueue puts both pods under one leaf switch. Needs labelNodes=true and driver=device-plugin:
# Kueue's topology scheduling does not count DRA devices.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: ascend-switches
spec:
  levels: # outermost first; on 910C, use npu-observe.io/super-pod here and in the Job
    - nodeLabel: npu-observe.io/switch
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: ascend910-by-switch
spec:
  nodeLabels:
    accelerator: huawei-Ascend910
  topologyName: ascend-switches
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: ascend910-by-switch
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [huawei.com/Ascend910]
      flavors:
        - name: ascend910-by-switch
          resources:
            - {name: huawei.com/Ascend910, nominalQuota: 64}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: by-switch
spec:
  clusterQueue: ascend910-by-switch
---
apiVersion: batch/v1
kind: Job
metadata:
  name: kueue-placed
  labels:
    kueue.x-k8s.io/queue-name: by-switch
spec:
  suspend: true # Kueue starts it once there is quota and a switch with room
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels:
        npu-observe.io/group: kueue-placed # for the rank table
      annotations:
        kueue.x-k8s.io/podset-required-topology: npu-observe.io/switch
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: ubuntu:24.04
          command: [/run/npu-observe/group/run, cat, /run/npu-observe/group/hccl.json]
          resources:
            limits: {huawei.com/Ascend910: 8}
