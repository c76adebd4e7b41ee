"""This package speaks kubelet's gRPC protocols."""
