"""Access to the host's files and programs."""
