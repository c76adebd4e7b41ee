"""Follows and writes the API objects that belong to one node."""
