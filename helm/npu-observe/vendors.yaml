# What the chart knows of each vendor, by the name that the `vendors` value uses. A new vendor is one more entry.
#
#   driver             Its DRA driver's name.
#   backend            The daemon's --backend when this is the only vendor.
#   options            More of the daemon's options. Each value is a template.
#   simulated          Whether simulated chips are this vendor's.
#   nodeLabels         A node has its chips if it has one of these labels, with one of the values.
#   pciDevices         The same for Node Feature Discovery's PCI labels, in each form that it can be set to write.
#   writableHostPaths  Directories under /host that the daemon writes when it hands out chips.
#   deviceClasses      Each class's name, with its CEL `selector` among the driver's devices, the extended
#                      `resource` that it serves, and whether its devices are `shared` between claims.
#                      An `optional` class is made only if deviceClass.extendedResources names its resource.
#   resourceDomain     The domain of its extended resources.
#   modelSelector      For the `resourceNames` value: the CEL selector of whole chips whose model is %q.
#   podAnnotations     Those in which its device plugin lists a pod's devices.
#   wholeClass         The class that the admission policy suggests when it refuses a claim on a shared class.
ascend:
  driver: npu.huawei.com
  backend: ascend
  simulated: true
  nodeLabels:
    accelerator: [huawei-Ascend910, huawei-Ascend310P]
  pciDevices: ["1200_19e5", "19e5", "1200_19e5_d500", "1200_19e5_d801", "1200_19e5_d802", "1200_19e5_d803"]
  resourceDomain: huawei.com
  modelSelector: >-
    device.attributes["npu.huawei.com"].vnpuMode == "full" &&
    device.attributes["npu.huawei.com"].chipName == %q
  podAnnotations: [huawei.com/AscendReal, huawei.com/kltDev]
  wholeClass: full.npu.huawei.com
  deviceClasses:
    - name: full.npu.huawei.com
      selector: device.attributes["npu.huawei.com"].vnpuMode == "full"
    - name: hard.npu.huawei.com
      selector: device.attributes["npu.huawei.com"].vnpuMode == "hard"
      shared: true
    - name: elastic.npu.huawei.com
      selector: >-
        device.attributes["npu.huawei.com"].vnpuMode == "soft" &&
        device.attributes["npu.huawei.com"].schedulingPolicy == "elastic"
      shared: true
    - name: fixed.npu.huawei.com
      selector: >-
        device.attributes["npu.huawei.com"].vnpuMode == "soft" &&
        device.attributes["npu.huawei.com"].schedulingPolicy == "fixed-share"
      shared: true
    - name: best-effort.npu.huawei.com
      selector: >-
        device.attributes["npu.huawei.com"].vnpuMode == "soft" &&
        device.attributes["npu.huawei.com"].schedulingPolicy == "best-effort"
      shared: true
    # Each resource has a class of its own, so that a request for a 910 is never met by a 310P.
    - name: ascend910.npu.huawei.com
      selector: >-
        device.attributes["npu.huawei.com"].vnpuMode == "full" &&
        "type" in device.attributes["npu.huawei.com"] &&
        device.attributes["npu.huawei.com"]["type"].startsWith("910")
      resource: huawei.com/Ascend910
      optional: true
    - name: ascend310p.npu.huawei.com
      selector: >-
        device.attributes["npu.huawei.com"].vnpuMode == "full" &&
        "type" in device.attributes["npu.huawei.com"] &&
        device.attributes["npu.huawei.com"]["type"].startsWith("310P")
      resource: huawei.com/Ascend310P
      optional: true

rebellions:
  driver: npu.rebellions.ai
  backend: rbln
  options:
    RBLN_DAEMON: "{{ .Values.rebellions.daemon }}"
  resourceDomain: rebellions.ai
  modelSelector: device.attributes["npu.rebellions.ai"].productName == %q
  pciDevices: ["1200_1eff", "1eff"]
  writableHostPaths: [/run] # for the lock on RSD groups, which Rebellions' own tools take too
  deviceClasses:
    - name: npu.rebellions.ai
      resource: rebellions.ai/npu
