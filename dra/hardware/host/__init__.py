"""Gives access to the host's files and programs."""
