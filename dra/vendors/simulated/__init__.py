"""Simulates Ascend chips for tests, the demo and trying the driver on any cluster."""
