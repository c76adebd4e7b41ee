# Limits a namespace's NPUs without Kueue. Each line is counted apart, and a share counts as one device.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: npus
spec:
  hard:
    full.npu.huawei.com.deviceclass.resource.k8s.io/devices: 4
    elastic.npu.huawei.com.deviceclass.resource.k8s.io/devices: 8
    # A class that is not listed has no limit, so close those that the namespace should not use.
    hard.npu.huawei.com.deviceclass.resource.k8s.io/devices: 0
    fixed.npu.huawei.com.deviceclass.resource.k8s.io/devices: 0
    best-effort.npu.huawei.com.deviceclass.resource.k8s.io/devices: 0
    requests.huawei.com/Ascend910: 2 # for pods that ask by resource name
