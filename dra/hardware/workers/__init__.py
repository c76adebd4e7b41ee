"""Worker processes that make vendor calls, so that a call that hangs can be killed."""
