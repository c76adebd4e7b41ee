"""The API objects that belong to this node."""
