"""Explains why a pod or a Job is waiting for NPUs."""
