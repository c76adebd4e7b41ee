# Quota on huawei.com/Ascend910, whether the device plugin or DRA's extended resource serves it.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: ascend910
spec:
  nodeLabels:
    accelerator: huawei-Ascend910 # the chart sets it with labelNodes=true
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: ascend910
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [huawei.com/Ascend910, cpu, memory]
      flavors:
        - name: ascend910
          resources:
            - {name: huawei.com/Ascend910, nominalQuota: 2}
            - {name: cpu, nominalQuota: 16}
            - {name: memory, nominalQuota: 64Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: training
spec:
  clusterQueue: ascend910
