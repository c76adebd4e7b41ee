# Two chips by resource name, through queue.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  suspend: true # Kueue starts it once there is quota
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, "trap exit TERM; sleep 600 & wait"]
          resources:
            requests: {huawei.com/Ascend910: 2, cpu: 100m, memory: 256Mi}
            limits: {huawei.com/Ascend910: 2, cpu: 1, memory: 1Gi}
