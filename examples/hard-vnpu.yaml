# A vNPU with 5 AI cores and 1 AI CPU: vir05_1c_8g on a 910B4. Needs a chip in hard mode.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: hard-vnpu
spec:
  spec:
    devices:
      requests:
        - name: npu
          exactly:
            deviceClassName: hard.npu.huawei.com
            capacity:
              requests:
                aiCore: 5
                aiCPU: 1 # optional
---
apiVersion: v1
kind: Pod
metadata:
  name: hard-vnpu
spec:
  resourceClaims:
    - name: npu
      resourceClaimTemplateName: hard-vnpu
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      resources:
        claims:
          - name: npu
