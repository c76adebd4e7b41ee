"""The node daemon: the driver core together with its observers."""
