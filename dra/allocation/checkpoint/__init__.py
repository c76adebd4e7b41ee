"""The stored form of the claims that this node has prepared."""
