"""Rebellions ATOM and REBEL chips."""
