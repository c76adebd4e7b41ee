"""Exports our snapshot again with the names, labels and units of Ascend's npu-exporter."""
