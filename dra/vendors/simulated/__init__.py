"""Ascend chips that do not exist, for tests, the demo and trying the driver on any cluster."""
