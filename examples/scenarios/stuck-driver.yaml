# For one minute in three, calls to npu-1 hang and reading npu-2 crashes. The other chips stay fresh.
model: 910C
count: 16
chips:
  all: {load: 50%, wobble: 0.3}
phases:
  - after: 20s
    chips:
      1:
        calls: {all: hang}
      2:
        calls: {read: crash}
  - after: 80s
repeat: 3m
