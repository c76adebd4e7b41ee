"""Models how the Kubernetes scheduler allocates devices."""
