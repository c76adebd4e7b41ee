"""A model of how the Kubernetes scheduler allocates devices."""
