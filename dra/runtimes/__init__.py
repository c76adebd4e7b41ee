"""Talks to Docker and containerd, for nodes that have no Kubernetes."""
