"""Makes vendor calls in worker processes, so that a call that hangs can be killed."""
