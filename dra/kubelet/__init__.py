"""Thin gRPC edges towards kubelet."""
