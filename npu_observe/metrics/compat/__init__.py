"""The names, labels and units of Ascend's npu-exporter, from the same snapshot as our own."""
