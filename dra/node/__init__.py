"""Runs one node: it samples the chips, serves kubelet and tells the API server."""
