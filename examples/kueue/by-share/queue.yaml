# The core time of two chips, in percent. ../class-job.yaml costs 25 of it.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: any-npu
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: npu-core-percent
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [npu.huawei.com/core-percent, cpu, memory]
      flavors:
        - name: any-npu
          resources:
            - {name: npu.huawei.com/core-percent, nominalQuota: 200}
            - {name: cpu, nominalQuota: 16}
            - {name: memory, nominalQuota: 64Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: inference
spec:
  clusterQueue: npu-core-percent
