"""Serves the daemon's HTTP endpoints, none of which changes state."""
