# Kueue admits this Job by quota, and then the controller places its pods under one switch.
# Needs controller.enabled=true, labelNodes=true, and the queue in ../kueue/queue.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: queued-group
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  suspend: true # Kueue starts it once there is quota
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimitPerIndex: 3
  maxFailedIndexes: 0
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}]
  template:
    metadata:
      labels:
        npu-observe.io/group: queued-group
      annotations:
        npu-observe.io/topology: npu-observe.io/switch
    spec:
      schedulingGates: [{name: npu-observe.io/placement}]
      restartPolicy: Never
      containers:
        - name: main
          image: ubuntu:24.04
          command: [/run/npu-observe/group/run, cat, /run/npu-observe/group/hccl.json]
          resources:
            requests: {huawei.com/Ascend910: 1, cpu: 100m, memory: 256Mi}
            limits: {huawei.com/Ascend910: 1, cpu: 1, memory: 1Gi}
