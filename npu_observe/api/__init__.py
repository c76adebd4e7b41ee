"""Holds the daemon's read-only JSON API and its client."""
