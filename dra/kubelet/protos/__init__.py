"""Kubelet's wire formats, as far as we use them. `generate.sh` writes the `_pb2` files."""
