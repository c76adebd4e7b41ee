"""This package reads a snapshot of the cluster, and models its scheduler."""
