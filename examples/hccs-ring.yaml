# Eight whole chips that are joined by HCCS.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: hccs-ring
spec:
  spec:
    devices:
      requests:
        - name: npu
          exactly:
            deviceClassName: full.npu.huawei.com
            count: 8
      constraints:
        - requests: [npu]
          matchAttribute: npu.huawei.com/topoHccsRingID
---
apiVersion: v1
kind: Pod
metadata:
  name: hccs-ring
spec:
  resourceClaims:
    - name: npu
      resourceClaimTemplateName: hccs-ring
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      resources:
        claims:
          - name: npu
