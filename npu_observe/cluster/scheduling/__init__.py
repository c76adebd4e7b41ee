"""This package models how the Kubernetes scheduler allocates devices."""
