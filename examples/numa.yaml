# One whole chip on NUMA node 1.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: numa
spec:
  spec:
    devices:
      requests:
        - name: npu
          exactly:
            deviceClassName: full.npu.huawei.com
            selectors:
              - cel:
                  # A chip whose NUMA node is unknown lacks the attribute; reading it would abort the allocation.
                  expression: >-
                    "numaNode" in device.attributes["npu.huawei.com"] &&
                    device.attributes["npu.huawei.com"].numaNode == 1
---
apiVersion: v1
kind: Pod
metadata:
  name: numa
spec:
  resourceClaims:
    - name: npu
      resourceClaimTemplateName: numa
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
      resources:
        claims:
          - name: npu
