# The chart installs these. Apply them only if you run the daemon without it.
---
# A whole chip.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: full.npu.huawei.com
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "npu.huawei.com" &&
          device.attributes["npu.huawei.com"].vnpuMode == "full"
---
# A vNPU cut from a chip by template.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: hard.npu.huawei.com
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "npu.huawei.com" &&
          device.attributes["npu.huawei.com"].vnpuMode == "hard"
---
# A soft share that may borrow idle core time.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: elastic.npu.huawei.com
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "npu.huawei.com" &&
          device.attributes["npu.huawei.com"].vnpuMode == "soft" &&
          device.attributes["npu.huawei.com"].schedulingPolicy == "elastic"
---
# A soft share that never exceeds its core quota.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: fixed.npu.huawei.com
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "npu.huawei.com" &&
          device.attributes["npu.huawei.com"].vnpuMode == "soft" &&
          device.attributes["npu.huawei.com"].schedulingPolicy == "fixed-share"
---
# A soft share with a memory quota and no core limit.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: best-effort.npu.huawei.com
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "npu.huawei.com" &&
          device.attributes["npu.huawei.com"].vnpuMode == "soft" &&
          device.attributes["npu.huawei.com"].schedulingPolicy == "best-effort"
