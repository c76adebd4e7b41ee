"""Prepares and unprepares claims, and stores what that leaves on the node."""
