"""One view of every node: what `status` prints, and the controller's page shows."""
