"""The Kubernetes API, as far as it concerns this node."""
