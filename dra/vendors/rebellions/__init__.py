"""Supports Rebellions ATOM and REBEL chips."""
