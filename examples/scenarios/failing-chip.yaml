# Every five minutes npu-3 runs hot, fails for good unless it is reset, and is then replaced.
# After the third round the daemon keeps it out as a flapping chip.
model: 910B4
count: 8
chips:
  all: {load: 60%, wobble: 0.2}
phases:
  - after: 30s
    chips:
      3: {temperature: 94, health: warning, singleBitErrors: 12}
  - after: 1m
    chips:
      3:
        load: 0
        health: critical
        faultCodes: [80E01801]
        singleBitErrors: 12
        doubleBitErrors: 2
        isolatedPages: 64
        resetCures: true
  - after: 4m
repeat: 5m
