"""The HTTP endpoints. Nothing here changes state."""
