"""Counters of device time by namespace."""
