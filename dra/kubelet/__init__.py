"""Speaks kubelet's gRPC protocols."""
