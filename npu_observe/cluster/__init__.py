"""Reads a snapshot of the cluster, and models its scheduler."""
