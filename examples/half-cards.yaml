# Half a 910B4 for each replica. Eight soft chips hold 16; a 17th stays Pending.
#   kubectl scale deployment half-cards --replicas=16
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: half-card
spec:
  spec:
    devices:
      requests:
        - name: npu
          exactly:
            deviceClassName: elastic.npu.huawei.com
            capacity:
              requests:
                coreCapacity: 50
                memCapacity: 16Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: half-cards
spec:
  replicas: 2
  selector:
    matchLabels:
      app: half-cards
  template:
    metadata:
      labels:
        app: half-cards
    spec:
      resourceClaims:
        - name: npu
          resourceClaimTemplateName: half-card
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, "trap exit TERM; sleep 86400 & wait"]
          resources:
            claims:
              - name: npu
