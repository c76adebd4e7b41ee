"""Readers and writers of Kubernetes objects."""
