"""The node daemon runs the driver core together with its observers."""
