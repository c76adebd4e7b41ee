# Quota on the DeviceClasses, under the names that class-mappings.yaml gives them.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: any-npu # no node labels: the scheduler finds a node that has the devices
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: npu-classes
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [npu.huawei.com/chips, npu.huawei.com/vnpus, npu.huawei.com/shares, cpu, memory]
      flavors:
        - name: any-npu
          resources:
            - {name: npu.huawei.com/chips, nominalQuota: 4}
            - {name: npu.huawei.com/vnpus, nominalQuota: 4}
            - {name: npu.huawei.com/shares, nominalQuota: 8}
            - {name: cpu, nominalQuota: 16}
            - {name: memory, nominalQuota: 64Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: inference
spec:
  clusterQueue: npu-classes
