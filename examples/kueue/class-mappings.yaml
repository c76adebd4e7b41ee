# Not for kubectl: merge this into Kueue's own configuration, and restart its controller.
# Kueue counts devices, so a share needs a quota name apart from whole chips.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
resources:
  deviceClassMappings:
    - name: npu.huawei.com/chips
      deviceClassNames: [full.npu.huawei.com]
    - name: npu.huawei.com/vnpus
      deviceClassNames: [hard.npu.huawei.com]
    - name: npu.huawei.com/shares
      deviceClassNames: [elastic.npu.huawei.com, fixed.npu.huawei.com, best-effort.npu.huawei.com]
