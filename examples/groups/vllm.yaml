# vLLM-Ascend serves one model on two nodes. Each replica of the LeaderWorkerSet is its own group.
# Needs controller.enabled=true, LeaderWorkerSet, a vLLM-Ascend image with curl, and the model in the volume claim `models`.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: vllm
spec:
  spec:
    devices:
      requests:
        - name: npu
          exactly: {deviceClassName: full.npu.huawei.com, count: 8}
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: vllm
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2
    restartPolicy: RecreateGroupOnPodRestart
    workerTemplate: # with no leaderTemplate, the leader has it too
      metadata:
        labels:
          npu-observe.io/group: vllm
        annotations:
          npu-observe.io/max-restarts: "1000" # counted for as long as the replica exists
      spec:
        schedulingGates: [{name: npu-observe.io/placement}]
        resourceClaims: [{name: npu, resourceClaimTemplateName: vllm}]
        containers:
          - name: main
            image: registry.example/vllm-ascend
            command: [/run/npu-observe/group/run, sh, -c]
            args:
              - |
                if [ "$NODE_RANK" = 0 ]; then
                  set -- --port 8000
                else
                  set -- --headless --data-parallel-start-rank "$NODE_RANK"
                fi
                exec vllm serve /models/model "$@" --tensor-parallel-size "$NPROC_PER_NODE" \
                  --data-parallel-size "$NNODES" --data-parallel-size-local 1 \
                  --data-parallel-address "$MASTER_ADDR" --data-parallel-rpc-port 13389
            # vLLM numbers its own ranks. With a dense model, each node begins at 0, unlike the table.
            env: [{name: RANK_TABLE_FILE, value: ""}]
            readinessProbe: # only the leader has a port
              exec:
                command: [sh, -c, '[ "$LWS_WORKER_INDEX" != 0 ] || curl -fs http://127.0.0.1:8000/health']
              timeoutSeconds: 5
            resources:
              claims: [{name: npu}]
            volumeMounts:
              - {name: models, mountPath: /models, readOnly: true}
              - {name: shm, mountPath: /dev/shm}
        volumes:
          - {name: models, persistentVolumeClaim: {claimName: models}}
          - {name: shm, emptyDir: {medium: Memory}}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm-api
spec:
  selector:
    leaderworkerset.sigs.k8s.io/name: vllm
    leaderworkerset.sigs.k8s.io/worker-index: "0"
  ports: [{name: http, port: 8000}]
