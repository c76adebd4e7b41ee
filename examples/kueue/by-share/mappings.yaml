# Not for kubectl: merge this into the configuration of Kueue 0.19 or later, and restart its controller.
# A soft share then costs its coreCapacity: 25 for a quarter of a chip, and 100 if it names none.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
featureGates:
  KueueDRAIntegrationConsumableCapacity: true
resources:
  deviceClassMappings:
    - name: npu.huawei.com/core-percent
      deviceClassNames: [elastic.npu.huawei.com, fixed.npu.huawei.com, best-effort.npu.huawei.com]
      sources:
        - capacity:
            name: coreCapacity
            driver: npu.huawei.com
            deviceSelector:
              cel:
                expression: device.attributes["npu.huawei.com"].vnpuMode == "soft"
