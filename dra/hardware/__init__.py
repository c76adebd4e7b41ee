"""Reaches the chips through one backend protocol, whose calls run in worker processes."""
