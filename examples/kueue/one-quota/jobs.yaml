# Two Jobs of two chips each, which together use up queue.yaml. One asks by name, the other by class.
apiVersion: batch/v1
kind: Job
metadata:
  name: by-name
  labels:
    kueue.x-k8s.io/queue-name: chips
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
            limits: {huawei.com/Ascend910: 2}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-chips
spec:
  spec:
    devices:
      requests:
        - name: npu
          exactly: {deviceClassName: full.npu.huawei.com, count: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: by-class
  labels:
    kueue.x-k8s.io/queue-name: chips
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - name: npu
          resourceClaimTemplateName: two-chips
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, "trap exit TERM; sleep 600 & wait"]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            claims:
              - name: npu
