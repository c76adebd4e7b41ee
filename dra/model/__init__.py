"""Frozen data with no I/O."""
