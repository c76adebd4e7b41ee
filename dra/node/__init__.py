"""One node: its chips, claims and edges, kept in step."""
