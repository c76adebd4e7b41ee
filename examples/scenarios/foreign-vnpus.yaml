# Someone sliced npu-0 by hand, and a process outside Kubernetes holds memory on npu-1.
model: 310P3
count: 4
chips:
  0:
    vnpus:
      - {template: vir04, id: 100}
      - vir02
    processes:
      - {pid: 4190001, memory: 6Gi, load: 70%, vnpu: 100}
  1:
    processes:
      - {pid: 4190002, memory: 2Gi, load: 10%}
