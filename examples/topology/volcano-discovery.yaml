# Has Volcano make one HyperNode of each leaf switch. Needs labelNodes=true.
# If this ConfigMap exists, add the `label` source to it instead of replacing it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: volcano-controller-configmap # <Volcano's release name>-controller-configmap
  namespace: volcano-system
data:
  volcano-controller.conf: |
    networkTopologyDiscovery:
      - source: label
        enabled: true
        config:
          networkTopologyTypes:
            ascend: # outermost first; on 910C, use npu-observe.io/super-pod
              - nodeLabel: npu-observe.io/switch
              - nodeLabel: kubernetes.io/hostname
