"""Places the pods of multi-node jobs together, lists their ranks, and restarts them after a fault."""
