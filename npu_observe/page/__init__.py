"""The page at `/`, and the read-only API behind it, `top` and `trace`."""
