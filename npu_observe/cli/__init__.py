"""The `npu-observe` command."""
