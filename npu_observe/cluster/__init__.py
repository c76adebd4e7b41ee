"""A snapshot of the cluster, read from the API server."""
