"""Helpers that know nothing of NPUs or Kubernetes."""
