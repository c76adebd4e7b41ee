"""Holds the messages of kubelet's protocols; generate.sh writes the Python files."""
