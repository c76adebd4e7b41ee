# Not for kubectl: merge this into Kueue's own configuration, and restart its controller.
# The second class serves huawei.com/Ascend910, so Jobs that ask by that name draw on the same quota.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
resources:
  deviceClassMappings:
    - name: npu.huawei.com/chips
      deviceClassNames: [full.npu.huawei.com, ascend910.npu.huawei.com]
