# Four whole chips, however Jobs ask for them. The queue covers the mapped name, not huawei.com/Ascend910.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: any-npu
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: npu-chips
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [npu.huawei.com/chips, cpu, memory]
      flavors:
        - name: any-npu
          resources:
            - {name: npu.huawei.com/chips, nominalQuota: 4}
            - {name: cpu, nominalQuota: 16}
            - {name: memory, nominalQuota: 64Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: chips
spec:
  clusterQueue: npu-chips
