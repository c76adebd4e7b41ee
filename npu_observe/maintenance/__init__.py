"""Cordons, drains and resets chips through the API server, with the rights of whoever asks."""
