"""This package gives access to the host's files and programs."""
