"""Defines the core's frozen data. Nothing here does I/O."""
