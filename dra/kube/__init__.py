"""This package is a client of the Kubernetes API. Nothing in it is tied to one node."""
