# Six chips train in step, one serves light traffic, one is idle.
model: 910B4
count: 8
chips:
  0-5: {load: 88%, wobble: 0.1, memoryUsed: 29Gi}
  6: {load: 25%, wobble: 0.8, memoryUsed: 14Gi}
