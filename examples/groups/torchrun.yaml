# Two nodes train a small model with torchrun, and resume from a checkpoint after a fault.
# Needs controller.enabled=true, an image with torch and torch_npu, and storage that both nodes can write.
apiVersion: v1
kind: ConfigMap
metadata:
  name: torchrun
data:
  train.py: |
    import importlib.util, os, signal, sys

    import torch
    import torch.distributed as dist

    STEPS, CHECKPOINT = int(os.environ["STEPS"]), "/checkpoints/model.pt"
    if importlib.util.find_spec("torch_npu"):
        import torch_npu
        device, backend = f"npu:{os.environ['LOCAL_RANK']}", "hccl"
        torch.npu.set_device(device)
    else:
        device, backend = "cpu", "gloo"
    dist.init_process_group(backend)
    rank = dist.get_rank()

    torch.manual_seed(0)
    model, done = torch.nn.Linear(64, 1).to(device), 0
    if os.path.exists(CHECKPOINT):
        done, weights = torch.load(CHECKPOINT, map_location="cpu")
        model.load_state_dict(weights)
    print(f"rank {rank} of {dist.get_world_size()} begins after step {done}", flush=True)

    def save():
        if rank == 0:
            torch.save((done, model.state_dict()), CHECKPOINT + ".new")
            os.replace(CHECKPOINT + ".new", CHECKPOINT)

    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    try:
        while done < STEPS and not stopping:
            source = torch.Generator().manual_seed(done * 10_000 + rank)
            batch = torch.randn(32, 64, generator=source).to(device)
            optimizer.zero_grad()
            (parallel(batch) - batch.sum(1, keepdim=True)).square().mean().backward()
            optimizer.step()
            done += 1
            if done % 500 == 0:
                save()
    finally:  # also when a peer has gone
        save()
    if done < STEPS:
        sys.exit(143)  # a Job does not run an index again that has exited with 0
    dist.barrier()
    print(f"rank {rank} ends with {model.weight.sum().item()!r}", flush=True)
    dist.destroy_process_group()
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: torchrun
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: torchrun
spec:
  spec:
    devices:
      requests:
        - name: npu
          exactly: {deviceClassName: full.npu.huawei.com, count: 8}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: torchrun
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimitPerIndex: 3
  maxFailedIndexes: 0
  podFailurePolicy: # an eviction is no failure of the Job
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}]
  template:
    metadata:
      labels:
        npu-observe.io/group: torchrun
    spec:
      schedulingGates: [{name: npu-observe.io/placement}]
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      resourceClaims: [{name: npu, resourceClaimTemplateName: torchrun}]
      containers:
        - name: main
          image: registry.example/torch-npu
          # `run` tells torchrun the nodes, this pod's rank, its chips and the address of rank 0.
          command: [/run/npu-observe/group/run, torchrun, /code/train.py]
          env: [{name: STEPS, value: "20000"}]
          resources:
            claims: [{name: npu}]
          volumeMounts:
            - {name: code, mountPath: /code}
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - {name: code, configMap: {name: torchrun}}
        - {name: checkpoints, persistentVolumeClaim: {claimName: torchrun}}
