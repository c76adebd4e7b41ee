"""Answers for whoever is on call."""
