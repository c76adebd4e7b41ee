"""Prepare and unprepare, and what they leave on the node."""
