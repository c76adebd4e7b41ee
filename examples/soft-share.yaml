# 30% of a chip's core time and 4 GiB of its memory. Needs a chip in soft mode, policy elastic.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: soft-share
spec:
  spec:
    devices:
      requests:
        - name: npu
          exactly:
            deviceClassName: elastic.npu.huawei.com
            capacity:
              requests:
                coreCapacity: 30
                memCapacity: 4Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: soft-share
spec:
  resourceClaims:
    - name: npu
      resourceClaimTemplateName: soft-share
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      resources:
        claims:
          - name: npu
