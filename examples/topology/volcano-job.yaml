# Volcano puts both pods in one HyperNode of volcano-discovery.yaml.
# Needs driver=device-plugin, and the network-topology-aware plugin in Volcano's scheduler.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: volcano-placed
spec:
  schedulerName: volcano
  minAvailable: 2
  networkTopology:
    mode: hard
    highestTierAllowed: 1 # the innermost label but for the host name
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: ubuntu:24.04
              command: [sh, -c, "echo $ASCEND_VISIBLE_DEVICES"]
              resources:
                limits: {huawei.com/Ascend910: 8}
