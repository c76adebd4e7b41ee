"""Counts the device time that each namespace holds and uses."""
