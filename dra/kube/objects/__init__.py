"""This package reads and writes Kubernetes objects as plain JSON."""
