"""Chips, reached through one backend protocol whose calls run in worker processes."""
