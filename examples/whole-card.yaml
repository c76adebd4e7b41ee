# One whole chip. The driver's libraries and npu-smi come with it: no hostPath is needed.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: whole-card
spec:
  spec:
    devices:
      requests:
        - name: npu
          exactly:
            deviceClassName: full.npu.huawei.com
---
apiVersion: v1
kind: Pod
metadata:
  name: whole-card
spec:
  resourceClaims:
    - name: npu
      resourceClaimTemplateName: whole-card
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      resources:
        claims:
          - name: npu
