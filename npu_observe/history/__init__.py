"""Remembers the faults, cordons, evictions and resets of the node's chips."""
