# One soft share, through class-queue.yaml. Kueue admits templates only, never a ready-made claim.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: quarter-card
spec:
  spec:
    devices:
      requests:
        - name: npu
          exactly:
            deviceClassName: elastic.npu.huawei.com
            capacity:
              requests:
                coreCapacity: 25
                memCapacity: 8Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: infer
  labels:
    kueue.x-k8s.io/queue-name: inference
spec:
  suspend: true # Kueue starts it once there is quota
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - name: npu
          resourceClaimTemplateName: quarter-card
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, "trap exit TERM; sleep 600 & wait"]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            claims:
              - name: npu
