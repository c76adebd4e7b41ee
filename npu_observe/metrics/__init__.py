"""Exports the node's metrics to Prometheus."""
