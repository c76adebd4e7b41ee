"""Checks that a node is set up correctly."""
